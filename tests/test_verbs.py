"""plait over real verbs: `verbs;ofi_rxm` on soft-RoCE, in an emulated machine.

Both ranks are in the one guest. Without `shm` among the rails, they talk through the devices.
"""

import contextlib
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
