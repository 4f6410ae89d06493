"""The calls that libfabric's clients other than MPI make, and that MPI never does."""

import pytest

from bed import OMPI4, OMPI5, plait_env, rails
from clients import passed, run_ranks

BOTH_LIBFABRICS = pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])


def run(places, *words, stack=OMPI4, **settings):
    env = plait_env(**{"rails": places[0].rails, **settings}) | stack.libfabric_env
    return passed(run_ranks(places, words, env, timeout=60))


@pytest.mark.parametrize("places", [(0, 0), (0, 1)], ids=["shm", "rails"])
def test_an_address_fits_56_bytes(make_bed, places):
    nodes = make_bed(rails(2)).nodes
    run([nodes[place] for place in places], "short_names")


def test_rails_that_a_short_address_leaves_out_carry_their_share(make_bed):
    nodes = make_bed(rails(16)).nodes
    case = "short_names.a_stream_follows_a_first_contact_by_short_names"
    run(nodes, case, policy="round-robin", max_rails="all")
    assert nodes[0].traffic()["r15"].sent > 100_000


@pytest.mark.parametrize("kinds", ["shm+tcp:r0", "tcp:r0"])
def test_an_endpoint_that_serves_no_peer_may_read_itself(make_bed, kinds):
    run(make_bed(rails(1)).nodes, "flush", rails=kinds)


@BOTH_LIBFABRICS
def test_the_nic_is_as_fast_as_the_rails_that_are_in_use(make_bed, stack):
    node = make_bed(rails(4)).nodes[0]
    node.claim_speeds(r0=100_000, r1=25_000, r2=10_000, r3=1_000)
    node.link_down("r2")
    printed = run([node, node], "nic", stack=stack, rails="shm+tcp:r0,r1,r2+standby:tcp:r3")
    assert "speed: 125000000000\n" in printed


def test_counters_may_be_bound_after_enabling(make_bed):
    run(make_bed(rails(2)).nodes, "contexts")


@BOTH_LIBFABRICS
def test_the_cost_of_an_endpoint_does_not_grow_with_the_open_files(make_bed, stack):
    case = "contexts.an_endpoint_costs_no_more_among_many_open_files"
    run(make_bed(rails(2)).nodes, case, stack=stack)


def test_a_loop_on_eagain_yields_the_core(make_bed):
    node = make_bed(rails(1)).nodes[0]
    case = "contexts.a_rank_that_only_repeats_a_refused_call_yields"
    run([node, node], case, rails="shm")
