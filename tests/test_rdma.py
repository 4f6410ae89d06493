"""plait's RDMA over the test provider's personalities, whose counters show what went by it.

No NIC is involved: docs/testing.md tells what is modelled.
"""

import re

import pytest

from bed import OMPI4, OMPI5, Unavailable, plait_env, rails, read_stats
from bed.programs import MIB, Stream, flow
from clients import TOPICS, passed, run_ranks
from strict import CXI_RDMA_ENV, PERSONALITIES, personality_env, read_counters

SENDER, RECEIVER = "node-a", "node-b"
ONE_STACK_EACH = ("cxi", OMPI5), ("efa", OMPI5), ("verbs", OMPI4)
BOTH_VERBS = ("verbs", OMPI4), ("verbs", OMPI5)


def matrix(*by_default, personalities=PERSONALITIES):
    """Each personality under libfabric 1.17, with Open MPI 4, and under 2.x."""
    cases = [
        pytest.param(name, stack, marks=[] if (name, stack) in by_default else [pytest.mark.long])
        for name in personalities
        for stack in (OMPI4, OMPI5)
    ]
    return pytest.mark.parametrize(("personality", "stack"), cases, ids=str)


def rdma_env(personality, folder, **settings):
    """What a user sets to get RDMA: nothing, on verbs."""
    wanted = {
        "cxi": {"FI_PLAIT_RDMA": "on", **CXI_RDMA_ENV},
        "efa": {"FI_PLAIT_RDMA": "on", "FI_EFA_USE_DEVICE_RDMA": "1"},
        "verbs": {},
    }
    settings = {"counters": folder, "close_ms": 300, "gbit": 200} | settings
    return personality_env(personality, **settings) | wanted[personality]


def total(folder, name, **where):
    entries = read_counters(folder)
    assert entries
    return sum(entry[name] for entry in entries if where.items() <= entry.items())


@pytest.fixture
def run(make_bed, tmp_path):
    def run(personality, stack, *cases, env=None, **settings):
        variables = plait_env(stats=tmp_path) | rdma_env(personality, tmp_path, **settings)
        variables |= stack.libfabric_env | (env or {})
        return passed(run_ranks(make_bed(rails(2)).nodes, cases, variables))

    return run


@matrix(*ONE_STACK_EACH)
def test_large_messages_go_by_writes_on_both_rails(run, tmp_path, personality, stack):
    output = run(personality, stack, "rdma.large_messages_arrive_whole")
    moved = int(re.search(r"(\d+) bytes", output)[1])
    assert total(tmp_path, "written_bytes", host=SENDER) > 0.9 * moved
    assert len({entry["nic"] for entry in read_counters(tmp_path) if entry["writes"]}) == 2
    assert total(tmp_path, "denied") == 0


@pytest.mark.parametrize(
    ("personality", "env"),
    [
        ("verbs", {"FI_PLAIT_RDMA": "off"}),
        ("efa", {"FI_PLAIT_RDMA": "auto"}),
        ("cxi", {"FI_PLAIT_RDMA": "auto"}),
        ("cxi", {"FI_CXI_ENABLE_WRITEDATA": "0"}),
    ],
    ids=["off", "efa-auto", "cxi-auto", "cxi-without-writedata"],
)
def test_no_rdma_is_used(run, tmp_path, personality, env):
    reads = "rdma.repeated_reads_see_each_write_and_stay_within_their_region"
    run(personality, OMPI5, "rdma.large_messages_arrive_whole", reads, env=env)
    assert (total(tmp_path, "writes"), total(tmp_path, "reads")) == (0, 0)


@pytest.mark.parametrize(
    "settings",
    [{"register": 1}, {"refuse_large": 1}, {"gbit": 0}, {"env": {"FI_MR_CACHE_MAX_COUNT": "0"}}],
    ids=["demanded", "refused", "no-speed", "no-cache"],
)
def test_large_messages_arrive_whatever_registration_does(run, settings):
    cases = "rdma.large_messages_arrive_whole", "rdma.new_pages_take_a_buffers_address"
    run("verbs", OMPI5, *cases, **settings)


