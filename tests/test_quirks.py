"""Each rule of the test provider's personalities fires for a plain client, without plait."""

import errno
import re

import pytest

from bed import OMPI4, OMPI5, rails
from clients import passed, run_ranks
from strict import nic_name, personality_env, provider_name, read_counters, slingshot_env

KEY = "job-4711"
KIB = 1024


@pytest.fixture
def quirk(make_bed, tmp_path):
    """Runs a case of quirks.c over the personality, and cuts the wire when the case asks."""

    def run(personality, case, *words, env=None, stack=OMPI5, cuts=False, **settings):
        bed = make_bed(rails(2))

        def cut_and_restore(ranks):
            for verb, act in [("cut", bed.cut), ("restore", bed.restore)] if cuts else []:
                ranks[0].expect(f"please {verb}")
                act("r0")
                ranks[0].write("done\n")

        variables = personality_env(personality, counters=tmp_path, retry_ms=2000, **settings)
        variables |= stack.libfabric_env | (env or {})
        words = ["--provider", provider_name(personality), "--seconds", 30, *words]
        return run_ranks(
            bed.nodes, [*words, f"quirks.{case}"], variables, meanwhile=cut_and_restore
        )

    return run


def domains(results):
    """Each NIC that was listed, with the size of its key and the verdict of fi_domain."""
    lines = re.findall(r"^nic \S+ (\S+) (\d+) (-?\d+)$", passed(results), re.MULTILINE)
    return {name: (int(size), int(verdict)) for name, size, verdict in lines}


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric1", "libfabric2"])
@pytest.mark.parametrize("personality", ["cxi", "efa", "verbs"])
def test_32_nics_show_under_the_real_name(quirk, personality, stack):
    results = quirk(personality, "open_every_domain", stack=stack, nics=32)
    assert domains(results) == {nic_name(personality, nic): (0, 0) for nic in range(32)}
    assert f"nic {provider_name(personality)} " in results[0].stdout


@pytest.mark.parametrize(
    ("env", "verdicts"),
    [
        ({}, [-errno.ENOSYS] * 2),
        ({"SLINGSHOT_VNIS": "4711"}, [-errno.ENOSYS] * 2),
        (slingshot_env(nics=1), [0, -errno.ENOSYS]),
        ({"STRICT_DEFAULT_SERVICE": "1"}, [0, 0]),
    ],
    ids=["nothing", "only-the-vni", "one-nic", "default-service"],
)
def test_cxi_lists_nics_that_do_not_open_without_a_vni(quirk, env, verdicts):
    results = quirk("cxi", "open_every_domain", env=env, vni=False)
    assert domains(results) == {"cxi0": (0, verdicts[0]), "cxi1": (0, verdicts[1])}


