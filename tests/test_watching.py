"""A running job's statistics, as `plait top`, the page and Prometheus's text show them."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import termios
import time
from html.parser import HTMLParser

import pytest

from bed import (
    OMPI4,
    ROOT,
    STACKS,
    compile_c,
    plait_command,
    rails,
    read_stats,
    wait_until,
)
from bed.programs import KIB, MIB, Gate, Stream, flow, notices, start

OFTEN = 0.2
MARKUP = "<script>\"x\\'&amp;"


def plait(*arguments, env=None):
    command = [plait_command(), *arguments]
    result = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=60, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def jobs(folder):
    return json.loads(plait("top", folder, "--json"))["jobs"]


def seen(process, folder, holds, what):
    """Waits until `plait top` has a job of which that holds, and returns it."""
    found = []

    def look():
        found.extend(filter(holds, jobs(folder)))
        return found

    process.until(look, what)
    return found[0]


def prints(pattern, *arguments):
    """Waits until the command prints that."""
    wait_until(lambda: re.search(pattern, plait(*arguments), re.MULTILINE), repr(pattern))


def rail(job, name):
    return next(rail for rail in job["rails"] if rail["name"] == name)


def metrics(folder):
    """Each series's name, labels and value."""
    label = r'(\w+)="((?:[^"\\\n]|\\["\\n])*)"'
    series = []
    for line in plait("stats", folder, "--prometheus").splitlines():
        if not line.startswith(("# HELP ", "# TYPE ")):
            match = re.fullmatch(rf"(\w+)\{{((?:{label},?)+)\}} (?P<value>[\d.]+)", line)
            assert match, line
            labels = {name: json.loads(f'"{text}"') for name, text in re.findall(label, match[2])}
            series.append((match[1], labels, float(match["value"])))
    return series


class Page(HTMLParser):
    """The tags and the text of a folder's page, and the paths of each rail's chart by class."""

    def __init__(self, folder):
        super().__init__()
        self.tags, self.text, self.charts = set(), "", {}
        self.source = plait("stats", folder, "--html")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        assert not {"src", "href"} & set(attributes)
        self.tags.add(tag)
        if tag == "svg":
            self.chart = self.charts[attributes["aria-label"].removeprefix("Traffic on ")] = {}
        if tag == "path":
            self.chart.setdefault(attributes["class"], []).append(attributes["d"])

    def handle_data(self, data):
        self.text += data

    def height(self, name, x):
        """Of a rail's curve at that place, from 0 to 1."""
        [curve] = self.charts[name]["traffic"]
        steps = re.findall(r"V([\d.]+)H([\d.]+)", curve)
        return next((114 - float(y)) / 100 for y, end in steps if float(end) >= x)


def test_a_killed_job_leaves_whole_files_at_most_ten_seconds_old(make_bed, tmp_path):
    stream = Stream(make_bed(rails(1)), flow([MIB]), stats=tmp_path)
    renewals = {0: set(), 1: set()}

    def has_renewed_twice():
        for entry in read_stats(tmp_path):
            renewals[entry["rank"]].add(entry["updated"])
        return all(len(times) >= 3 for times in renewals.values())

    stream.job.until(has_renewed_twice, "two renewals")
    for pid in [stream.job.rank_pid(rank) for rank in renewals]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    killed = time.time()
    stream.job.kill()

    for times in map(sorted, renewals.values()):
        assert max(b - a for a, b in zip(times, [*times[1:], killed], strict=True)) <= 10
    summary = json.loads(plait("stats", tmp_path, "--json"))
    assert summary["ranks"][1]["bytes_received"] > MIB
    assert [(it["kind"], len(it["ranks"])) for it in summary["findings"]][:1] == [("unfinished", 2)]