@matrix(("cxi", OMPI5), ("verbs", OMPI5), personalities=("cxi", "verbs"))
def test_a_buffer_is_pinned_at_most_twice_for_each_rail(run, tmp_path, personality, stack):
    """efa has no cache for its user's regions, and so nothing that would tell of an unmapping."""
    run(personality, stack, "rdma.one_buffer_serves_200_messages", watch=0x2000_0000_0000)
    assert total(tmp_path, "writes") >= 200
    for host, nic in {(entry["host"], entry["nic"]) for entry in read_counters(tmp_path)}:
        assert 1 <= total(tmp_path, "watched_registrations", host=host, nic=nic) <= 2, (host, nic)


@matrix(*ONE_STACK_EACH)
def test_a_buffer_is_registered_anew_after_it_was_unmapped(run, tmp_path, personality, stack):
    run(personality, stack, "rdma.new_pages_take_a_buffers_address")
    if not total(tmp_path, "sees_unmapping"):
        raise Unavailable("this kernel refuses userfaultfd")
    assert total(tmp_path, "writes") >= 24
    assert total(tmp_path, "stale_accesses") == 0


@matrix(("cxi", OMPI5), *BOTH_VERBS)
def test_a_stalled_write_lands_in_no_buffer_that_was_given_back(run, tmp_path, personality, stack):
    case = "rdma.a_late_write_leaves_a_buffer_alone_that_was_given_back"
    run(personality, stack, case, stall_ms=1500, stall_at=4)
    assert total(tmp_path, "stalls") == 1


@matrix(("verbs", OMPI5))
def test_a_stalled_read_lands_in_no_buffer_that_was_given_back(run, tmp_path, personality, stack):
    case = "rdma.a_late_read_leaves_a_buffer_alone_that_was_given_back"
    run(personality, stack, case, stall_ms=1500, stall_at=4)
    assert total(tmp_path, "stalls") == 1


@matrix(*ONE_STACK_EACH)
def test_repeated_small_reads_go_by_the_nic(run, tmp_path, personality, stack):
    run(personality, stack, "rdma.repeated_reads_see_each_write_and_stay_within_their_region")
    assert total(tmp_path, "remote_reads") > 300
    assert total(tmp_path, "denied") == 0


@matrix(*ONE_STACK_EACH)
def test_a_read_by_the_nic_does_not_overtake_a_write(run, tmp_path, personality, stack):
    run(personality, stack, "rdma.a_read_does_not_overtake_a_write")
    assert total(tmp_path, "remote_reads") > 0


@matrix(*ONE_STACK_EACH)
def test_a_closed_region_is_refused_to_the_nic_too(run, tmp_path, personality, stack):
    run(personality, stack, "rdma.a_closed_region_is_refused")
    assert total(tmp_path, "remote_reads") > 0


@matrix(*BOTH_VERBS)
def test_a_region_closes_though_its_reader_is_stopped(run, tmp_path, personality, stack):
    run(personality, stack, "rdma.a_region_is_refused_that_closed_while_its_reader_was_stopped")
    assert total(tmp_path, "remote_reads") > 0


@matrix(personalities=("cxi", "efa"))
def test_the_contract_holds_with_rdma_on(run, tmp_path, personality, stack):
    """test_personalities.py has verbs, where RDMA is the default."""
    run(personality, stack, *TOPICS)
    assert total(tmp_path, "writes") > 0


@pytest.mark.parametrize("how", ["drop", pytest.param("down", marks=pytest.mark.long)])
@matrix(("verbs", OMPI4))
def test_a_cut_in_mid_transfer_touches_no_unmapped_buffer(
    make_bed, tmp_path, personality, stack, how
):
    """The wire comes back before the NIC gives up, so that its writes arrive late."""
    bed = make_bed(rails([500, 500]))
    sizes = [MIB, 200_000, 8]
    flows = flow(sizes, unmap=1), flow(sizes, source=1, to=0, unmap=1)
    env = rdma_env(personality, tmp_path, retry_ms=20_000)
    stream = Stream(bed, *flows, stack=stack, env=env, rails=None, stats=tmp_path)
    stream.uses(bed[SENDER], "r0", "r1")
    bed.cut("r0", how=how)
    stream.goes_on(messages=32)
    stream.goes_on(source=1, to=0, messages=32)
    bed.restore("r0")
    stream.uses(bed[SENDER], "r0")
    assert stream.finish().stdout.count("unmapped buffers untouched") == 2
    assert sum(entry["failovers"] + entry["replays"] for entry in read_stats(tmp_path)) > 0
    assert min(total(tmp_path, "remote_writes", host=host) for host in (SENDER, RECEIVER)) > 0
