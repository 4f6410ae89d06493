"""A lost node ends the job and never gives a wrong answer; an outage loses no last message."""

import re
import time

import pytest

from bed import MPICH, OMPI4, OMPI5, STACKS, over_plait, rails
from bed.programs import HOSTS, MIB, Exchange, Gate, notices, start

MEET = "0 ssend to=1", "1 recv from=0", "1 ssend to=0", "0 recv from=1", "0 say met"
NAMES_THE_PEER = r"plait: rank \d \(node-[ab]\) timed out after \d+ ms .* rank [45] \(node-c\)"


def unplug(node):
    node.link_down(*node.nics)


def test_a_lost_node_fails_an_allreduce_whose_errors_open_mpi_would_swallow(make_bed):
    bed = make_bed(rails(2, hosts=HOSTS[:3]))
    exchange = Exchange(bed, over_plait(timeout=2), stack=OMPI5, ranks=2, allreduce=1, size=4096)
    exchange.goes_on()
    unplug(bed["node-c"])
    result = exchange.job.wait()
    assert "wrong sum" not in result.stdout
    assert result.returncode != 0
    assert re.search(r"plait: rank \d \(node-.\) timed out after \d+ ms .* rank \d", result.stderr)


@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_with_abort_a_wait_for_any_source_ends_when_a_peer_is_lost(make_bed, stack):
    bed = make_bed(rails(2, hosts=HOSTS[:3]))
    story = [
        *(f"4 ssend to={rank}" for rank in range(4)),
        "0-3 recv from=4",
        "4 say met",
        "0-3 recv from=-1 tag=7",
        "4-5 sleep ms=60000",
    ]
    job = start(bed, "steps", *story, stack=stack, ranks=2, bound=40, timeout=2, on_failure="abort")
    job.expect("met")
    time.sleep(0.5)  # for the last acknowledgements, so that only the waits are left
    unplug(bed["node-c"])
    result = job.wait()
    assert result.returncode != 0
    assert re.search(NAMES_THE_PEER, result.stderr), str(result)


@pytest.mark.parametrize(
    ("stack", "step", "setting", "goes_on"),
    [
        (OMPI5, f"send to=1 size={MIB}", "auto", True),
        (OMPI5, "barrier", "auto", False),
        (OMPI5, "barrier", "error", True),
        (OMPI4, "barrier", "auto", True),
        (MPICH, f"send to=1 size={MIB}", "abort", False),
    ],
    ids=str,
)
def test_who_gets_an_error_and_who_is_ended(make_bed, stack, step, setting, goes_on):
    bed = make_bed(rails(2))
    cut = Gate(bed)
    story = *MEET, f"0 await {cut}", "0 tolerate", f"0 {step}", "0 say on", "0-1 sleep ms=60000"
    job = start(bed, "steps", *story, stack=stack, bound=30, timeout=1, on_failure=setting)
    job.expect("met")
    bed.cut("r0", "r1")
    cut.open()
    if goes_on:
        job.expect("rank 0: on")
        assert "error in: " in job.stdout
    else:
        assert job.wait().returncode != 0
        assert "rank 0: on" not in job.stdout
    job.expect(r"plait: rank 0 \(node-a\) timed out")


def test_mpich_gets_the_error_and_ends_the_job_itself(make_bed):
    """To MPICH any such error entry is fatal, whatever the program's error handler."""
    bed = make_bed(rails(2))
    cut = Gate(bed)
    story = *MEET, f"0 await {cut}", "0 tolerate", "0 barrier", "0-1 sleep ms=60000"
    job = start(bed, "steps", *story, stack=MPICH, bound=30, timeout=1, on_failure="auto")
    job.expect("met")
    bed.cut("r0", "r1")
    cut.open()
    result = job.wait()
    assert result.returncode != 0
    assert "plait: rank 0 (node-a) timed out" in result.stderr
    assert re.search(r"OFI poll failed .*Connection timed out", result.stderr), str(result)
    assert "ends, having lost" not in result.stderr


@pytest.mark.parametrize("stack", [MPICH, OMPI4], ids=str)
def test_the_last_message_outlives_an_outage_during_the_close(make_bed, stack):
    bed = make_bed(rails(2))
    cut = Gate(bed)
    story = *MEET, f"0 await {cut}", "0 send to=1 size=4", "1 recv from=0 size=4", "1 say got it"
    job = start(bed, "steps", *story, stack=stack, timeout=30)
    job.expect("met")
    bed.cut("r0", "r1")
    cut.open()
    time.sleep(5)
    bed.restore("r0", "r1")
    result = job.wait().check()
    assert "got it" in result.stdout
    assert not any("timed out" in line or "gave up" in line for line in notices(result))