def test_cxi_leaves_out_the_nics_that_refuse_a_key(quirk):
    results = quirk("cxi", "open_every_domain", "--auth-key", KEY, vni=False, key_nics="cxi1")
    assert domains(results) == {"cxi1": (8, 0)}


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("cxi_pids_are_chosen_and_used_again", {}),
        ("cxi_completes_a_large_send_only_once_it_is_matched", {}),
        ("cxi_has_256_untagged_rendezvous", {}),
        ("cxi_waits_3_s_to_close_with_a_send_outstanding", {}),
        ("cxi_tells_a_cut_from_a_missing_endpoint", {"cuts": True}),
        ("cxi_never_completes_a_send_to_a_closing_endpoint", {"teardown_ms": 1500, "close_ms": 1}),
        ("efa_addresses_have_32_bytes_and_are_never_repeated", {}),
        ("efa_has_a_descriptor_only_without_its_shm", {}),
        ("efa_delivers_nothing_after_a_failed_send_until_both_ends_forget", {"cuts": True}),
        ("efa_tells_its_event_queue_of_a_repeated_id", {}),
        ("verbs_hides_that_a_peer_has_gone", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_quirk(quirk, case, options):
    passed(quirk(case.partition("_")[0], case, **options))


@pytest.mark.parametrize(
    ("stack", "env"),
    [(OMPI4, {}), (OMPI4, {"FI_AV_REMOVE_CLEANUP": "1"}), (OMPI5, {})],
    ids=["libfabric1", "libfabric1-cleanup", "libfabric2"],
)
def test_verbs_after_a_cut(quirk, stack, env):
    case = "verbs_before_1_19_stays_in_error_until_it_is_reset"
    passed(quirk("verbs", case, stack=stack, env=env, cuts=True))


@pytest.mark.parametrize(
    ("personality", "case", "options", "last_words"),
    [
        (
            "cxi",
            "cxi_send_to_a_closing_endpoint_and_poll_late",
            {"teardown_ms": 1500},
            "ABORT in cxip_fc_notify_cb",
        ),
        (
            "cxi",
            "cxi_close_during_flow_control",
            {"env": {"FI_CXI_OFLOW_BUF_SIZE": "4096"}},
            "ABORT in rxc_msg_disable",
        ),
        ("efa", "efa_repeat_an_id_without_an_event_queue", {}, "ABORT in efa_base_ep_write_eq"),
        ("efa", "exchange_a_message", {"efa_stray_errors": 1}, "ABORT in efa_base_ep_write_eq"),
        ("efa", "efa_overfill_the_event_queue", {}, "BROKEN RULE: an event queue is read"),
        (
            "efa",
            "exchange_a_message",
            {"efa_device": "0xefa2", "efa_no_rdma_read": 1},
            "ABORT in efa_rdm_get_use_device_rdma",
        ),
    ],
    ids=["cxi-closing", "cxi-flow", "efa-repeat", "efa-stray", "efa-full", "efa-api"],
)
def test_an_abort(quirk, personality, case, options, last_words):
    results = quirk(personality, case, **options)
    assert any(last_words in result.stderr for result in results), "\n".join(map(str, results))


@pytest.mark.parametrize(("device", "has_rdma"), [("0xefa1", False), ("0xefa2", True)])
def test_under_api_1_17_an_older_efa_has_no_rdma(quirk, tmp_path, device, has_rdma):
    passed(quirk("efa", "exchange_a_message", efa_device=device))
    assert [entry["device_rdma"] for entry in read_counters(tmp_path)] == [has_rdma] * 2


@pytest.mark.parametrize(
    ("personality", "how", "registrations_hits_misses"),
    [
        ("efa", "offer_to_register", (4, 0, 0)),
        ("efa", "leave_them_to_the_provider", (3, 1, 3)),
        ("verbs", "offer_to_register", (3, 1, 3)),
        ("cxi", "leave_them_to_the_provider", (3, 1, 3)),
    ],
)
def test_a_cache_hits_only_within_one_entry(
    quirk, tmp_path, personality, how, registrations_hits_misses
):
    passed(quirk(personality, f"use_four_ranges_and_{how}"))
    counts = read_counters(tmp_path)[0]
    seen = counts["registrations"], counts["cache_hits"], counts["cache_misses"]
    assert seen == registrations_hits_misses


@pytest.mark.parametrize(
    ("env", "buffers"),
    [
        ({}, 128),
        ({"FI_OFI_RXM_USE_SRX": "1"}, 4096),
        ({"FI_OFI_RXM_USE_SRX": "1", "FI_OFI_RXM_MSG_RX_SIZE": "256"}, 256),
    ],
    ids=["own", "shared", "capped"],
)
def test_verbs_counts_what_it_pins_and_what_is_not_eager(quirk, tmp_path, env, buffers):
    passed(quirk("verbs", "send_16_kib_and_a_byte_more", env=env))
    sender = read_counters(tmp_path)[0]
    assert (sender["sends"], sender["sends_over_eager_limit"]) == (2, 1)
    assert sender["pinned_bytes"] == buffers * 17 * KIB
