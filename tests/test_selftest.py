"""`plait selftest` under real launchers: what it finds, and that it always leaves a report."""

import json
import os
import re
import signal

import pytest

from bed import (
    MPICH,
    OMPI4,
    OMPI5,
    mpirun,
    over_plait,
    plait_command,
    plait_env,
    rails,
    wait_until,
)
from strict import personality_env

QUICK = ["--largest", "128k", "--messages", 200, "--seconds", 0.002]
IMPATIENT = ["--rail-timeout", 2]
REPORT = "plait-selftest.txt"
CHECKS = ["order", "sizes", "write-read", "atomics", "speed"]
# PMIx wants a rank to keep its launcher's user, so only the privileges go.
WITHOUT_ROOT = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
long = pytest.mark.long


def start(bed, folder, *options, stack=OMPI5, transport=None, ranks=1, env=None, before=()):
    command = [*before, plait_command(), "selftest", *(options or QUICK)]
    env = stack.libfabric_env | (env or {})
    return mpirun(bed, stack, command, transport, ranks=ranks, env=env, cwd=folder, timeout=120)


def alone(bed, folder, *options, env=None):
    node = bed.nodes[0]
    env = plait_env(rails=node.rails) | OMPI5.libfabric_env | (env or {})
    return node.run([plait_command(), "selftest", *QUICK, *options], env, cwd=folder, timeout=120)


def table(text):
    """The first table's verdicts, by row and check."""
    rows = re.search(r"^ +order +sizes .*\n((?:.*\S  +\S.*\n)+)", text, re.MULTILINE)[1]
    cells = [re.split(r"  +", row) for row in rows.splitlines()]
    return {name: dict(zip(CHECKS, rest, strict=False)) for name, *rest in cells}


def failed(text):
    return {
        name: [check for check, verdict in row.items() if verdict == "FAILED"]
        for name, row in table(text).items()
        if "FAILED" in row.values()
    }


def failures(result, folder):
    """The failures that it printed. The exit status and the report have to agree."""
    found = re.findall(r"^FAILURE: (.*)$", result.stdout, re.MULTILINE)
    assert (result.returncode != 0) == bool(found), str(result)
    report = (folder / REPORT).read_text()
    assert all(line in report for line in found if not line.startswith("and ")), report
    return found


def workers(job, rank):
    """The processes that do that rank's side of a check."""
    pids = job.pids(f"OMPI_COMM_WORLD_RANK={rank}", "FI_PLAIT_STATS=on")
    return [pid for pid in pids if pid != job.rank_pid(rank)]


@pytest.mark.parametrize(
    ("stack", "launcher", "libfabric"),
    [(OMPI4, r"OpenRTE\) 4\.1", "1"), (OMPI5, "Open MPI v5", "2"), (MPICH, r"HYDRA \d", "2")],
    ids=["ompi4", "ompi5", "mpich"],
)
def test_sound_rails_pass_and_leave_one_report(make_bed, tmp_path, stack, launcher, libfabric):
    bed = make_bed(rails(1))
    result = start(bed, tmp_path, stack=stack).wait().check()
    assert table(result.stdout) == {
        "plait": dict.fromkeys(CHECKS, "ok"),
        "bare tcp:r0": dict.fromkeys(CHECKS, "ok") | {"atomics": "not offered"},
    }
    assert "PASSED: 9 checks passed, 1 not offered; 2 nodes" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == [REPORT]
    report = (tmp_path / REPORT).read_text()
    for fact in [
        rf"launcher .*{launcher}",
        rf"libfabric +{libfabric}\.\d+",
        r"providers .*plait \d+\.\d+, .*tcp \d+\.\d+",
        rf"kernel +Linux {re.escape(os.uname().release)}",
        r"Node node-b\n",
        r" +FI_PLAIT_RAILS=shm\+tcp:r0",
        r" +tcp:mgmt +not named in FI_PLAIT_RAILS",
        r"plait gets \d+% of the bare rails' sum",
        r"bare tcp:r0 +rank 1 +128 KiB +- +\d+ +[\d.]+",
        r"order, plait: ok .* 400 messages: 0 out of order",
        r" +plait: rank 1 \(node-b\), policy .* 515 atomics",
    ]:
        assert re.search(f"^{fact}", report, re.MULTILINE), f"{fact} is not in:\n{report}"


