"""Rails are cut, restored and slowed under a stream of checked messages, which goes on."""

import time

import pytest

from bed import OMPI4, OMPI5, rails, read_stats
from bed.programs import MIB, POLICIES, Stream, flow, notices

SPEEDS = [300] * 4
REJOIN_SECONDS = 5
BOTH_WAYS = flow(tags=61), flow(source=1, to=0, tags=61)
THREE_NODES = ["node-a", "node-b", "node-c"]
long = pytest.mark.long


def busiest(stream, node):
    """The rail that the stream now leans on most; under `sticky` no other is worth cutting."""
    before = node.traffic()
    stream.goes_on()
    traffic = node.traffic(before)
    return max(traffic, key=lambda nic: traffic[nic].sent)


def matrix(*quick):
    """Every policy with every kind of cut under both Open MPIs; all but `quick` are long."""
    return [
        pytest.param(*case, marks=[] if case in quick else [long], id="-".join(map(str, case)))
        for case in [(s, p, h) for s in (OMPI4, OMPI5) for p in POLICIES for h in ("down", "drop")]
    ]


@pytest.mark.parametrize(
    ("stack", "policy", "how"),
    matrix(
        (OMPI4, "adaptive", "drop"),
        (OMPI5, "adaptive", "down"),
        (OMPI4, "round-robin", "down"),
        (OMPI5, "sticky", "drop"),
        (OMPI4, "hashed", "drop"),
    ),
)
def test_three_of_four_rails_are_cut_in_turn_and_rejoin(make_bed, stack, policy, how):
    bed = make_bed(rails(SPEEDS))
    a = bed.nodes[0]
    stream = Stream(bed, *BOTH_WAYS, stack=stack, policy=policy)
    stream.goes_on()
    cut = []
    for _ in range(3):
        cut.append(busiest(stream, a))
        bed.cut(cut[-1], how=how)
        stream.goes_on()
    assert len(set(cut)) == 3

    bed.restore(*cut)
    stream.uses(a, *(cut[:1] if policy == "sticky" else cut), timeout=REJOIN_SECONDS)
    stream.finish()


@pytest.mark.parametrize(("stack", "policy", "how"), matrix((OMPI4, "adaptive", "down")))
def test_a_rail_that_flaps_each_second_costs_no_message(make_bed, stack, policy, how):
    bed = make_bed(rails(SPEEDS))
    stream = Stream(bed, *BOTH_WAYS, stack=stack, policy=policy)
    stream.goes_on()
    rail = busiest(stream, bed.nodes[0])
    for _ in range(5):
        bed.cut(rail, how=how)
        time.sleep(0.5)
        bed.restore(rail)
        time.sleep(0.5)
    stream.uses(bed.nodes[0], rail, timeout=REJOIN_SECONDS)
    stream.finish()


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)
def test_rails_layered_on_rxm_fail_over_and_rejoin(make_bed, stack):
    bed = make_bed(rails(SPEEDS[:2]))
    stream = Stream(bed, *BOTH_WAYS, stack=stack, rails="tcp;ofi_rxm:r0,r1")
    stream.uses(bed.nodes[0], "r0", "r1")
    for rail in ("r0", "r1", "r0"):
        bed.cut(rail)
        stream.goes_on()
        bed.restore(rail)
        stream.uses(bed.nodes[0], rail, timeout=REJOIN_SECONDS)
    stream.finish()


@pytest.mark.parametrize(
    ("how", "seconds"),
    [
        ("down", 1),
        ("drop", 7),
        pytest.param("down", 60, marks=long),
        pytest.param("drop", 60, marks=long),
    ],
)
def test_a_rail_rejoins_after_an_outage(make_bed, how, seconds):
    bed = make_bed(rails([100] * 4))
    stream = Stream(bed, flow(), bound=seconds + 60)
    stream.uses(bed.nodes[0], "r2")
    bed.cut("r2", how=how)
    stream.job.expect(r"^plait: rank 0 \(node-a\) lost tcp:r2 to rank 1 \(node-b\)")
    time.sleep(seconds)
    bed.restore("r2")
    stream.uses(bed.nodes[0], "r2", timeout=REJOIN_SECONDS)
    result = stream.finish()
    assert sum("(node-a) lost tcp:r2" in notice for notice in notices(result)) == 1


