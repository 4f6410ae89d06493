"""Order holds under every policy, and each policy leaves its pattern on the interfaces."""

import pytest

from bed import MPICH, OMPI4, OMPI5, rails
from bed.programs import KIB, MIB, POLICIES, Stream, flow, misplaced, shares, start

UNEQUAL = [400, 200, 100, 20]


@pytest.mark.parametrize(
    ("stack", "policy"),
    [
        *((stack, policy) for stack in (OMPI4, OMPI5) for policy in POLICIES),
        *(pytest.param(MPICH, policy, marks=pytest.mark.long) for policy in POLICIES),
    ],
    ids=str,
)
def test_a_million_values_arrive_in_order(make_bed, stack, policy):
    job = start(make_bed(rails(4)), "order", stack=stack, policy=policy)
    assert misplaced(job.wait().check()) == (0, 1_048_576)


def test_round_robin_over_unequal_rails_keeps_order(make_bed):
    job = start(make_bed(rails(UNEQUAL)), "order", 100_000, policy="round-robin")
    assert misplaced(job.wait().check()) == (0, 100_000)


def test_the_same_run_with_relaxed_order_is_caught(make_bed):
    bed = make_bed(rails(UNEQUAL))
    result = start(bed, "order", 100_000, policy="round-robin", order="relaxed").wait()
    assert misplaced(result)[0] > 0
    assert result.returncode != 0


def sender_shares(bed, policy, traffic):
    Stream(bed, traffic, policy=policy).wait()
    return shares(bed.nodes[0])


@pytest.mark.parametrize(("size", "count"), [(8 * KIB, 8000), (4 * MIB, 16)])
def test_round_robin_is_even_over_all_rails(make_bed, size, count):
    used = sender_shares(make_bed(rails(4)), "round-robin", flow([size], count=count))
    assert used == pytest.approx([0.25] * 4, abs=0.05)


def test_sticky_keeps_a_destination_on_one_rail(make_bed):
    used = sender_shares(make_bed(rails(4)), "sticky", flow(tags=64, count=800))
    assert max(used) > 0.95


def test_hashed_keeps_a_tag_on_one_rail(make_bed):
    used = sender_shares(make_bed(rails(4)), "hashed", flow(tags=1, count=800))
    assert max(used) > 0.95


def test_hashed_spreads_many_tags_over_all_rails(make_bed):
    used = sender_shares(make_bed(rails(4)), "hashed", flow(tags=401, count=800))
    assert min(used) > 0.1


def test_adaptive_loads_each_rail_by_its_speed(make_bed):
    used = sender_shares(make_bed(rails(UNEQUAL)), "adaptive", flow([4 * MIB], count=48))
    assert used == pytest.approx([speed / sum(UNEQUAL) for speed in UNEQUAL], rel=0.25, abs=0.02)
