"""FI_PLAIT_STATS, and what `plait stats` makes of the files of real jobs."""

import json
import re
import subprocess
from dataclasses import replace

import pytest

from bed import ROOT, Trunk, plait_command, rails, read_stats
from bed.programs import KIB, MIB, Stream, flow, notices, start

RELEASED = ROOT / "tests" / "released"


def stats(*arguments):
    command = [plait_command(), "stats", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def summary(folder):
    result = stats(folder, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def findings(folder, kind):
    found = summary(folder)["findings"]
    return [(finding["rail"], finding["ranks"]) for finding in found if finding["kind"] == kind]


def test_each_rank_prints_a_table_at_close(make_bed):
    result = Stream(make_bed(rails(2)), flow(count=80), policy="round-robin", stats="on").wait()
    table = "\n".join(notices(result))
    for rank in ("rank 0 (node-a)", "rank 1 (node-b)"):
        assert f"{rank}, policy round-robin" in table
    assert len(re.findall(r"tcp:r[01] +\d+ +\d+ +\d+ +\d+ +[1-9][\d.]+%", table)) == 4, table


def test_the_totals_agree_with_the_kernels_counters(make_bed, tmp_path):
    bed = make_bed(rails(2))
    traffic = flow([4 * MIB, 8 * KIB], count=32)
    Stream(bed, traffic, policy="round-robin", stats=tmp_path).wait()
    job = summary(tmp_path)
    totals = {rail["name"]: rail for rail in job["rails"]}
    for nic, counted in bed["node-a"].traffic().items():
        assert totals[f"tcp:{nic}"]["bytes_sent"] == pytest.approx(counted.sent, rel=0.1)
        assert totals[f"tcp:{nic}"]["share"] == pytest.approx(0.5, abs=0.1)
    sender, receiver = job["ranks"]
    assert (sender["name"], receiver["name"]) == ("rank 0 (node-a)", "rank 1 (node-b)")
    assert receiver["bytes_received"] == pytest.approx(64 * MIB, rel=0.02)
    assert stats(tmp_path).stdout.startswith("2 ranks on 2 hosts")


def test_a_slow_rail_is_pointed_at(make_bed, tmp_path):
    Stream(make_bed(rails([400, 20])), flow([4 * MIB], count=16), stats=tmp_path).wait()
    assert findings(tmp_path, "slow-rail") == [("tcp:r1", [])]
    assert re.search(r"^tcp:r1 lags: \d+ Mbit/s, where tcp:r0", stats(tmp_path).stdout, re.M)


def test_a_rank_with_a_slow_port_is_pointed_at(make_bed, tmp_path):
    wiring = rails([200], ("node-a", "node-b", "node-c"))
    wiring["node-c"] = [replace(nic, network="far") for nic in wiring["node-c"]]
    bed = make_bed(wiring, trunks=[Trunk("net0", "far", 20)])
    # Rank 0 receives only from the slow rank; what it sends to rank 1 has to clear it.
    ring = [flow([MIB], source=rank, to=(rank + 1) % 3, count=4) for rank in range(3)]
    Stream(bed, *ring, stats=tmp_path).wait()
    assert findings(tmp_path, "slow-rank") == [("tcp:r0", ["rank 2 (node-c)"])]


def test_a_rank_that_posts_its_receives_late_is_pointed_at(make_bed, tmp_path):
    early = f"size={8 * KIB} tag=1 count=256"
    # Before the ranks have met, the sender has credit for only a few.
    story = ["0-1 barrier", f"0 isend to=1 {early}", "0 send to=1 tag=2", "1 recv from=0 tag=2"]
    story += [f"1 recv from=0 {early}", "0 waitall"]
    start(make_bed(rails(1)), "steps", *story, stats=tmp_path).wait().check()
    assert findings(tmp_path, "late-receiver") == [(None, ["rank 1 (node-b)"])]


def test_a_rail_that_failed_over_is_pointed_at(make_bed, tmp_path):
    bed = make_bed(rails([400, 400]))
    stream = Stream(bed, flow(), policy="round-robin", stats=tmp_path)
    stream.uses(bed["node-a"], "r0", "r1")
    bed.cut("r1")
    stream.goes_on()
    stream.finish()
    assert "tcp:r1" in dict(findings(tmp_path, "failing-rail"))


def test_a_damaged_file_is_passed_over_and_a_second_job_is_kept_apart(make_bed, tmp_path):
    bed = make_bed(rails(1))
    for count in (8, 24):
        Stream(bed, flow([MIB], count=count), stats=tmp_path).wait()
    whole = json.dumps(read_stats(tmp_path)[0])
    (tmp_path / "plait-killed-1-0.json").write_text(whole[:100])
    first, second = (job["job"] for job in json.loads(stats(tmp_path, "--list", "--json").stdout))

    for options, job, count in [([], second, 24), (["--job", first], first, 8)]:
        result = stats(tmp_path, "--json", *options)
        assert result.returncode == 0
        assert "passed over plait-killed-1-0.json" in result.stderr
        assert ("--list shows them" in result.stderr) == (not options)
        totals = json.loads(result.stdout)
        assert totals["job"] == job
        assert [rank["bytes_received"] // MIB for rank in totals["ranks"]] == [0, count]
    assert f"the directory has {second}, {first}" in stats(tmp_path, "--job", "other").stderr


def test_files_of_the_first_release_give_every_figure_that_they_gave_then():
    assert summary(RELEASED / "stats-v1") == json.loads(
        (RELEASED / "stats-v1-summary.json").read_text()
    )
    assert "hold no history" in stats(RELEASED / "stats-v1", "--html").stdout
    line = 'plait_rail_sent_bytes_total{job_id="unnamed",host="na",rail="tcp:r0"} 37295163\n'
    assert line in stats(RELEASED / "stats-v1", "--prometheus").stdout


def test_two_jobs_whose_files_name_none_are_noticed(tmp_path):
    for pid in (1, 2):
        endpoint = read_stats(RELEASED / "stats-v1")[0] | {"pid": pid}
        (tmp_path / f"plait-na-{pid}-0.json").write_text(json.dumps(endpoint))
    assert "these totals span more than one job" in stats(tmp_path).stderr


@pytest.mark.parametrize(
    ("name", "complaint"), [(".", "run the job with FI_PLAIT_STATS="), ("absent", "cannot read")]
)
def test_a_folder_without_statistics_is_an_error(tmp_path, name, complaint):
    result = stats(tmp_path / name)
    assert result.returncode == 1
    assert complaint in result.stderr
