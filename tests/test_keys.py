"""The test provider's writes, reads and keys keep each real provider's rules, without plait."""

import errno
import re

import pytest

from bed import OMPI4, OMPI5, Unavailable, rails
from clients import passed, run_ranks
from strict import personality_env, provider_name, read_counters

WRITEDATA = {"FI_CXI_ENABLE_WRITEDATA": "1"}
DEVICE_RDMA = {"FI_EFA_USE_DEVICE_RDMA": "1"}


@pytest.fixture
def keys(make_bed, tmp_path):
    def run(personality, case, env=None, stack=OMPI5, **settings):
        variables = personality_env(personality, counters=tmp_path, **settings)
        words = ["--provider", provider_name(personality), "--seconds", 30, f"keys.{case}"]
        env = variables | stack.libfabric_env | (env or {})
        return run_ranks(make_bed(rails(1)).nodes, words, env)

    return run


@pytest.mark.parametrize("personality", ["cxi", "efa", "verbs"])
def test_writes_and_reads_need_no_call_by_their_target(keys, tmp_path, personality):
    passed(keys(personality, "writes_and_reads_need_no_call_by_their_target", WRITEDATA))
    names = "writes", "reads", "remote_writes", "remote_reads"
    counts = [[entry[name] for name in names] for entry in read_counters(tmp_path)]
    assert counts == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_cxi_has_no_writedata_unless_it_is_enabled(keys):
    passed(keys("cxi", "there_is_no_writedata"))


@pytest.mark.parametrize(
    ("personality", "case", "options", "write_code_send"),
    [
        ("verbs", "close_a_region", {}, (0, 0, 0)),
        ("verbs", "close_a_region", {"env": {"FI_MR_CACHE_MAX_COUNT": "0"}}, (errno.EIO, 10, 0)),
        ("verbs", "close_an_uncached_region", {}, (errno.EIO, 10, 0)),
        ("verbs", "close_an_uncached_region", {"stack": OMPI4}, (errno.EIO, 10, errno.ECANCELED)),
        ("cxi", "close_a_region", {}, (0, 0, 0)),
        ("cxi", "close_a_region", {"env": WRITEDATA}, (errno.EIO, 18, 0)),
        ("efa", "close_a_region", {"env": DEVICE_RDMA}, (errno.EINVAL, 7, 0)),
    ],
    ids=["verbs", "no-cache", "uncached", "uncached-1.17", "cxi", "cxi-writedata", "efa"],
)
def test_a_write_to_a_closed_region(keys, personality, case, options, write_code_send):
    found = re.search(r"write (\d+) (\d+), send (\d+)", passed(keys(personality, case, **options)))
    assert tuple(map(int, found.groups())) == write_code_send


def test_efa_without_device_rdma_tells_only_the_target_of_a_bad_key(keys):
    assert "ABORT in efa_base_ep_write_eq" in keys("efa", "close_a_region")[1].stderr


def test_a_cached_key_lasts_until_its_memory_is_unmapped(keys, tmp_path):
    passed(keys("verbs", "close_a_region"))
    if not read_counters(tmp_path)[0]["sees_unmapping"]:
        raise Unavailable("this kernel refuses userfaultfd")
    passed(keys("verbs", "a_cached_key_lasts_until_its_memory_is_unmapped"))
    assert sum(entry["stale_accesses"] for entry in read_counters(tmp_path)) > 0


def test_a_stalled_write_lands_late_in_a_cached_region(keys):
    passed(keys("verbs", "a_stalled_write_outlives_its_endpoint", stall_ms=1500))