def test_messages_flow_while_the_disk_hangs(make_bed, tmp_path):
    bed = make_bed(rails(1))
    mended = Gate(bed)
    source = ROOT / "tests/hung_disk/hung_disk.c"
    shim = compile_c(source, flags=["-shared", "-fPIC"], name="hung_disk.so")
    env = {"LD_PRELOAD": str(shim), "HUNG_UNTIL": str(mended)}
    stream = Stream(bed, flow(), env=env, stats=tmp_path, stats_interval=OFTEN)
    stream.job.until(lambda: stream.job.stderr.count("the disk hangs") == 2, "both to hang")
    stream.goes_on(messages=500)
    assert read_stats(tmp_path) == []
    mended.open()
    stream.finish()
    assert [entry["is_open"] for entry in read_stats(tmp_path)] == [False, False]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_directory_that_cannot_be_made_costs_one_warning_and_no_figures(make_bed, tmp_path):
    (tmp_path / "file").touch()
    bed = make_bed(rails(1))
    stream = Stream(bed, flow(), stats=tmp_path / "file/stats", stats_interval=OFTEN)
    stream.job.expect("cannot write statistics to .*file/stats")
    stream.goes_on()
    lines = "\n".join(notices(stream.finish()))
    assert (lines.count("cannot write"), lines.count("policy adaptive")) == (2, 2)


@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_jobs_that_share_a_directory_are_kept_apart(make_bed, tmp_path, stack):
    bed = make_bed(rails(1))
    done = Gate(bed)
    options = {"stack": stack, "stats": tmp_path, "stats_interval": OFTEN}
    both = []
    for ranks in ([1, 1], [2, 1]):
        story = "0-2 barrier", "0 say met", f"0-2 await {done}"
        both.append(start(bed, "steps", *story, ranks=ranks, **options))
        both[-1].expect("met")

    def sizes():
        return [(job["ranks"], len(job["hosts"]), job["state"]) for job in jobs(tmp_path)]

    both[1].until(lambda: sizes() == [(3, 2, "running"), (2, 2, "running")], "two jobs")
    done.open()
    for job in both:
        job.wait().check()
    assert sizes() == [(3, 2, "finished"), (2, 2, "finished")]
    assert len({entry["job"]["id"] for entry in read_stats(tmp_path)}) == 2


def test_the_path_holds_the_jobs_id_and_the_commands_find_it(make_bed, tmp_path):
    bed, pattern = make_bed(rails(1)), tmp_path / "%u/job-%j"
    env = {"USER": "ann", "SLURM_JOB_ID": "4711"}
    start(bed, "order", 10, stack=OMPI4, env=env, stats=pattern).wait().check()
    assert len(read_stats(tmp_path / "ann/job-4711")) == 2
    shell = {"USER": "ann", "FI_PLAIT_STATS": str(pattern)}
    assert plait("stats", "--job", "4711", env=shell).startswith("2 ranks on 2 hosts")
    assert re.match(r"job ompi-\S+ in 4711: 2 ranks on 2 hosts, finished", plait("top", env=shell))


def test_top_shows_who_waits_for_whom_and_where_that_ends(make_bed, tmp_path):
    bed = make_bed(rails(1))
    go = Gate(bed)
    large = f"size={MIB} tag=5"
    story = ["0-3 barrier", "0 recv from=1", f"1 send to=2 {large}", "1 send to=0"]
    story += ["3 recv from=-1", f"2 await {go}", f"2 recv from=1 {large}", "2 send to=3"]
    # A wait that has been warned of is a wait still.
    job = start(bed, "steps", *story, ranks=2, stats=tmp_path, stats_interval=OFTEN, stall_warn=0.1)

    def waits(it):
        return {(wait["rank"], wait["kind"], wait["peer"]) for wait in it["waits"]}

    expected = {
        ("rank 0 (node-a)", "receive", "rank 1 (node-a)"),
        ("rank 1 (node-a)", "send", "rank 2 (node-b)"),
        ("rank 3 (node-b)", "receive", None),
    }
    [holdup] = seen(job, tmp_path, lambda it: waits(it) == expected, "the waits")["holdups"]
    assert (holdup["ranks"], holdup["behind"]) == (["rank 2 (node-b)"], 2)
    prints(r"^rank 1 .* rank 2 .* s +1 send +0x", "top", tmp_path)
    with job.stopped(2):
        silent = ["rank 2 (node-b)"]
        seen(job, tmp_path, lambda it: it["ranks_without_news"] == silent, "a rank's silence")
        prints("holds up 2 ranks, and has given no news for", "top", tmp_path)
    go.open()
    job.wait().check()
    assert waits(jobs(tmp_path)[0]) == set()


