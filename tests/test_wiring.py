"""Clusters as they are really cabled and configured: plait uses what works and names the rest."""

import re
from dataclasses import replace

import pytest

from bed import Nic, rails, read_stats
from bed.programs import MIB, Stream, flow, misplaced, notices, start

# Setting up a connection takes milliseconds; waiting for a lost SYN takes a second.
UNDELAYED_SECONDS = 0.9
ONE_SUBNET = {
    host: [Nic(f"r{rail}", "one", f"10.1.0.{base + rail}/24") for rail in range(2)]
    for host, base in [("node-a", 10), ("node-b", 20)]
}


def stream_over(bed, *nics, **settings):
    """Streams both ways until each of `nics` has carried its part of what node-a sends."""
    stream = Stream(bed, flow(), flow(source=1, to=0), policy="round-robin", **settings)
    stream.uses(bed["node-a"], *nics)
    return stream


def first_message_seconds(result):
    return float(re.search(r"rank 1: 1 messages from 0 after ([\d.]+) s", result.stdout)[1])


@pytest.mark.parametrize("chosen", [{}, {"rails": None}], ids=["named", "discovered"])
def test_a_bridge_with_the_same_address_on_both_nodes_is_not_taken_for_a_rail(make_bed, chosen):
    wiring = rails(2)
    for host, nics in wiring.items():
        nics.insert(0, Nic("docker0", f"inside-{host}", "172.17.0.1/16"))
    bed = make_bed(wiring)
    result = stream_over(bed, "r0", "r1", **chosen).finish()
    assert first_message_seconds(result) < UNDELAYED_SECONDS
    assert all(node.loopback_bytes() < MIB for node in bed.nodes)


@pytest.mark.parametrize("hole", ["r0", "r3"])
def test_a_black_hole_does_not_delay_the_first_message_and_is_named_once(make_bed, hole):
    bed = make_bed(rails([300] * 4))
    bed.cut(hole)
    stream = stream_over(bed, *{"r0", "r1", "r2", "r3"} - {hole})
    warning = f"rank 0 (node-a) cannot reach rank 1 (node-b) on tcp:{hole}"
    stream.job.expect(re.escape(warning))
    result = stream.finish()
    assert first_message_seconds(result) < UNDELAYED_SECONDS
    own = [notice for notice in notices(result) if notice.startswith("rank 0 ")]
    assert [notice[: len(warning)] for notice in own] == [warning]


def test_one_good_rail_among_disjoint_subnets_is_enough(make_bed):
    wiring = rails(4)
    for rail in range(3):
        wiring["node-b"][rail] = Nic(f"r{rail}", f"other{rail}", f"10.2.{rail}.2/24")
    result = stream_over(make_bed(wiring), "r3").finish()
    assert first_message_seconds(result) < UNDELAYED_SECONDS


def test_nodes_with_four_rails_and_with_two_use_all_that_connect(make_bed):
    wiring = rails(4)
    wiring["node-b"] = wiring["node-b"][1::2]
    bed = make_bed(wiring)
    stream = stream_over(bed, "r1", "r3")
    stream.uses(bed["node-b"], "r1", "r3")
    stream.finish()


@pytest.mark.parametrize("names", [["r0", "r1", "r2", "r3"], ["eth3", "ib0", "r3", "r0"]], ids=str)
def test_rails_are_paired_by_what_they_reach_not_by_name_or_order(make_bed, names):
    wiring = rails(4)
    backwards = reversed(wiring["node-b"])
    wiring["node-b"] = [replace(nic, name=name) for nic, name in zip(backwards, names, strict=True)]
    bed = make_bed(wiring)
    stream = stream_over(bed, "r0", "r1", "r2", "r3")
    stream.uses(bed["node-b"], *names)
    assert notices(stream.finish()) == []


def test_two_interfaces_routed_through_one_work_and_are_reported(make_bed):
    bed = make_bed(ONE_SUBNET)
    result = stream_over(bed, "r0").finish()
    assert any("r0" in line and "r1" in line and "rout" in line for line in notices(result)), result
    assert bed["node-a"].traffic()["r1"].sent < MIB


def test_two_interfaces_in_one_subnet_with_routes_of_their_own_are_two_rails(make_bed):
    bed = make_bed(ONE_SUBNET)
    for node in bed.nodes:
        for table, nic in enumerate(node.nics.values(), start=100):
            node.namespace.ip(
                f"route add 10.1.0.0/24 dev {nic.name} table {table}",
                f"rule add from {nic.ip} table {table}",
            )
    assert notices(stream_over(bed, "r0", "r1").finish()) == []


@pytest.mark.parametrize("chosen", [{}, {"rails": None}], ids=["named", "discovered"])
def test_an_interface_with_two_addresses_is_one_rail(make_bed, tmp_path, chosen):
    wiring = rails(2)
    for number, nics in enumerate(wiring.values(), start=1):
        nics[0] = replace(nics[0], more_addresses=[f"10.9.0.{number}/24"])
    stream_over(make_bed(wiring), "r0", "r1", stats=tmp_path, **chosen).finish()
    names = [rail["name"] for rail in read_stats(tmp_path)[0]["rails"]]
    assert [name for name in names if name != "tcp:mgmt"] == ["shm", "tcp:r0", "tcp:r1"]


@pytest.mark.parametrize("count", [9, 16, 32])
def test_many_rails_all_carry_traffic(make_bed, count):
    stream_over(make_bed(rails(count)), *(f"r{rail}" for rail in range(count))).finish()


def refusal(bed, **settings):
    """What plait says when it will not start."""
    result = start(bed, "order", 10, bound=60, **settings).wait()
    assert result.returncode != 0
    assert notices(result), str(result)
    return notices(result)[0]


def test_more_rails_than_the_limit_are_refused(make_bed):
    line = refusal(make_bed(rails(33)))
    assert "FI_PLAIT_RAILS" in line
    assert re.search(r"\b32\b", line)


def test_a_missing_interface_is_refused_with_those_that_exist(make_bed):
    line = refusal(make_bed(rails(2)), rails="shm+tcp:r0,eth7")
    assert all(word in line for word in ("FI_PLAIT_RAILS", "eth7", "r1")), line


def test_an_unknown_policy_is_refused_with_the_valid_ones(make_bed):
    line = refusal(make_bed(rails(2)), policy="fastest")
    assert all(word in line for word in ("FI_PLAIT_POLICY", "fastest", "round-robin")), line


def test_a_misspelt_setting_is_reported_with_the_nearest_real_one(make_bed):
    result = start(make_bed(rails(2)), "order", 10, polcy="sticky").wait()
    assert misplaced(result.check()) == (0, 10)
    assert re.search("FI_PLAIT_POLCY.*FI_PLAIT_POLICY", notices(result)[0])
