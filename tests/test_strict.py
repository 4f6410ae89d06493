"""plait over a rail that enforces cxi's rules; see strict/strict.h. No cxi hardware is involved."""

import pytest

from bed import BUILD, OMPI4, OMPI5, plait_env, rails, read_stats
from bed.programs import Stream, flow
from clients import TOPICS, passed, run_ranks
from strict import folder, personality_env
from strict.slow_close import small_messages_during_a_slow_close

KEY = "job-4711"
REGISTER = {"STRICT_REGISTER": "1"}


@pytest.fixture
def strict_folder():
    return folder("strict")


@pytest.fixture
def over_strict(make_bed, strict_folder, tmp_path):
    def run(*words, env, rail_list="strict:r0,r1", bed=None, **options):
        plait = plait_env(rails=rail_list, stats=tmp_path)
        plait["FI_PROVIDER_PATH"] += f":{strict_folder}"
        return run_ranks((bed or make_bed(rails(2))).nodes, words, plait | env, **options)

    return run


def rails_used(stats):
    entries = (rail for endpoint in read_stats(stats) for rail in endpoint["rails"])
    return {rail["name"] for rail in entries if rail["bytes_sent"]} - {"shm"}


@pytest.mark.parametrize(
    ("stack", "demands"),
    [
        pytest.param(OMPI4, REGISTER, id="libfabric1-registered"),
        pytest.param(OMPI5, {}, id="libfabric2"),
        pytest.param(OMPI4, {}, id="libfabric1", marks=pytest.mark.long),
        pytest.param(OMPI5, REGISTER, id="libfabric2-registered", marks=pytest.mark.long),
    ],
)
def test_the_contract_holds_over_strict_rails(over_strict, tmp_path, stack, demands):
    env = {"STRICT_AUTH_KEY": KEY, **demands, **stack.libfabric_env}
    passed(over_strict("--auth-key", KEY, *TOPICS, env=env))
    assert rails_used(tmp_path) == {"strict:r0", "strict:r1"}


def test_a_strict_rail_works_beside_a_tcp_rail(over_strict, tmp_path):
    env = {"FI_PLAIT_POLICY": "round-robin"}
    passed(over_strict("matching", "order", env=env, rail_list="strict:r0+tcp:r1"))
    assert rails_used(tmp_path) == {"strict:r0", "tcp:r1"}


@pytest.mark.parametrize("demands", [{}, REGISTER], ids=["unregistered", "registered"])
def test_open_mpi_outlives_the_cut_of_a_strict_rail(make_bed, strict_folder, tmp_path, demands):
    bed = make_bed(rails([300, 300]))
    env = {"FI_PROVIDER_PATH": f"{BUILD}:{strict_folder}", **demands}
    flows = flow(), flow(source=1, to=0)
    stream = Stream(bed, *flows, stack=OMPI5, env=env, rails="strict:r0,r1", stats=tmp_path)
    stream.uses(bed["node-a"], "r0", "r1")
    bed.cut("r0")
    stream.goes_on()
    bed.restore("r0")
    stream.uses(bed["node-a"], "r0")
    stream.finish()
    assert sum(entry["failovers"] for entry in read_stats(tmp_path)) > 0


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])
@pytest.mark.parametrize(
    ("who", "refusing"),
    [("the_sender", [0]), ("the_receiver", [1]), ("both", [0, 1])],
    ids=["sender", "receiver", "both"],
)
def test_a_refused_registration_loses_nothing_and_fails_no_path(
    over_strict, tmp_path, who, refusing, stack
):
    case = f"hardship.large_transfers_arrive_when_{who}_cannot_register"
    results = over_strict("--seconds", 20, case, env=REGISTER | stack.libfabric_env)
    passed(results)
    refused = ["strict: refused a registration" in result.stderr for result in results]
    # The receiver registers first, and after a refusal asks the sender for no chunk.
    assert refused == [rank == max(refusing) for rank in range(2)]
    stats = read_stats(tmp_path)
    assert [endpoint["failovers"] for endpoint in stats] == [0, 0]
    assert not any(rail["reopens"] for endpoint in stats for rail in endpoint["rails"])


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])
def test_small_messages_go_on_while_a_rail_is_slow_to_reopen(make_bed, tmp_path, stack):
    bed = make_bed(rails([300] * 3))
    env = plait_env(rails="strict:r0,r1,r2", stats=tmp_path) | personality_env("strict")
    print(small_messages_during_a_slow_close(bed, env | stack.libfabric_env), "ms")
    assert any(rail["reopens"] for endpoint in read_stats(tmp_path) for rail in endpoint["rails"])


@pytest.mark.long
def test_a_message_larger_than_the_rails_limit_arrives_whole(over_strict):
    case = "forms.a_message_over_4_gib_arrives_whole"
    passed(over_strict("--seconds", 240, case, env={"FI_PLAIT_POLICY": "sticky"}))


@pytest.mark.parametrize("key", [[], ["--auth-key", "job-0815"]], ids=["none", "another"])
def test_the_rails_get_no_key_but_the_applications(over_strict, key):
    results = over_strict(*key, "probe", env={"STRICT_AUTH_KEY": KEY})
    assert "BROKEN RULE: a domain is opened with the job's auth_key" in results[0].stderr


@pytest.mark.parametrize(
    ("case", "demands", "rule"),
    [
        ("keep_them_all", {}, None),
        ("keep_them_all", REGISTER, "a buffer is registered"),
        ("use_tag_bit_48", {}, "a tag has 48 bits"),
        ("send_two_pieces", {}, "a message has one piece"),
        ("inject_too_much", {}, "a message is within inject_size"),
        ("change_a_buffer_in_flight", {}, "a send's buffer is left alone"),
        ("use_a_region_that_is_not_bound", {}, "a region is bound to the endpoint"),
    ],
)
def test_the_strict_provider_catches_a_broken_rule(make_bed, strict_folder, case, demands, rule):
    node = make_bed(rails(1)).nodes[0]
    env = {"FI_PROVIDER_PATH": str(strict_folder), **demands}
    # A rank may wait for the one that has aborted.
    words = ["--provider", "strict", "--seconds", 5, f"rules.{case}"]
    results = run_ranks([node, node], words, env)
    if rule is None:
        passed(results)
    else:
        assert any(f"BROKEN RULE: {rule}" in result.stderr for result in results)
