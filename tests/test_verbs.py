"""plait over real verbs: `verbs;ofi_rxm` on soft-RoCE, in an emulated machine.

All ranks are in the one guest. Without `shm` among the rails, they talk through the devices.
"""

import contextlib
import itertools
import tempfile
from pathlib import Path

import pytest

from bed import OMPI4, OMPI5, plait_env, read_stats
from clients import TOPICS, client, passed
from vm import Machine, shell_words

# soft-RoCE refuses the queues that ofi_rxm asks for by default.
SMALL_QUEUES = {"FI_UNIVERSE_SIZE": "8", "FI_OFI_RXM_MSG_RX_SIZE": "128"}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with contextlib.closing(Machine(tmp_path_factory.mktemp("guest"))) as machine:
        machine.add_interface("r0", "10.1.0.1/24", "rxe0")
        machine.add_interface("r1", "10.1.1.1/24", "rxe1")
        machine.add_interface("r2", "10.1.2.1/24", None)
        yield machine


def run_pair(machine, cases, stack=OMPI4, meanwhile="true", **settings):
    """Gives the ranks' joint result, and the rails that carried their bytes."""
    stats = Path(tempfile.mkdtemp(dir=machine.folder))
    env = plait_env(stats=stats, **settings) | SMALL_QUEUES | stack.libfabric_env
    command = [client(), "--meet", "/run", "--brief", "--seconds", 240, *cases, "--rank"]
    rank = shell_words(command, env)
    script = (
        f"rm -f /run/[01]; ({meanwhile}) & {rank} 1 & {rank} 0; first=$?; wait $! && exit $first"
    )
    result = machine.run(script, timeout=1200)
    passed([result])
    entries = (rail for endpoint in read_stats(stats) for rail in endpoint["rails"])
    return result, {rail["name"] for rail in entries if rail["bytes_sent"]} - {"shm"}


@pytest.mark.parametrize("topic", TOPICS)
def test_the_contract_holds_over_two_verbs_rails(machine, topic):
    _, used = run_pair(machine, [topic], rails="verbs:rxe0,rxe1")
    assert used and used <= {"verbs:rxe0", "verbs:rxe1"}


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])
def test_both_devices_carry_a_stream(machine, stack):
    before = {device: machine.rdma_packets(device) for device in ("rxe0", "rxe1")}
    _, used = run_pair(machine, ["forms", "rma"], stack, rails="verbs", policy="round-robin")
    assert used == {"verbs:rxe0", "verbs:rxe1"}
    assert all(machine.rdma_packets(device) > count + 1000 for device, count in before.items())


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])
def test_writes_and_reads_go_by_rdma(machine, stack):
    """Only a rail with RDMA can read a process that is stopped."""
    cases = [
        "rdma.large_messages_arrive_whole",
        "rdma.new_pages_take_a_buffers_address",
        "rdma.a_target_that_is_stopped_is_read_all_the_same",
        "rdma.a_region_is_refused_that_closed_while_its_reader_was_stopped",
    ]
    run_pair(machine, cases, stack, rails="verbs")


def test_closing_in_mid_flight_is_safe_under_libfabric_2(machine):
    run_pair(machine, ["objects"], OMPI5, rails="verbs")


def test_a_verbs_rail_works_beside_a_tcp_rail(machine):
    cases = ["forms", "rma", "atomics", "order"]
    _, used = run_pair(machine, cases, rails="verbs:rxe0+tcp:r2", policy="round-robin")
    assert used == {"verbs:rxe0", "tcp:r2"}


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])
def test_a_device_is_lost_under_traffic(tmp_path, stack):
    packets = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"
    cut = f"until [ $(cat {packets}) -gt 2000 ]; do sleep 0.1; done; ip address flush dev r0"
    with contextlib.closing(Machine(tmp_path)) as machine:
        machine.add_interface("r0", "10.1.0.1/24", "rxe0")
        machine.add_interface("r1", "10.1.1.1/24", "rxe1")
        cases = ["forms.a_long_conversation_arrives_whole"]
        run_pair(machine, cases, stack, meanwhile=cut, rails="verbs", policy="round-robin")
    stats = next(tmp_path.glob("*/plait-*.json")).parent
    assert sum(endpoint["failovers"] for endpoint in read_stats(stats)) > 0


