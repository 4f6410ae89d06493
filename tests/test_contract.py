"""libfabric's contract for RDM endpoints, as the C client reads the man pages."""

import itertools
import random
import re
import time

import pytest

from bed import MPICH, OMPI4, OMPI5, plait_env, rails, read_stats
from clients import SUPPRESSIONS, TOPICS, passed, run_ranks

UNEQUAL = [4000, 2000, 500]
LIBFABRICS = {"libfabric1": OMPI4, "libfabric2": OMPI5}
# How two ranks reach each other: their nodes, and plait's settings.
PATHS = {
    "shm": ((0, 0), {}),
    "shm-two-copies": ((0, 0), {"single_copy": "off"}),
    "rails": ((0, 1), {}),
    "round-robin": ((0, 1), {"policy": "round-robin"}),
    "sticky": ((0, 1), {"policy": "sticky"}),
    "hashed": ((0, 1), {"policy": "hashed"}),
    "rxm": ((0, 1), {"rails": "tcp;ofi_rxm:r0,r1,r2"}),
}
QUICK = {
    ("shm", "libfabric1"),
    ("rails", "libfabric1"),
    ("round-robin", "libfabric2"),
}
BOTH_WAYS = [
    ("shm", "libfabric1"),
    ("rails", "libfabric2"),
    pytest.param("shm", "libfabric2", marks=pytest.mark.long),
    pytest.param("rails", "libfabric1", marks=pytest.mark.long),
]


@pytest.fixture
def run(make_bed, tmp_path):
    """Runs cases over a path, and checks from plait's statistics that they took it."""

    def run(path, *words, stack=OMPI4, speeds=UNEQUAL, env=None, **options):
        nodes = make_bed(rails(speeds)).nodes
        places, settings = PATHS[path]
        env = {
            **plait_env(**{"rails": nodes[0].rails, "stats": tmp_path, **settings}),
            **stack.libfabric_env,
            **(env or {}),
        }
        results = run_ranks([nodes[place] for place in places], words, env, **options)
        passed(results)
        entries = [rail for endpoint in read_stats(tmp_path) for rail in endpoint["rails"]]
        local = sum(rail["bytes_sent"] for rail in entries if rail["name"] == "shm")
        remote = sum(rail["bytes_sent"] for rail in entries) - local
        # A rank greets over the rails a neighbour that has closed, and uses shm towards itself.
        assert local > 100 * remote if path.startswith("shm") else remote > 0
        return results

    return run


@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize(
    ("path", "libfabric"),
    [
        pytest.param(*pair, marks=[] if pair in QUICK else [pytest.mark.long])
        for pair in itertools.product(PATHS, LIBFABRICS)
    ],
)
def test_the_contract_holds(run, path, libfabric, topic, request):
    if (path, libfabric, topic) == ("rxm", "libfabric2", "objects"):
        request.applymarker(pytest.mark.xfail(reason="ofi_rxm leaks when closed in mid-transfer"))
    run(path, topic, stack=LIBFABRICS[libfabric])


def test_large_messages_go_through_the_ring_without_single_copy(run):
    run("shm-two-copies", "forms", "rma", stack=OMPI5)


@pytest.mark.parametrize(("path", "libfabric"), [("shm", "libfabric1"), ("rails", "libfabric2")])
def test_a_process_may_stop_die_fork_and_exit(run, path, libfabric):
    results = run(path, "process", stack=LIBFABRICS[libfabric])
    assert path != "shm" or "too many open files" in results[1].stderr


@pytest.mark.parametrize(("path", "libfabric"), BOTH_WAYS)
@pytest.mark.parametrize(
    "case",
    [
        "a_failed_peer_is_met_again_once_removed_and_inserted",
        "a_failed_peer_may_be_inserted_again_before_it_wakes",
        "a_removed_client_goes_on_sending_and_loses_nothing",
    ],
)
def test_peers_meet_again(run, case, path, libfabric):
    run(path, "--seconds", 30, f"meeting.{case}", stack=LIBFABRICS[libfabric])


def test_the_rings_of_a_removed_peer_are_unmapped_at_both_ends(run):
    run("shm", "meeting.the_rings_of_a_removed_peer_are_unmapped_at_both_ends")


@pytest.mark.parametrize("libfabric", LIBFABRICS)
def test_an_exit_does_not_hang_while_another_thread_enables(make_bed, libfabric):
    node = make_bed(rails(1)).nodes[0]
    env = plait_env(rails="shm") | LIBFABRICS[libfabric].libfabric_env
    case = "threads.an_exit_does_not_hang_while_another_thread_enables"
    print(passed(run_ranks([node, node], [case], env | {"IPATH_NO_BACKTRACE": "1"})))


@pytest.mark.parametrize("path", ["shm", "rails"])
def test_a_message_over_4_gib_arrives_whole(run, path):
    run(path, "--seconds", 240, "forms.a_message_over_4_gib_arrives_whole", speeds=2)


