"""plait over models of cxi, efa and verbs, which it chooses as it would the real ones.

No NIC is involved: docs/testing.md tells what is modelled. Rails are never named here.
"""

import time

import pytest

from bed import MPICH, OMPI4, OMPI5, plait_env, rails, read_stats
from bed.programs import MIB, Gate, Stream, flow, misplaced, notices, start
from clients import TOPICS, passed, run_ranks
from strict import PERSONALITIES, nic_name, personality_env, read_counters
from strict.slow_close import small_messages_during_a_slow_close

RETRY_MS = 3000
LONG_OUTAGE_MS = RETRY_MS + 1500


def matrix(*by_default, personalities=PERSONALITIES, stacks=(OMPI4, OMPI5)):
    """Each personality under each stack: libfabric 1.17 with Open MPI 4, and otherwise 2.x."""
    cases = [
        pytest.param(name, stack, marks=[] if (name, stack) in by_default else [pytest.mark.long])
        for name in personalities
        for stack in stacks
    ]
    return pytest.mark.parametrize(("personality", "stack"), cases, ids=str)


ONE_STACK_EACH = ("cxi", OMPI5), ("efa", OMPI5), ("verbs", OMPI4)
THE_OTHER_STACK = ("cxi", OMPI4), ("efa", OMPI4), ("verbs", OMPI5)


def rails_used(stats):
    """A tcp rail stands by, and may carry pings to a peer that is slow."""
    entries = (rail for endpoint in read_stats(stats) for rail in endpoint["rails"])
    sent = {True: "messages_sent", False: "bytes_sent"}
    return {it["name"] for it in entries if it[sent[it["name"].startswith("tcp:")]]} - {"shm"}


def both_rails(personality):
    return {f"{personality}:{nic_name(personality, nic)}" for nic in range(2)}


@matrix(*ONE_STACK_EACH)
def test_the_contract_holds(make_bed, tmp_path, personality, stack):
    env = plait_env(stats=tmp_path) | personality_env(personality) | stack.libfabric_env
    passed(run_ranks(make_bed(rails(2)).nodes, TOPICS, env))
    assert rails_used(tmp_path) == both_rails(personality)


@matrix(*THE_OTHER_STACK, stacks=(OMPI4, OMPI5, MPICH))
def test_a_million_values_arrive_in_order(make_bed, tmp_path, personality, stack):
    settings = {"rails": None, "policy": "round-robin", "stats": tmp_path}
    env = personality_env(personality)
    job = start(make_bed(rails(2)), "order", stack=stack, env=env, **settings)
    assert misplaced(job.wait().check()) == (0, 1_048_576)
    assert rails_used(tmp_path) == both_rails(personality)


def stream_through_a_cut(make_bed, tmp_path, personality, stack, outage_ms, flows):
    bed = make_bed(rails([300, 300]))
    env = personality_env(personality, retry_ms=RETRY_MS)
    stream = Stream(bed, *flows, stack=stack, env=env, rails=None, stats=tmp_path)
    stream.uses(bed["node-a"], "r0", "r1")
    bed.cut("r0")
    stream.goes_on()
    time.sleep(outage_ms / 1000)
    stream.goes_on()
    bed.restore("r0")
    stream.uses(bed["node-a"], "r0")
    stream.goes_on()
    stream.finish()
    assert sum(entry["failovers"] for entry in read_stats(tmp_path)) > 0


BOTH_WAYS = flow(), flow(source=1, to=0)


@matrix(("cxi", OMPI5), ("efa", OMPI4))
def test_a_rail_rejoins_after_its_sends_have_failed(make_bed, tmp_path, personality, stack):
    stream_through_a_cut(make_bed, tmp_path, personality, stack, LONG_OUTAGE_MS, BOTH_WAYS)


@matrix(("efa", OMPI5), ("verbs", OMPI4))
def test_a_rail_rejoins_though_it_held_no_buffer(make_bed, tmp_path, personality, stack):
    """With only small messages, nothing but its errors calls for the rail's reset."""
    small = [flow([8, 1000, 8000])]
    stream_through_a_cut(make_bed, tmp_path, personality, stack, LONG_OUTAGE_MS, small)


@matrix(("verbs", OMPI5))
def test_a_rail_rejoins_after_a_short_cut(make_bed, tmp_path, personality, stack):
    stream_through_a_cut(make_bed, tmp_path, personality, stack, 0, BOTH_WAYS)