@pytest.mark.parametrize("deaf", ["node-a", "node-b"], ids=["answers-lost", "data-lost"])
def test_a_rail_that_drops_one_direction_fails_over(make_bed, tmp_path, deaf):
    bed = make_bed(rails(SPEEDS))
    stream = Stream(bed, flow(), policy="round-robin", stats=tmp_path)
    stream.uses(bed.nodes[0], "r1")
    bed[deaf].drop_incoming("r1")
    stream.goes_on(messages=256)
    stream.finish()
    assert sum(rank["failovers"] for rank in read_stats(tmp_path)) > 0


def test_a_rail_cut_towards_one_peer_still_serves_the_others(make_bed):
    bed = make_bed(rails(SPEEDS[:2], hosts=THREE_NODES))
    a, b, c = bed.nodes
    stream = Stream(bed, flow(to=1), flow(to=2))
    stream.uses(a, "r0", "r1")
    b.drop_incoming("r1", source=a)
    stream.job.expect(r"rank 0 \(node-a\) lost tcp:r1 to rank 1 ")
    before = c.traffic()
    stream.job.until(lambda: c.traffic(before)["r1"].received > 8 * MIB, "r1 to serve node-c")
    stream.goes_on(to=1)
    stream.finish()


@pytest.mark.parametrize("how", ["drop", "down"])
@pytest.mark.parametrize("stack", [OMPI4, pytest.param(OMPI5, marks=long)], ids=str)
def test_a_rail_cut_in_mid_chunk_never_touches_the_buffers_again(make_bed, stack, how):
    bed = make_bed(rails([400, 100], hosts=THREE_NODES))
    a, b, _ = bed.nodes
    stream = Stream(bed, flow([4 * MIB], to=1, unmap=1), flow(to=2), stack=stack)
    stream.job.until(lambda: b.traffic()["r1"].received > 2 * MIB, "chunks on r1")
    if how == "drop":
        b.drop_incoming("r1")
    else:
        b.link_down("r1")
    stream.goes_on(to=1, messages=10)  # every buffer of the moment of the cut is now unmapped

    bed.restore("r1")
    before = b.traffic()
    stream.job.until(lambda: b.traffic(before)["r1"].received > 4 * MIB, "r1 to wake up")
    stream.uses(a, "r1")
    assert stream.finish().stdout.count("unmapped buffers untouched") == 2


def test_a_flapping_rail_is_kept_out_for_longer_each_time(make_bed):
    bed = make_bed(rails(SPEEDS[:2]))
    a = bed.nodes[0]
    # Only chunks, so that one end decides: each end counts only the flaps that it has noticed.
    stream = Stream(bed, flow([MIB // 4]), policy="round-robin")
    stream.uses(a, "r1")
    outages = []
    for _ in range(6):
        cut_at = time.monotonic()
        bed.cut("r1")
        stream.goes_on()
        bed.restore("r1")
        stream.uses(a, "r1")  # a brief success, which must not reset the back-off
        outages.append(time.monotonic() - cut_at)
    stream.finish()
    # The fifth hold-down is 2 s, and the sixth 3 s.
    assert outages[4] > 2, outages
    assert min(outages[:3]) < 3 < outages[5], outages


def test_a_rail_that_slows_down_sheds_its_load(make_bed):
    bed = make_bed(rails(SPEEDS[:2]))
    a = bed.nodes[0]
    stream = Stream(bed, flow([MIB]))
    stream.uses(a, "r0", "r1")
    bed.shape("r1", 30)
    stream.goes_on()
    before = a.traffic()
    stream.goes_on()
    traffic = a.traffic(before)
    stream.finish()
    assert 0 < traffic["r1"].sent < traffic["r0"].sent / 5