def test_a_deadlock_can_be_read_from_the_files_of_a_killed_job(make_bed, tmp_path):
    bed = make_bed(rails(1))
    story = ["0 recv from=2", "2 recv from=0"]
    # Rank 3 takes none of what rank 1 floods it with.
    story += [f"1 send to=3 size={KIB} count=100000", f"3 await {Gate(bed)}"]
    job = start(bed, "steps", *story, ranks=2, stats=tmp_path, stats_interval=OFTEN)
    last = seen(job, tmp_path, lambda it: len(it["waits"]) == 3, "three waits")
    assert sorted(wait["kind"] for wait in last["waits"]) == ["credit", "receive", "receive"]
    job.kill()
    prints(r"^rank 0 \(node-a\), rank 2 \(node-b\) wait for each other", "stats", tmp_path)
    prints(r"^rank 3 \(node-b\) holds up 1 rank", "stats", tmp_path)


def test_a_cut_rail_shows_in_top_in_the_metrics_and_on_the_page(make_bed, tmp_path):
    bed = make_bed(rails([200, 200]))
    stream = Stream(bed, flow([MIB]), policy="round-robin", stats=tmp_path, stats_interval=OFTEN)

    def until(state, holds):
        def is_so(job):
            return rail(job, "tcp:r1")["state"] == state and holds(rail(job, "tcp:r1"))

        return seen(stream.job, tmp_path, is_so, f"r1 to be {state}")

    until("up", lambda r1: 0 < r1["sent_per_second"] < 2 * 200e6 / 8 and r1["bytes_sent"] > 8 * MIB)
    bed.cut("r1")
    until("down", lambda r1: r1["failovers"] > 0)
    stream.goes_on(messages=32)
    prints("^tcp:r1 .* down on node-", "top", tmp_path)
    prints(r'^plait_rail_up\{.*rail="tcp:r1"\} 0$', "stats", tmp_path, "--prometheus")
    bed.restore("r1")
    until("up", lambda r1: r1["sent_per_second"] > MIB)
    stream.finish()

    series = metrics(tmp_path)
    for total in json.loads(plait("stats", tmp_path, "--json"))["rails"]:
        own = [(name, value) for name, it, value in series if it.get("rail") == total["name"]]
        for metric, field in [("sent_bytes", "bytes_sent"), ("failovers", "failovers")]:
            values = [value for name, value in own if name == f"plait_rail_{metric}_total"]
            assert sum(values) == total[field]

    page = Page(tmp_path)
    assert list(page.charts) == ["tcp:r0", "tcp:r1"]
    chart = page.charts["tcp:r1"]
    spans = [re.match(r"M([\d.]+) \d+H([\d.]+)", shade).groups() for shade in chart["trouble"]]
    begin, end = max(((float(a), float(b)) for a, b in spans), key=lambda it: it[1] - it[0])
    marks = [float(mark[1:].split()[0]) for mark in chart["failover"]]
    assert min(marks) < end
    outage = range(int(begin), int(end))
    assert any(page.height("tcp:r1", x) < 0.01 < page.height("tcp:r0", x) for x in outage)
    assert any(page.height("tcp:r1", x) > 0.01 for x in range(int(begin)))


def made_up(folder, rank, host, name="tcp:r0", job="7.0", spawn=0, started=None, **fields):
    """Writes the file of a rank that has sent 1 MB a second for 100 s."""
    started = started or time.time() - 100
    endpoint = read_stats(ROOT / "tests/released/stats-v1")[0]
    own = {"name": name, "bytes_sent": 10**8, "failovers": 1, "state": "down"}
    event = {"seconds": 50, "rail": name, "failovers": 1, "state": "down"}
    sent = [[second, [second * 10**6]] for second in range(5, 101, 5)]
    endpoint |= {
        "rank": rank,
        "host": host,
        "seconds": 100,
        "rails": [endpoint["rails"][0] | own],
        "job": {"id": job, "allocation": None, "spawn": spawn},
        "process_started": started,
        "started": started,
        "updated": started + 100,
        "interval": 60,
        "is_open": True,
        "history": {"sent": sent, "events": [event], "events_left_out": 0},
    }
    (folder / f"plait-{rank}-{started}.json").write_text(json.dumps(endpoint | fields))


