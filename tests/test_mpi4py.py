"""mpi4py's own tests pass over plait wherever they pass over libfabric's plain TCP."""

import pytest

from bed import MPICH, OMPI4, OMPI5, STACKS, over_libfabric, over_plait, rails, read_stats
from mpi4py_suite import Suite, fetch_tests

MESSAGES = {
    "point-to-point": ["test_p2p_*", "test_msgzero.*", "test_util_pkl5.*"],
    "requests": ["test_request.*", "test_grequest.*", "test_threads.*", "test_comm*"],
    "collectives": ["test_cco_*"],
}
QUICK_MESSAGES = [
    "test_p2p_obj.*World.*",
    "test_p2p_obj_matched.*World.*",
    "test_p2p_buf.*World.test*Probe*",
    "test_request.*",
    "test_threads.*",
    "test_cco_obj.*World.*",
]
# These fail over any provider under Open MPI 4.1, and it takes two more jobs to show that of each.
FAILING_ANYWAY = ["^*Cancel", "^*.testManyISendAndRecv"]
# And these hang, as it never ends a synchronous send that MPI_Mrecv takes.
HANGING_ANYWAY = [
    f"^test_util_pkl5.*.test{name}"
    for name in ("*SSend*", "*Probe", "TestAll", "WaitAll", "BigMPI")
]
WINDOWS = ["test_rma*", "test_win.*"]
QUICK_WINDOWS = [
    f"test_rma.*World.test{name}"
    for name in ("PutGet", "FetchAndOp", "CompareAndSwap", "Fence", "StartCompletePostWait")
]
LAYOUTS = {"one-node": (2, 0), "two-nodes": (1, 1)}


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    return tmp_path_factory.mktemp("mpi4py")


def adding(transport, variables):
    return lambda stack, node: {**transport(stack, node), **variables}


@pytest.fixture
def compare(make_bed, sources, tmp_path, request):
    """Runs tests over plait, and those that fail over `plain`. Gives plait's statistics."""

    def compare(stack, layout, patterns, plain, variables=None, **options):
        bed = make_bed(rails(2))
        is_quick = request.node.get_closest_marker("long") is None
        tests = fetch_tests(stack, sources)
        suite = Suite(bed, stack, tests, LAYOUTS[layout], numpy=not is_quick, **options)
        outcomes = suite.run(patterns, adding(over_plait(stats=tmp_path), variables or {}))
        for name, result in outcomes.failed.items():
            assert name in suite.run([name], plain).failed, (
                f"{name} fails only over plait: {result}"
            )
        print(
            f"{len(outcomes.passed)} passed, {len(outcomes.skipped)} skipped by mpi4py;"
            f" failed over both: {list(outcomes.failed)}"
        )
        assert len(outcomes.passed) > len(outcomes.failed)
        stats = read_stats(tmp_path)
        used = {rail["name"] for entry in stats for rail in entry["rails"] if rail["bytes_sent"]}
        assert used == {"shm"} if layout == "one-node" else used - {"shm"}
        return stats

    return compare


def total(stats, counter):
    return sum(endpoint[counter] for endpoint in stats)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_some_message_tests_pass(compare, stack, layout):
    patterns = QUICK_MESSAGES + (FAILING_ANYWAY if stack == OMPI4 else [])
    stats = compare(stack, layout, patterns, over_libfabric())
    assert total(stats, "sends") > 1000 and total(stats, "receives") > 1000


@pytest.mark.long
@pytest.mark.parametrize("group", MESSAGES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_all_message_tests_pass(compare, stack, layout, group):
    patterns = MESSAGES[group] + (HANGING_ANYWAY if stack == OMPI4 else [])
    stats = compare(stack, layout, patterns, over_libfabric())
    assert total(stats, "sends") > 0 and total(stats, "receives") > 0


@pytest.fixture(
    params=[
        pytest.param(("two-nodes", QUICK_WINDOWS), id="some"),
        pytest.param(("two-nodes", WINDOWS), id="all-two-nodes", marks=pytest.mark.long),
        pytest.param(("one-node", WINDOWS), id="all-one-node", marks=pytest.mark.long),
    ]
)
def windows(request):
    return request.param


def one_sided_calls(stats):
    counts = {counter: total(stats, counter) for counter in ("reads", "writes", "atomics")}
    print(counts)
    return {counter for counter, count in counts.items() if count > 100}


def test_window_tests_pass_under_mpich(compare, windows):
    # Without the hints, MPICH accumulates by messages over any provider.
    hints = {"disable_shm_accumulate": "true", "accumulate_ops": "same_op"}
    stats = compare(MPICH, *windows, over_libfabric("tcp;ofi_rxm"), window_hints=hints)
    assert one_sided_calls(stats) == {"reads", "writes", "atomics"}


@pytest.mark.long
@pytest.mark.parametrize("layout", LAYOUTS)
def test_window_tests_pass_under_mpich_without_hints(compare, layout):
    stats = compare(MPICH, layout, WINDOWS, over_libfabric("tcp;ofi_rxm"))
    assert one_sided_calls(stats) >= {"reads", "writes"}


def test_window_tests_pass_under_osc_rdma_and_btl_ofi(compare, windows):
    over_ofi = {"OMPI_MCA_osc": "rdma", "OMPI_MCA_btl": "self,ofi"}
    # btl ofi refuses ofi_rxm, so Open MPI's own TCP is the measure.
    over_tcp = over_ofi | {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "r0"}
    stats = compare(OMPI5, *windows, adding(over_libfabric(), over_tcp), over_ofi)
    assert one_sided_calls(stats) == {"reads", "writes", "atomics"}


@pytest.mark.long
@pytest.mark.parametrize("layout", LAYOUTS)
def test_window_tests_pass_as_messages_under_open_mpi_4(compare, layout):
    pt2pt = {"OMPI_MCA_osc": "pt2pt"}
    plain = adding(over_libfabric("tcp;ofi_rxm"), pt2pt)
    # osc pt2pt refuses MPI_THREAD_MULTIPLE.
    stats = compare(OMPI4, layout, WINDOWS, plain, pt2pt, thread_level="serialized")
    assert total(stats, "sends") > 1000
