"""A standby rail carries nothing until no other reaches the peer, and hands back afterwards."""

import time

import pytest

from bed import OMPI4, OMPI5, rails, read_stats
from bed.programs import MIB, Stream, flow, notices, start
from strict import personality_env

PRIMARIES = "r0", "r1"
NAMED = {"rails": "shm+tcp:r0,r1+standby:tcp:r2"}
HAND_BACK_SECONDS = 5


def moved(node, since=None):
    return {nic: it.sent + it.received for nic, it in node.traffic(since).items()}


def hand_back_seconds(stream, node):
    """Until the standby has carried under 0.1% of 4 MiB in a row, counted to the start of those."""
    restored = time.monotonic()
    while True:
        began, before = time.monotonic(), node.traffic()
        stream.job.until(lambda it=before: sum(moved(node, it).values()) > 4 * MIB, "4 MiB more")
        if moved(node, before)["r2"] < 4 * MIB / 1000:
            return began - restored
        assert began < restored + 30, "the stream stays on the standby"


def through_the_loss_of_all_primaries(bed, how="drop", outage=0, **settings):
    node = bed["node-a"]
    stream = Stream(bed, flow(), flow(source=1, to=0), policy="round-robin", **settings)
    stream.uses(node, *PRIMARIES)
    assert moved(node)["r2"] < sum(moved(node).values()) / 1000

    bed.cut(*PRIMARIES, how=how)
    stream.uses(node, "r2")
    time.sleep(outage)
    stream.goes_on()
    stream.goes_on(source=1, to=0)

    bed.restore(*PRIMARIES)
    seconds = hand_back_seconds(stream, node)
    print(f"it left the standby after {seconds:.1f} s")
    assert seconds < HAND_BACK_SECONDS
    stream.uses(node, *PRIMARIES)
    told = "rank 0 (node-a) reaches rank 1 (node-b) only by standby, and goes on over tcp:r2"
    assert notices(stream.finish()).count(told) == 1


@pytest.mark.parametrize(
    ("stack", "how", "outage"),
    [
        (OMPI4, "drop", 1),
        pytest.param(OMPI5, "down", 1, marks=pytest.mark.long),
        pytest.param(OMPI5, "drop", 20, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_stream_goes_on_over_a_named_standby_and_leaves_it(make_bed, stack, how, outage):
    bed = make_bed(rails([500, 500, 100]))
    through_the_loss_of_all_primaries(bed, how, outage, stack=stack, **NAMED)


@pytest.mark.long
def test_a_far_slower_link_stands_by_unasked(make_bed):
    bed = make_bed(rails([500, 500, 100]))
    for node in bed.nodes:
        node.claim_speeds(r2=1000)
    through_the_loss_of_all_primaries(bed, stack=OMPI5, rails="^mgmt")


@pytest.mark.parametrize(
    "kind", ["verbs", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("cxi", "efa"))]
)
def test_tcp_stands_by_for_rdma_unasked(make_bed, kind):
    """The NICs are models."""
    bed = make_bed(rails([500, 500, 100]))
    env = personality_env(kind, nics=2, retry_ms=2000, close_ms=300)
    through_the_loss_of_all_primaries(bed, stack=OMPI5, env=env, rails="^mgmt")


@pytest.mark.long
def test_a_standby_stays_out_while_one_primary_is_left(make_bed, tmp_path):
    bed = make_bed(rails([500, 500, 100]))
    stream = Stream(bed, flow(), policy="round-robin", stats=tmp_path, **NAMED)
    stream.uses(bed["node-a"], *PRIMARIES)
    bed.cut("r0")
    stream.job.expect("lost tcp:r0")
    stream.uses(bed["node-a"], "r1")
    stream.finish()
    standby = read_stats(tmp_path)[0]["rails"][-1]
    assert (standby["name"], standby["messages_sent"]) == ("tcp:r2", 0)


@pytest.mark.long
def test_peers_meet_over_the_standby_however_many_dead_nics_they_have(make_bed):
    bed = make_bed(rails(9))
    bed.cut(*bed["node-a"].nics)
    env = personality_env("verbs", retry_ms=2000)
    result = start(bed, "order", 1000, env=env, rails=None, max_rails="all").wait().check()
    assert any(line.endswith("goes on over tcp:mgmt") for line in notices(result)), str(result)