def test_an_odd_job_without_root_tests_every_node_and_rail(make_bed, tmp_path):
    bed = make_bed(rails(2, ("node-a", "node-b", "node-c")))
    job = start(bed, tmp_path, *QUICK, "--json", ranks=[1, 3, 1], before=WITHOUT_ROOT)
    report = json.loads(job.wait().check().stdout)
    assert [node["ranks"] for node in report["nodes"]] == [[0], [1, 2, 3], [4]]
    between = ["plait", "bare tcp:r0", "bare tcp:r1"]
    assert [(pair["ranks"], [row["name"] for row in pair["rows"]]) for pair in report["pairs"]] == [
        ([0, 1], between),
        ([0, 4], between),
        ([1, 2], ["plait"]),
    ]
    assert all(nic.sent > 5_000_000 for node in bed.nodes for nic in node.traffic().values())


@long
def test_the_defaults_reach_32_mib_on_every_rail(make_bed, tmp_path):
    start(make_bed(rails(2)), tmp_path, "--json").wait().check()
    report = (tmp_path / REPORT).read_text()
    assert len(re.findall(r": ok in .* sizes up to 32 MiB", report)) == 6


def test_without_a_launcher_it_tests_the_node_and_overwrites_no_report(make_bed, tmp_path):
    (tmp_path / REPORT).write_text("yesterday's")
    result = alone(make_bed(rails(1)), tmp_path).check()
    assert "testing this node alone" in result.stderr
    assert list(table(result.stdout)) == ["plait", "plait without shm", "bare tcp:r0"]
    assert (tmp_path / REPORT).read_text() == "yesterday's"
    report = (tmp_path / "plait-selftest-2.txt").read_text()
    assert re.search(r"^order, plait without shm, (.*\n){4}.* tcp:r0 +[1-9]\d{5}", report, re.M)


@pytest.mark.parametrize("path", ["missing/report", pytest.param("/dev/full", marks=long)])
def test_a_report_that_cannot_be_written_is_printed(make_bed, tmp_path, path):
    result = alone(make_bed(rails(0)), tmp_path, "--output", path)
    assert result.returncode == 1
    assert f"cannot write {path}" in result.stderr
    assert all(part in result.stdout for part in ["PASSED: 5 checks", "kernel", "Figures"])


def test_it_finds_its_peers_from_the_variables_that_srun_sets(make_bed, tmp_path):
    """Rank 2 never starts, and the others go on without it."""
    bed = make_bed(rails(1, ("n08", "n09")))
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_NODELIST": "n[08-10]"}
    tasks = [
        node.spawn(
            [plait_command(), "selftest", *QUICK, "--timeout", 4],
            plait_env(rails=node.rails) | OMPI5.libfabric_env | step | {"SLURM_PROCID": str(rank)},
            cwd=tmp_path,
        )
        for rank, node in enumerate(bed.nodes)
    ]
    first, second = (task.wait() for task in tasks)
    assert failures(first, tmp_path) == [
        "rank 2 did not reach rank 0 in 4 s; see --hosts and --port"
    ]
    assert "9 checks passed" in first.stdout
    assert second.check().stdout == ""


