"""libfabric's contract under FI_HMEM, with a stand-in for CUDA's driver. No GPU is involved."""

import re

import pytest

from bed import OMPI4, OMPI5, plait_env, rails
from clients import passed, run_ranks
from cuda import driver_env, read_driver_counters

LONG = pytest.mark.long
TOPICS = ("device", "device_rma", "device_faults", "device_setup", "device_sharing")
LARGE_MESSAGES = "device.large_messages_arrive_whole"
# How two ranks reach each other: their nodes, plait's settings and the driver's.
PATHS = {
    "ipc": ((0, 0), {}, {}),
    "ipc-refused": ((0, 0), {}, {"no_ipc": 1}),
    "shm-staged": ((0, 0), {"device_memory": "staged"}, {}),
    "shm-two-copies": ((0, 0), {"single_copy": "off"}, {}),
    "rails": ((0, 1), {}, {}),
    "round-robin": ((0, 1), {"policy": "round-robin"}, {}),
    "rxm": ((0, 1), {"rails": "tcp;ofi_rxm:r0,r1"}, {}),
    "slow-copies": ((0, 1), {}, {"mbit": 4000, "latency_us": 300}),
}
QUICK = {("ipc", OMPI4), ("ipc-refused", OMPI5), ("rails", OMPI5)}


@pytest.fixture
def run(make_bed, tmp_path):
    def run(path, *words, stack=OMPI5, env=None, **driver):
        nodes = make_bed(rails(2)).nodes
        places, settings, knobs = PATHS[path]
        variables = plait_env(**{"rails": nodes[0].rails, **settings})
        variables |= driver_env(stack, **{"devices": 2, "counters": tmp_path, **knobs, **driver})
        words = ["--seconds", 30, *words]
        return passed(run_ranks([nodes[at] for at in places], words, variables | (env or {})))

    return run


def test_the_stand_in_is_strict(run):
    run("ipc", "standin", mbit=400)


@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize(
    ("path", "stack"),
    [
        pytest.param(path, stack, marks=[] if (path, stack) in QUICK else [LONG])
        for path in PATHS
        for stack in (OMPI4, OMPI5)
    ],
    ids=str,
)
def test_the_contract_holds_for_device_memory(run, path, stack, topic):
    run(path, topic, stack=stack)


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)
def test_the_driver_is_loaded_only_for_hints_that_ask(run, stack):
    run("rails", "device_setup.the_driver_is_loaded_only_for_hints_that_ask", stack=stack)


@pytest.mark.parametrize(
    "case",
    [
        "on_a_node_with_a_gpu_the_application_starts_the_driver",
        "messages_flow_while_an_idle_mapping_waits_for_a_kernel",
    ],
)
def test_the_driver_stays_the_applications(run, case):
    run("ipc", f"device_sharing.{case}")


@pytest.mark.parametrize(
    "why",
    [{"broken": 1}, {"devices": 0}, {"env": {"FI_PLAIT_DEVICE_MEMORY": "off"}}],
    ids=["driver-fails", "no-device", "off"],
)
def test_device_memory_is_not_offered(run, why):
    run("rails", "device_setup.device_memory_is_not_offered", **why)


def test_a_file_that_is_no_driver_offers_no_device_memory(run, tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(next(OMPI5.prefix.glob("lib/libz.so.1")))
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    run("rails", "device_setup.device_memory_is_not_offered", env=env)


def moved_and_counted(output, folder):
    """The bytes of the large messages, and each counter's sum over both ranks."""
    first, second = read_driver_counters(folder)
    sums = {name: first[name] + second[name] for name in first}
    return int(re.search(r"(\d+) bytes", output)[1]), sums


def test_within_a_node_each_byte_is_copied_once_from_device_to_device(run, tmp_path):
    """Each message comes from a new allocation at the address of the last."""
    moved, counted = moved_and_counted(run("ipc", LARGE_MESSAGES), tmp_path)
    assert counted["ipc_bytes"] == counted["bytes_device_to_device"] > 0.95 * moved
    assert counted["bytes_to_host"] + counted["ipc_bytes"] == moved
    assert counted["ipc_closes"] == counted["ipc_opens"]


@pytest.mark.parametrize("path", ["ipc-refused", "shm-staged", "rails"])
def test_otherwise_each_byte_is_staged_through_pinned_memory(run, tmp_path, path):
    moved, counted = moved_and_counted(run(path, LARGE_MESSAGES), tmp_path)
    assert min(counted["bytes_to_host"], counted["bytes_to_device"]) >= moved
    assert counted["ipc_opens"] == counted["unpinned_bytes"] == 0
    assert (counted["ipc_refusals"] > 0) == (path == "ipc-refused")


@pytest.mark.parametrize("path", ["rails", pytest.param("ipc-refused", marks=LONG)])
def test_pinned_memory_is_bounded(run, path):
    run(path, "device.far_more_is_in_flight_than_may_be_pinned")


@pytest.mark.parametrize("path", ["ipc", "ipc-refused", "rails"])
def test_a_receiver_may_close_under_copies(run, path):
    run(path, "device_faults.a_receiver_that_closes_under_copies_has_its_buffer_back", mbit=1000)


@pytest.mark.parametrize("path", ["ipc-refused", "rails"])
def test_nothing_hangs_when_no_memory_can_be_pinned(run, path):
    run(path, "device_faults.without_pinned_memory_a_message_arrives_or_fails", max_pinned_bytes=0)