def waiting_for(rank, host):
    peer = {"rank": rank, "pid": None, "host": host}
    return [{"kind": "receive", "peer": peer, "count": 1, "seconds": 9, "tag": 0}]


def test_names_stay_text(tmp_path):
    order = "\x1b[2J\n"
    made_up(tmp_path, 0, MARKUP, name=MARKUP, job=MARKUP, waits=waiting_for(5, order + MARKUP))
    made_up(tmp_path, 1, order, name=order, job=MARKUP)
    page = Page(tmp_path)
    assert "script" not in page.tags
    assert MARKUP in page.charts
    assert f"rank 0 ({MARKUP})" in page.text
    labels = [labels for _, labels, _ in metrics(tmp_path)]
    assert {"job_id": MARKUP, "host": MARKUP, "rail": MARKUP} in labels
    assert "\x1b" not in plait("top", tmp_path) + plait("stats", tmp_path)


def test_an_id_that_comes_again_is_another_job_but_a_spawn_is_not(tmp_path):
    for started in (1e9, 1e9 + 3600):
        for rank in range(2):
            made_up(tmp_path, rank, "node-a", started=started + rank)
    for later in (1, 2):
        made_up(tmp_path, 0, "node-b", spawn=1, started=1e9 + 1000 * later, pid=later)
    listed = json.loads(plait("stats", tmp_path, "--list", "--json"))
    assert [(job["job"], job["ranks"]) for job in listed] == [("7.0", 4), ("7.0+2", 2)]
    assert plait("top", tmp_path).startswith("no job is running")


def test_two_thousand_ranks_fit_on_a_screen_and_a_small_page(tmp_path):
    started = time.time() - 100
    for rank in range(2000):
        waits = waiting_for(rank - 1, f"n{(rank - 1) // 8}") if rank else []
        made_up(tmp_path, rank, f"n{rank // 8}", started=started, waits=waits)
    screen = plait("top", tmp_path).splitlines()
    assert len(screen) < 30
    assert screen[1].startswith("rank 0 (n0) holds up 1999 ranks")
    page = Page(tmp_path)
    assert len(page.source) < 500_000
    assert len(page.charts["tcp:r0"]["failover"]) == 1
    # 2,000 times 1 MB/s, on a scale that ends at 20 Gbit/s.
    assert "20 Gbit/s" in page.text
    assert page.height("tcp:r0", 500) == pytest.approx(0.8)


@pytest.mark.parametrize("ending", ["q", "ctrl-c", "sigterm", "hangup"])
def test_top_follows_the_files_and_leaves_the_terminal_as_it_was(tmp_path, ending):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    before, shown = termios.tcgetattr(theirs), bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(ours, 1 << 16))
        return text in shown

    with contextlib.ExitStack() as stack:
        master = stack.enter_context(open(ours, "wb", buffering=0))
        stack.callback(os.close, theirs)
        script = 'stty rows 24 cols 80; exec "$0" top "$1" --delay 0.1'
        command = ["setsid", "--ctty", "sh", "-c", script, plait_command(), tmp_path]
        top = stack.enter_context(subprocess.Popen(command, stdin=theirs, stdout=theirs))
        stack.callback(top.kill)
        wait_until(lambda: shows(b"no job is running"), "the first picture")
        made_up(tmp_path, 0, "node-a")
        wait_until(lambda: shows(b"down on node-a"), "the job")
        if ending == "hangup":
            master.close()
            top.wait(timeout=10)
            return
        if ending == "sigterm":
            top.terminate()
        else:
            master.write(b"q" if ending == "q" else b"\x03")
        wait_until(lambda: shows(b"\x1b[?1049l"), "the old screen")
        assert top.wait(timeout=10) == 0
        assert termios.tcgetattr(theirs) == before
