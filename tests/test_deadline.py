"""A job with a dead peer ends and says whom it waited for; one with a slow peer goes on."""

import os
import re
import signal
import time

import pytest

from bed import OMPI4, OMPI5, STACKS, Nic, rails
from bed.programs import MIB, Gate, Stream, flow, notices, start

TWO_NODES = pytest.param([1, 1], "node-b", id="two-nodes")
ONE_NODE = pytest.param([2, 0], "node-a", id="one-node")
MEET = "0 ssend to=1", "1 recv from=0", "1 ssend to=0", "0 recv from=1", "0 say met"


def timeout_notice(job, operation, host="node-b"):
    """Waits for the job to fail within 10 s, and returns its one notice's list of rails."""
    fault_at = time.monotonic()
    result = job.wait()
    assert time.monotonic() - fault_at < 10, str(result)
    assert result.returncode != 0
    own = [line for line in notices(result) if line.startswith("rank 0 (node-a) timed out")]
    assert len(own) == 1, str(result)
    pattern = rf".* after (\d+) ms {operation} rank 1 \({host}\), tag 0x[0-9a-f]*7: (.*)"
    match = re.fullmatch(pattern, own[0])
    assert match, own[0]
    assert 3000 <= int(match[1]) < 10_000
    return match[2]


@pytest.mark.parametrize(
    ("stack", "how", "step", "operation"),
    [
        (OMPI4, "drop", "0 ssend to=1 tag=7", "(?:sending to|receiving from)"),
        (OMPI4, "down", "0 recv from=1 tag=7", "receiving from"),
        (OMPI5, "drop", f"0 send to=1 tag=7 size={MIB}", "sending to"),
    ],
    ids=["ssend", "receive", "large-send"],
)
def test_with_all_rails_cut_the_job_ends_and_names_each(make_bed, stack, how, step, operation):
    bed = make_bed(rails(4))
    cut = Gate(bed)
    story = *MEET, f"0 await {cut}", step, "1 sleep ms=60000"
    job = start(bed, "steps", *story, stack=stack, timeout=3)
    job.expect("met")
    bed.cut("r0", "r1", "r2", "r3", how=how)
    cut.open()
    states = timeout_notice(job, operation)
    assert re.findall(r"tcp:(r\d) \w", states) == ["r0", "r1", "r2", "r3"]


def test_with_disjoint_rails_the_job_ends_and_names_the_peer(make_bed):
    bed = make_bed(
        {
            "node-a": [Nic("r0", "left", "10.1.0.1/24")],
            "node-b": [Nic("r0", "right", "10.2.0.2/24")],
        }
    )
    story = "0 say started", f"0 send to=1 tag=7 size={MIB}", "1 sleep ms=60000"
    job = start(bed, "steps", *story, timeout=3)
    job.expect("started")
    assert "tcp:r0" in timeout_notice(job, "sending to")


@pytest.mark.parametrize(("ranks", "host"), [TWO_NODES, ONE_NODE])
def test_a_stopped_peer_ends_the_job(make_bed, ranks, host):
    story = *MEET, "0 recv from=1 tag=7", "1 sleep ms=60000"
    job = start(make_bed(rails(4)), "steps", *story, ranks=ranks, timeout=3)
    job.expect("met")
    os.kill(job.rank_pid(1), signal.SIGSTOP)
    assert "silent for" in timeout_notice(job, "receiving from", host)


def test_ranks_that_sleep_past_the_deadline_are_not_dead(make_bed):
    # Rank 0 waits on a sleeper of its own node; ranks 3 and 4 wait on those of the other node.
    story = [
        "1-2 sleep ms=10000",
        "0 recv from=1",
        "1 send to=0",
        f"3 send to=1 size={MIB}",
        f"1 recv from=3 size={MIB}",
        "4 recv from=2",
        "2 send to=4",
        "0-4 barrier",
    ]
    job = start(make_bed(rails(2)), "steps", *story, ranks=[3, 2], timeout=3)
    assert notices(job.wait().check()) == []


def test_a_process_that_is_descheduled_for_a_while_causes_no_failure(make_bed):
    stream = Stream(make_bed(rails([300] * 4)), flow(), flow(source=1, to=0), timeout=5)
    for rank in (0, 1):
        stream.goes_on()
        with stream.job.stopped(rank):
            time.sleep(1)
    stream.goes_on()
    stream.finish()


def test_with_the_deadline_off_a_job_outlasts_a_cut_of_all_rails(make_bed):
    bed = make_bed(rails([300] * 2))
    stream = Stream(bed, flow(), timeout=0)
    stream.goes_on()
    bed.cut("r0", "r1")
    time.sleep(2)
    bed.restore("r0", "r1")
    stream.goes_on()
    stream.finish()


def test_a_peer_that_refuses_on_every_rail_fails_without_the_deadline(make_bed):
    bed = make_bed(rails(2))
    bed["node-b"].refuse_incoming("r0", "r1")
    story = f"0 send to=1 tag=7 size={MIB}", "1 sleep ms=60000"
    result = start(bed, "steps", *story, bound=30).wait()
    assert result.returncode != 0
    assert re.search(
        r"plait: rank 0 \(node-a\) gave up after \d+ ms sending to rank 1 \(node-b\), tag 0x\w*7: "
        "tcp:r0 connection refused, tcp:r1 connection refused",
        result.stderr,
    ), str(result)


def test_other_peers_go_on_and_later_calls_to_a_dead_one_fail(make_bed):
    bed = make_bed(rails(2, hosts=["node-a", "node-b", "node-c"]))
    bed["node-b"].drop_incoming("r0", "r1")
    story = [
        "0 tolerate",
        f"0 send to=1 size={MIB} tag=1",
        f"0 send to=1 size={MIB} tag=2",
        f"0 send to=2 size={MIB}",
        f"2 recv from=0 size={MIB}",
        "2 send to=0",
        "0 recv from=2",
        "0 say done",
        "0-2 sleep ms=60000",
    ]
    job = start(bed, "steps", *story, timeout=1)
    job.expect("done")
    assert re.findall(r"error in: 0 (\w+ to=\d)", job.stdout) == ["send to=1"] * 2
    assert sum("timed out" in notice for notice in notices(job)) == 1


@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_a_long_wait_is_reported_with_job_ranks_and_fails_nothing(make_bed, stack):
    bed = make_bed(rails(2))
    reported = Gate(bed)
    story = [
        *(f"{rank} ssend to=2" for rank in (0, 1, 3)),
        *(f"2 recv from={rank}" for rank in (0, 1, 3)),
        "2 recv from=-1 tag=7",
        "3 recv from=0 tag=7",
        f"0-1 await {reported}",
        "0 send to=2 tag=7",
        "0 send to=3 tag=7",
    ]
    job = start(bed, "steps", *story, stack=stack, ranks=2, stall_warn=1)
    job.expect(
        r"^plait: rank 2 .*has waited \d{4,} ms for a receive from any source"
        r" \(known ranks: (0-1, 3|0-3)\), tag 0x\w*7"
    )
    job.expect(r"^plait: rank 3 .*has waited \d{4,} ms for a receive from rank 0 \(node-a\)")
    reported.open()
    job.wait().check()