def until_received(device, count):
    total = f"$(cat /sys/class/net/n{device}/statistics/rx_bytes)"
    return f"goal=$(({total} + {count})); until [ {total} -ge $goal ]; do sleep 0.5; done"


@pytest.fixture(scope="module")
def switched(tmp_path_factory):
    """Three ranks, each with a device of its own on each of two switches."""
    with contextlib.closing(Machine(tmp_path_factory.mktemp("guest"))) as machine:
        for rank, rail in itertools.product(range(3), range(2)):
            machine.add_switched_device(f"rxe{rank}{rail}", f"10.1.{rail}.{rank + 1}", f"s{rail}")
        yield machine


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("cleanup", ["0", "1"], ids=["by-default", "with-cleanup"])
def test_a_rail_that_was_cut_carries_traffic_again_and_a_third_rank_loses_nothing(
    switched, stack, size, cleanup
):
    stats = Path(tempfile.mkdtemp(dir=switched.folder))
    case = f"outage.{size}_messages_arrive_whole_and_in_order"
    script = ["rm -f /run/[012] /run/stop; ip link set prxe10 master s0"]
    for rank in range(3):
        env = plait_env(stats=stats, rails=f"verbs:rxe{rank}0,rxe{rank}1", policy="round-robin")
        env |= SMALL_QUEUES | stack.libfabric_env | {"PMI_RANK": str(rank)}
        env |= {"STOP_FILE": "/run/stop", "FI_AV_REMOVE_CLEANUP": cleanup}
        # Each large buffer is unmapped once it is complete.
        env |= {"MALLOC_MMAP_THRESHOLD_": "131072"}
        command = [client(), "--meet", "/run", "--ranks", 3, "--rank", rank, "--seconds", 240, case]
        script.append(f"{shell_words(command, env)} & rank{rank}=$!")
    # Far more than probes and a trial would bring in the time allowed.
    carries = until_received("rxe10", 3_000_000)
    events = [
        carries,
        "ip link set prxe10 nomaster",
        until_received("rxe20", 500_000),
        # A queue pair gives up after about 17 s.
        "sleep 20; ip link set prxe10 master s0",
        carries,
        "touch /run/stop",
    ]
    script += [f"({'; '.join(events)}) & events=$!", "wait $rank0 && wait $rank1 && wait $rank2"]
    script.append("status=$?; kill $events $rank0 $rank1 $rank2 2>/dev/null; exit $status")
    result = switched.run("\n".join(script), timeout=400)
    passed([result])

    ranks = sorted(read_stats(stats), key=lambda endpoint: endpoint["rank"])
    reopens = [sum(rail["reopens"] for rail in endpoint["rails"]) for endpoint in ranks]
    print(f"{result.seconds:.0f} s, reopenings {reopens}")
    # A rank that first hears of it by an endpoint's withdrawal counts no failover.
    assert any(endpoint["failovers"] > 0 for endpoint in ranks)
    if size == "small" and (cleanup == "1" or stack is OMPI5):
        assert reopens == [0, 0, 0]


def test_verbs_is_preferred_to_tcp_without_a_warning(machine):
    result, _ = run_pair(machine, ["tally"])
    assert "RDMA device" not in result.stderr
    newest = max(machine.folder.glob("*/plait-*.json"), key=lambda path: path.stat().st_mtime)
    names = [rail["name"] for rail in read_stats(newest.parent)[0]["rails"]]
    assert names == ["shm", "verbs:rxe0", "verbs:rxe1"]


def test_a_device_without_an_ip_address_is_named_in_a_warning(tmp_path):
    with contextlib.closing(Machine(tmp_path)) as machine:
        machine.add_interface("r0", None, "rxe0")
        machine.add_interface("r1", "10.1.1.1/24", None)
        result, _ = run_pair(machine, ["tally"])
    warnings = [line for line in result.stderr.splitlines() if line.startswith("plait: RDMA")]
    assert len(warnings) == 2, "one for each rank"
    assert all(word in warnings[0] for word in ("rxe0", "IP address", "tcp"))
