"""Open MPI 5 with buffers in device memory, over a stand-in for CUDA's driver. No GPU is involved.

Open MPI would stage such buffers by itself, but from memory that is not pinned, which the
stand-in counts.
"""

import re

import pytest

from bed import MPI_SOURCES, OMPI5, mpirun, over_plait, rails, read_stats
from bed.launch import plait_run
from bed.programs import MIB, Gate
from cuda import OPEN_MPI_ENV, driver_env, link_flags, read_driver_counters
from strict import personality_env, read_counters

LONG = pytest.mark.long
PINNED_LIMIT = 64 * MIB
# The ranks on each node, and the driver's settings.
PATHS = {
    "rails": ((1, 1), {}),
    "ipc": ((2, 0), {}),
    "ipc-two-devices": ((2, 0), {"devices": 2}),
    "ipc-refused": ((2, 0), {"no_ipc": 1}),
}
WINDOWS_ENV = {"OMPI_MCA_btl": "self,ofi"}


def program():
    return OMPI5.compile(MPI_SOURCES / "device.c", flags=link_flags())


def start(bed, folder, path, *works, env=None, **settings):
    ranks, driver = PATHS[path]
    variables = OPEN_MPI_ENV | driver_env(counters=folder, **driver) | (env or {})
    transport = over_plait(stats=folder, **settings)
    return mpirun(bed, OMPI5, [program(), *works], transport, ranks=ranks, env=variables)


def device_bytes(result):
    """What each rank's messages had in device memory."""
    found = dict(re.findall(r"rank (\d): all done, with messages of (\d+) ", result.check().stdout))
    return [int(found[rank]) for rank in "01"]


def check_that_plait_copied(folder, endpoints=1):
    """Open MPI's own copies show by their pageable end. It makes them for small puts and gets."""
    ranks = read_driver_counters(folder)
    assert len(ranks) == 2
    for rank in ranks:
        from_a_peer_to_the_host = rank["ipc_bytes"] - rank["bytes_device_to_device"]
        small_accesses = 32 << 10 if endpoints > 1 else 0
        assert rank["unpinned_bytes"] <= from_a_peer_to_the_host + small_accesses, rank
        assert rank["peak_pinned_bytes"] <= endpoints * PINNED_LIMIT, rank
    return ranks


@pytest.mark.parametrize(
    ("path", "largest"),
    [
        *((path, 16 * MIB) for path in ("rails", "ipc-two-devices", "ipc-refused")),
        *(pytest.param(path, 256 * MIB, marks=LONG) for path in PATHS),
    ],
)
def test_messages_go_between_host_and_device_in_order(make_bed, tmp_path, path, largest):
    works = [f"sizes largest={largest}", "matched", "order", "fresh"]
    job = start(make_bed(rails(2)), tmp_path, path, *works)
    sent, received = device_bytes(job.wait())
    sender, receiver = check_that_plait_copied(tmp_path)
    by_ipc = sender["ipc_bytes"] + receiver["ipc_bytes"]
    assert sender["bytes_to_host"] + by_ipc >= sent
    assert receiver["bytes_to_device"] + by_ipc >= received
    if path in ("ipc", "ipc-two-devices"):
        # Half of the bytes go from device to device.
        assert sender["bytes_device_to_device"] + receiver["bytes_device_to_device"] > 0.45 * sent
    else:
        assert by_ipc == 0


def test_with_device_memory_off_open_mpi_stages_by_itself(make_bed, tmp_path):
    job = start(make_bed(rails(2)), tmp_path, "rails", "sizes", device_memory="off")
    expected = device_bytes(job.wait())
    assert [rank["unpinned_bytes"] for rank in read_driver_counters(tmp_path)] == expected


@pytest.mark.parametrize(
    ("path", "largest"),
    [
        ("rails", 5 * MIB),
        ("ipc", 5 * MIB),
        *(pytest.param(path, 256 * MIB, marks=LONG) for path in PATHS),
    ],
)
def test_a_window_in_device_memory_takes_puts_gets_and_accumulates(
    make_bed, tmp_path, path, largest
):
    job = start(make_bed(rails(2)), tmp_path, path, f"window largest={largest}", env=WINDOWS_ENV)
    job.wait().check()
    for rank in check_that_plait_copied(tmp_path, endpoints=2):
        assert rank["bytes_to_device"] + rank["ipc_bytes"] > largest // 2
        assert (rank["ipc_bytes"] > 0) == (path in ("ipc", "ipc-two-devices"))


def test_plait_run_takes_a_plain_line_to_device_memory(make_bed, tmp_path):
    variables = OPEN_MPI_ENV | {"STANDIN_COUNTERS": tmp_path}
    given = ["env", *(f"{name}={value}" for name, value in variables.items())]
    job = plait_run(make_bed(rails(2)), OMPI5, "-n", 2, *given, program(), "matched", "window")
    sent, _ = device_bytes(job.wait())
    assert check_that_plait_copied(tmp_path, endpoints=2)[0]["bytes_to_host"] >= sent


def stream_through_a_cut(bed, folder, how, **options):
    """Gives the bytes that the sender had in device memory."""
    stop = Gate(bed)
    job = start(bed, folder, "rails", f"stream until={stop}", **options)

    def goes_on(bursts):
        goal = job.stdout.count(" bursts") + bursts
        job.until(lambda: job.stdout.count(" bursts") >= goal, "more bursts")

    def uses(rail):
        before = bed.nodes[0].traffic()
        job.until(lambda: bed.nodes[0].traffic(before)[rail].sent > 2 * MIB, f"traffic on {rail}")

    uses("r0")
    uses("r1")
    bed.cut("r0", how=how)
    goes_on(4)
    bed.restore("r0")
    uses("r0")
    bed.cut("r1", how=how)
    goes_on(4)
    bed.restore("r1")
    stop.open()
    sent, _ = device_bytes(job.wait())
    assert sum(entry["failovers"] + entry["replays"] for entry in read_stats(folder)) > 0
    return sent


@pytest.mark.parametrize("how", ["drop", pytest.param("down", marks=LONG)])
def test_staged_messages_survive_cuts(make_bed, tmp_path, how):
    sent = stream_through_a_cut(make_bed(rails([1000, 1000])), tmp_path, how)
    assert check_that_plait_copied(tmp_path)[0]["bytes_to_host"] >= sent


@LONG
@pytest.mark.parametrize("how", ["drop", "down"])
def test_messages_that_the_nic_takes_from_the_device_survive_cuts(make_bed, tmp_path, how):
    """The wire comes back before the NIC gives up, so that its writes arrive late."""
    env = personality_env("verbs", counters=tmp_path, gbit=200, retry_ms=20_000)
    sent = stream_through_a_cut(make_bed(rails([1000, 1000])), tmp_path, how, env=env, rails=None)
    check_that_plait_copied(tmp_path)
    assert sum(entry["device_bytes_out"] for entry in read_counters(tmp_path)) > 0.5 * sent