def test_a_cancel_that_races_a_match_100000_times_gives_one_or_the_other(run):
    case = "cancel.a_cancel_that_races_a_match_gives_one_or_the_other"
    output = run("shm", "--seconds", 240, case)[0].stdout
    print(output)
    assert "100000 races" in output


@pytest.mark.parametrize(
    ("path", "topics"),
    [
        ("shm", ["probe", "rma"]),
        ("rails", ["objects", "regions.a_wrong_key_is_denied"]),
        *(
            pytest.param(path, [topic for topic in TOPICS if topic != "waiting"], marks=mark)
            for path in ("shm", "rails")
            for mark in [pytest.mark.long]
        ),
    ],
)
def test_a_client_is_clean_under_valgrind(run, path, topics):
    valgrind = [
        *("valgrind", "--quiet", "--fair-sched=yes", "--error-exitcode=9", "--keep-debuginfo=yes"),
        *("--leak-check=full", "--errors-for-leak-kinds=definite,indirect"),
        f"--suppressions={SUPPRESSIONS}",
    ]
    words = ["--brief", "--seconds", 240, *topics]
    # The net provider of libfabric 1.17 has too many leaks of its own.
    run(path, *words, stack=OMPI5, speeds=2, under=valgrind, timeout=1200)


@pytest.mark.parametrize("stack", [OMPI4, OMPI5, MPICH], ids=str)
def test_getinfo_honours_hints_and_logs_the_one_that_failed(make_bed, stack):
    node = make_bed(rails(1)).nodes[0]
    env = plait_env(rails=node.rails) | stack.libfabric_env | {"FI_LOG_LEVEL": "info"}
    results = run_ranks([node, node], ["hints"], env | {"FI_LOG_PROV": "plait"})
    passed(results)
    for hint in ("inject_size", "iov_limit", "cq_data_size", "FI_HMEM", "no-such-domain"):
        assert re.search(f"plait.*{hint}", results[0].stderr)


@pytest.mark.parametrize("libfabric", LIBFABRICS)
def test_a_job_that_never_asks_for_plait_sees_no_change(make_bed, libfabric):
    node = make_bed(rails(2)).nodes[0]
    without = LIBFABRICS[libfabric].libfabric_env
    installed = without | {"FI_PROVIDER_PATH": plait_env()["FI_PROVIDER_PATH"]}
    for query in ([], ["-t", "FI_EP_RDM", "-c", "FI_TAGGED"]):
        before, after = (node.run(["fi_info", *query], env).check() for env in (without, installed))
        assert (after.stdout, after.stderr) == (before.stdout, before.stderr)
    assert "plait" in node.run(["fi_info", "-p", "plait"], installed).check().stdout


@pytest.mark.parametrize("libfabric", LIBFABRICS)
def test_bad_packets_are_refused_with_a_log_line(run, libfabric):
    env = {"FI_PROVIDER": "plait,net,tcp", "FI_LOG_LEVEL": "warn", "FI_LOG_PROV": "plait"}
    env["FI_PLAIT_RAILS"] = "tcp:r0,r1"
    results = run("rails", "garbage", stack=LIBFABRICS[libfabric], speeds=2, env=env)
    assert re.search("dropped a packet on tcp:r0", results[0].stderr)


@pytest.mark.parametrize(
    ("libfabric", "length", "total"),
    [
        ("libfabric1", "slow", 40_000),
        pytest.param("libfabric1", "long", 400_000, marks=pytest.mark.long),
        pytest.param("libfabric2", "long", 400_000, marks=pytest.mark.long),
    ],
)
def test_fetch_and_add_is_exact_while_rails_are_cut_and_restored(
    make_bed, tmp_path, libfabric, length, total
):
    bed = make_bed(rails(4))
    a, b = bed.nodes
    choice = random.Random(1)
    cuts = []

    def break_rails(ranks):
        ranks[0].until(lambda: sum(t.sent for t in b.traffic().values()) > 100_000, "traffic")
        while ranks[0].running:
            busiest = b.traffic()
            time.sleep(0.2)
            sent = {name: traffic.sent for name, traffic in b.traffic(busiest).items()}
            victims = sorted(sent, key=sent.get, reverse=True)[: choice.randint(1, 2)]
            bed.cut(*victims, how=choice.choice(["drop", "down"]))
            time.sleep(0.3)
            bed.restore(*victims)
            cuts.append(victims)

    env = plait_env(rails=a.rails, stats=tmp_path) | LIBFABRICS[libfabric].libfabric_env
    words = ["--seconds", 240, f"tally.no_value_is_fetched_twice_in_a_{length}_run"]
    output = passed(run_ranks([a, a, b, b], words, env, meanwhile=break_rails))
    assert f"the counter is {total}" in output
    replays = sum(endpoint["replays"] for endpoint in read_stats(tmp_path))
    print(f"{len(cuts)} cuts, {replays} replays")
    assert replays > 0