@matrix(("cxi", OMPI5), ("efa", OMPI4), personalities=("cxi", "efa"))
def test_a_killed_peer_is_recognised_from_the_providers_error(make_bed, personality, stack):
    """ofi_rxm gives no such error. No launcher is there to end the survivor."""
    bed = make_bed(rails(2))
    env = plait_env(timeout=120) | personality_env(personality) | stack.libfabric_env
    case = "hardship.operations_fail_when_their_peer_is_killed"
    survivor, _ = run_ranks(bed.nodes, ["--seconds", 15, case], env)
    assert "the send and the receive have failed" in survivor.stdout, str(survivor)


def finalize(make_bed, tmp_path, personality, stack, runs):
    bed = make_bed(rails(2))
    ring = [f"{rank} isend to={(rank + 3) % 6} size={MIB}" for rank in range(6)]
    story = "0-5 barrier", *ring, f"0-5 recv from=-1 size={MIB}", "0-5 waitall", "0-5 barrier"
    # The longer an endpoint takes to close, the surer a message is to find it closing.
    env = personality_env(personality, counters=tmp_path, teardown_ms=30)
    for _ in range(runs):
        job = start(bed, "steps", *story, stack=stack, ranks=3, env=env, rails=None, bound=60)
        result = job.wait().check()
        assert not notices(result)
        assert "strict:" not in result.stderr, str(result)
    closed = read_counters(tmp_path)
    assert len(closed) >= runs * 6 * 2
    assert sum(entry["sends_to_closing"] for entry in closed) == 0


@matrix(*ONE_STACK_EACH)
def test_mpi_finalize_is_clean(make_bed, tmp_path, personality, stack):
    finalize(make_bed, tmp_path, personality, stack, runs=3)


@matrix(stacks=(OMPI4, OMPI5, MPICH))
def test_mpi_finalize_is_clean_100_times(make_bed, tmp_path, personality, stack):
    finalize(make_bed, tmp_path, personality, stack, runs=100)


def longest_pause_during_a_slow_close(make_bed, tmp_path, stack):
    bed = make_bed(rails([300] * 3))
    env = plait_env() | personality_env("cxi", counters=tmp_path) | stack.libfabric_env
    pause = small_messages_during_a_slow_close(bed, env)
    assert max(entry["close_ms"] for entry in read_counters(tmp_path)) >= 3000
    print(f"the longest pause was {pause} ms")
    return pause


def test_the_other_rails_go_on_while_cxi_takes_3_s_to_close_one(make_bed, tmp_path):
    assert longest_pause_during_a_slow_close(make_bed, tmp_path, OMPI5) < 1000


@pytest.mark.long
@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)
def test_a_cut_pauses_the_other_cxi_rails_for_under_100_ms(make_bed, tmp_path, stack):
    assert longest_pause_during_a_slow_close(make_bed, tmp_path, stack) < 100


@matrix(("efa", OMPI5), personalities=["efa"])
def test_errors_of_no_operation_are_taken_from_efa(make_bed, tmp_path, personality, stack):
    env = personality_env(personality, counters=tmp_path, efa_stray_errors=50)
    story = "0 ssend to=1 count=10000", "1 recv from=0 count=10000"
    start(make_bed(rails(1)), "steps", *story, stack=stack, env=env, rails=None).wait().check()
    assert all(entry["events"] > 64 for entry in read_counters(tmp_path))
    assert len(read_counters(tmp_path)) == 2


@matrix(("efa", OMPI5), personalities=["efa"])
def test_first_contact_outlives_a_dead_first_rail(make_bed, personality, stack):
    bed = make_bed(rails(2))
    bed.cut("r0")
    env = personality_env(personality, close_ms=300)
    job = start(bed, "steps", "0-1 barrier", stack=stack, env=env, rails="shm+efa", timeout=10)
    job.wait().check()


def test_a_new_peer_finds_a_cxi_rail_that_has_been_reopened(make_bed, tmp_path):
    bed = make_bed(rails([300, 300]))
    moved = Gate(bed)
    story = (
        *(f"0 send to=2 size={32 * MIB}", f"2 recv from=0 size={32 * MIB}", "0 say sent"),
        # From any source, or rank 0 would call first.
        *(f"0-3 await {moved}", "3 ssend to=0", "0 recv from=-1"),
    )
    env = personality_env("cxi", close_ms=300, retry_ms=RETRY_MS)
    settings = {"rails": "shm+cxi", "stats": tmp_path, "timeout": 10}
    job = start(bed, "steps", *story, stack=OMPI5, ranks=2, env=env, **settings)
    job.until(lambda: bed["node-a"].traffic()["r0"].sent > 4 * MIB, "traffic on r0")
    bed.cut("r0")
    job.expect("sent")
    bed.restore("r0")
    bed.cut("r1")
    moved.open()
    job.wait().check()
    sender = next(entry for entry in read_stats(tmp_path) if entry["rank"] == 0)
    assert any(rail["reopens"] for rail in sender["rails"] if rail["name"] == "cxi:cxi0")