def test_a_second_rank_that_is_lost_during_the_survey_is_named(make_bed, tmp_path):
    node = make_bed(rails(0, ["n08"]))["n08"]
    # The survey begins with `srun --version`, and this one holds it up.
    srun = tmp_path / "srun"
    srun.write_text("#!/bin/sh\ntouch asked\nuntil [ -e answer ]; do sleep 0.05; done\n")
    srun.chmod(0o755)
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "n08"}
    env = plait_env() | OMPI5.libfabric_env | step | {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    first, second = (
        node.spawn([plait_command(), "selftest"], env | {"SLURM_PROCID": rank}, cwd=tmp_path)
        for rank in "01"
    )
    first.until((tmp_path / "asked").exists, "the survey")
    second.kill()
    (tmp_path / "answer").touch()
    [failure] = failures(first.wait(), tmp_path)
    assert failure.startswith("rank 1 (n08), before any check: the rank was lost")


def test_disorder_is_put_down_to_plait(make_bed, tmp_path):
    transport = over_plait(policy="round-robin", order="relaxed")
    result = start(make_bed(rails([2000, 400])), tmp_path, transport=transport).wait()
    assert re.match(r"order, plait, .*: [1-9]\d* out of order", failures(result, tmp_path)[0])
    assert list(failed(result.stdout)) == ["plait"]
    assert "The rails work without plait: suspect plait" in result.stdout


def test_a_wire_that_changes_one_byte_is_put_down_to_the_rail(make_bed, tmp_path):
    bed = make_bed(rails(1))
    bed["node-b"].namespace.configure(
        "nft -f -",
        [
            "add table ip noise",
            "add chain ip noise in { type filter hook input priority 0; }",
            'add rule ip noise in iifname "r0" ip length 700-1000 @th,4800,16 set 0x5555',
        ],
    )
    result = start(bed, tmp_path, *QUICK, *IMPATIENT).wait()
    found = "\n".join(failures(result, tmp_path))
    for line in [
        r"sizes, bare tcp:r0, rank 1 \(node-b\): .* of 768 B: wrong data in 2 of 768 bytes",
        r"write-read, bare tcp:r0, rank 1 \(node-b\): while taking a write of 768 B: wrong data",
    ]:
        assert re.search(line, found), found
    assert "A rail fails without plait" in result.stdout


@long
def test_a_dead_rail_fails_alone(make_bed, tmp_path):
    bed = make_bed(rails(2))
    bed.cut("r1")
    result = start(bed, tmp_path, *QUICK, "--rail-timeout", 3).wait()
    assert all("no progress for 3.0 s" in line for line in failures(result, tmp_path))
    assert failed(result.stdout) == {"bare tcp:r1": ["order", "sizes", "write-read", "speed"]}


@pytest.mark.parametrize(
    ("kind", "rail"),
    [
        ("cxi", "cxi:cxi1"),
        pytest.param("efa", "efa:efa_1-rdm", marks=long),
        pytest.param("verbs", "verbs:mlx5_1", marks=long),
    ],
)
@pytest.mark.parametrize("stack", [OMPI5, pytest.param(OMPI4, marks=long)], ids=str)
def test_a_bare_rail_keeps_its_providers_rules(make_bed, tmp_path, stack, kind, rail):
    env = personality_env(kind, nics=2)
    options = {"stack": stack, "transport": over_plait(rails=None), "env": env}
    result = start(make_bed(rails(2)), tmp_path, **options).wait().check()
    bare = table(result.stdout)[f"bare {rail}"]
    assert [bare[check] for check in ("order", "sizes", "speed")] == ["ok"] * 3


def test_a_provider_that_aborts_is_named_and_no_secret_is_told(make_bed, tmp_path):
    def transport(stack, node):
        lacking = {"STRICT_EFA_NO_RDMA_READ": "1"} if node.name == "node-b" else {}
        return over_plait(rails="efa+tcp:r1")(stack, node) | lacking

    # The second secret is a word of the provider's last line.
    secrets = {"SLINGSHOT_VNIS": "987654321", "MY_TOKEN": "rdm_get_use"}
    env = personality_env("efa", nics=1) | {"FI_EFA_USE_DEVICE_RDMA": "1"} | secrets
    result = start(make_bed(rails(2)), tmp_path, transport=transport, env=env).wait()
    found = "\n".join(failures(result, tmp_path))
    assert re.search(
        r"^order, bare efa:efa_0-rdm, rank 1 \(node-b\): while opening its endpoint: the process "
        r"was killed by SIGABRT; its last words: .*efa_<hidden>_device_rdma",
        found,
        re.MULTILINE,
    ), found
    assert table(result.stdout)["bare tcp:r1"]["speed"] == "ok"
    report = (tmp_path / REPORT).read_text()
    assert "SLINGSHOT_VNIS=<hidden>" in report
    assert not any(secret in report + result.stdout for secret in secrets.values())


def test_nics_that_will_not_open_fail_although_plait_falls_back(make_bed, tmp_path):
    options = {
        "transport": over_plait(rails=None),
        "env": personality_env("cxi", vni=False, nics=1),
    }
    result = start(make_bed(rails(1)), tmp_path, **options).wait()
    assert all("cannot open the domain of cxi" in line for line in failures(result, tmp_path))
    assert list(failed(result.stdout)) == ["bare cxi:cxi0"]
    warning = r"^warning: .* node-b.* no VNI.* falling back to tcp"
    assert len(re.findall(warning, result.stdout, re.M)) == 1


def test_a_fallback_that_only_a_rank_meets_is_told_once_for_each_node(make_bed, tmp_path):
    """`plait info` registers nothing, a bare rail one region, and plait more."""
    env = personality_env("cxi", nics=1, register=1, max_regions=1)
    job = start(make_bed(rails(1)), tmp_path, transport=over_plait(rails=None), env=env)
    verdict = job.wait().check().stdout
    warning = r"^warning: cannot open cxi:cxi0 on (node-.): .* falling back to tcp$"
    assert re.findall(warning, verdict, re.M) == ["node-a", "node-b"], verdict


@long
def test_an_error_in_a_bare_rails_event_queue_is_told(make_bed, tmp_path):
    options = {"transport": over_plait(rails=None), "env": personality_env("efa", nics=1)}
    options["env"]["STRICT_EFA_STRAY_ERRORS"] = "100"
    found = "\n".join(failures(start(make_bed(rails(1)), tmp_path, **options).wait(), tmp_path))
    assert re.search(r"^order, bare efa:.* the event queue has an error", found, re.M), found


def in_mid_stream(bed, folder, *options):
    """Starts a job, and gives it once its first check is under way."""
    job = start(bed, folder, "--largest", "128k", "--seconds", 0.002, "--messages", 1500, *options)
    job.until(lambda: bed["node-b"].traffic()["r0"].received > 500_000, "the first check")
    return job


def test_a_check_that_hangs_is_named_and_the_others_still_run(make_bed, tmp_path):
    job = in_mid_stream(make_bed(rails([300])), tmp_path, *IMPATIENT)
    os.kill(*workers(job, 1), signal.SIGSTOP)
    result = job.wait()
    (failure,) = failures(result, tmp_path)
    assert failure.startswith("order, plait, rank 1 (node-b): while exchanging a numbered stream")
    assert "it hung" in failure
    assert "FAILED: 8 checks passed, 1 failed" in result.stdout


def test_a_stream_that_outlasts_the_silence_limit_is_no_hang(make_bed, tmp_path):
    bed = make_bed(rails([80]))
    job = start(bed, tmp_path, "-n", 1_000_000, "--seconds", 0.002, "--timeout", 3, *IMPATIENT)
    # The limit is 5 s, and the rail carries 10 MB a second.
    job.until(lambda: bed["node-b"].traffic()["r0"].received > 60_000_000, "6 s of the stream")
    report = (tmp_path / REPORT).read_text()
    job.kill()
    assert "FAILURE:" not in report
    assert "Last started: order, plait," in report


def test_a_job_that_is_killed_leaves_a_report_and_no_process(make_bed, tmp_path):
    job = in_mid_stream(make_bed(rails([50])), tmp_path)
    os.kill(*workers(job, 0), signal.SIGSTOP)
    os.kill(job.rank_pid(0), signal.SIGKILL)
    assert job.wait().returncode != 0
    wait_until(lambda: not job.pids(), "every process to end", timeout=10)
    report = (tmp_path / REPORT).read_text()
    assert "UNFINISHED: 0 checks passed" in report
    assert "Last started: order, plait, node-a and node-b" in report
    assert "Node node-b" in report


def test_a_bad_setting_is_named(make_bed, tmp_path):
    result = alone(make_bed(rails(1)), tmp_path, env={"FI_PLAIT_POLICY": "fastest"})
    assert 'FI_PLAIT_POLICY="fastest": there is no such policy' in failures(result, tmp_path)[0]
