"""Rails that take device memory themselves: the test provider, with the stand-in for CUDA's driver.

Neither a NIC nor a GPU is involved: docs/testing.md tells what is modelled.
"""

import re

import pytest

from bed import OMPI4, OMPI5, plait_env, rails
from clients import passed, run_ranks
from cuda import driver_env, read_driver_counters
from strict import PERSONALITIES, personality_env, provider_name, read_counters
from test_rdma import matrix, rdma_env, total

LONG = pytest.mark.long
LARGE_MESSAGES = "device.large_messages_arrive_whole"


@pytest.fixture
def plain(make_bed, tmp_path):
    def run(personality, case, **settings):
        env = personality_env(personality, counters=tmp_path, **settings) | driver_env(OMPI5)
        words = ["--provider", provider_name(personality), "--seconds", 30, f"device_keys.{case}"]
        return run_ranks(make_bed(rails(1)).nodes, words, env | {"FI_EFA_USE_DEVICE_RDMA": "1"})

    return run


@pytest.fixture
def run(make_bed, tmp_path):
    def run(personality, stack, *cases, env=None, **settings):
        variables = plait_env() | rdma_env(personality, tmp_path, **settings)
        variables |= driver_env(stack, counters=tmp_path, devices=2) | (env or {})
        return passed(run_ranks(make_bed(rails(2)).nodes, ["--seconds", 30, *cases], variables))

    return run


def bytes_in(output):
    return int(re.search(r"(\d+) bytes", output)[1])


def copied(folder, direction):
    return sum(rank[f"bytes_to_{direction}"] for rank in read_driver_counters(folder))


@pytest.mark.parametrize("personality", PERSONALITIES)
def test_the_test_provider_reaches_device_memory(plain, tmp_path, personality):
    passed(plain(personality, "a_write_goes_from_device_to_device_without_a_copy"))
    assert total(tmp_path, "device_bytes_out") == total(tmp_path, "device_bytes_in") == 400 << 10


@pytest.mark.parametrize(
    ("case", "rule"),
    [
        ("send_without_a_descriptor", "device memory comes with its descriptor"),
        ("register_as_host_memory", "device memory is registered with FI_HMEM_CUDA"),
        ("register_without_the_capability", "no device memory is registered without FI_HMEM"),
    ],
)
def test_the_test_provider_catches_a_misuse_of_device_memory(plain, case, rule):
    assert any(f"BROKEN RULE: {rule}" in result.stderr for result in plain("verbs", case))


def test_the_test_provider_can_refuse_device_memory(plain):
    passed(plain("verbs", "the_registration_is_refused", refuse_device=1))


@matrix(("cxi", OMPI5), ("efa", OMPI5), ("verbs", OMPI4))
def test_large_messages_go_from_device_to_device_by_both_nics(run, tmp_path, personality, stack):
    moved = bytes_in(run(personality, stack, LARGE_MESSAGES))
    assert min(total(tmp_path, f"device_bytes_{way}") for way in ("out", "in")) > 0.9 * moved
    assert max(copied(tmp_path, "host"), copied(tmp_path, "device")) < 0.1 * moved
    assert len({entry["nic"] for entry in read_counters(tmp_path) if entry["device_bytes_in"]}) == 2
    assert total(tmp_path, "denied") == total(tmp_path, "stale_accesses") == 0


@pytest.mark.parametrize(
    "why",
    [
        {"refuse_device": 1},
        {"no_hmem": 1},
        {"env": {"FI_PLAIT_DEVICE_MEMORY": "staged"}},
        {"env": {"FI_HMEM_DISABLE_P2P": "1"}},
    ],
    ids=["refused", "not-offered", "staged", "no-p2p"],
)
@matrix(("verbs", OMPI5))
def test_large_messages_are_staged_where_the_nic_may_not_have_them(
    run, tmp_path, personality, stack, why
):
    moved = bytes_in(run(personality, stack, LARGE_MESSAGES, **why))
    assert min(copied(tmp_path, "host"), copied(tmp_path, "device")) >= moved
    assert total(tmp_path, "device_bytes_out") == total(tmp_path, "device_bytes_in") == 0
    assert (total(tmp_path, "refused_device_regions") > 0) == ("refuse_device" in why)


@matrix(("verbs", OMPI5))
def test_the_contract_holds_for_device_memory(run, tmp_path, personality, stack):
    run(personality, stack, "device", "device_rma")
    assert total(tmp_path, "device_bytes_in") > 0
    assert total(tmp_path, "stale_accesses") == 0
