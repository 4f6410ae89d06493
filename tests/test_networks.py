"""Networks as people report them from the field: a job uses what reaches its peer or names the
cure, and `plait check` agrees with it. `mgmt` is the launcher's link."""

import json
import re
from dataclasses import replace

import pytest

from bed import (
    OMPI4,
    OMPI5,
    Nic,
    Trunk,
    mpirun,
    over_plait,
    plait_command,
    plait_env,
    rails,
    read_stats,
)
from bed.programs import HOSTS, MIB, Stream, flow, notices, start

TWO = HOSTS[:2]
NAMED, AUTO = {}, {"rails": None}
named_or_auto = pytest.mark.parametrize(
    "chosen",
    [pytest.param(NAMED, id="named", marks=pytest.mark.long), pytest.param(AUTO, id="auto")],
)
both_libfabrics = pytest.mark.parametrize(
    "stack", [OMPI4, pytest.param(OMPI5, marks=pytest.mark.long)], ids=str
)


def stream_over(bed, *nics, **settings):
    """Streams both ways until each of `nics` has carried its part of what node-a sends."""
    stream = Stream(bed, flow(), flow(source=1, to=0), policy="round-robin", **settings)
    stream.uses(bed["node-a"], *nics)
    return stream


def check(bed, env=None, **settings):
    """The report of `plait check`, and the messages of its faults and warnings."""
    effort = ["--seconds", 0.005, "--slow-below", 0, "--rail-timeout", 1.5]
    command = [plait_command(), "check", "--json", *effort]
    result = mpirun(bed, OMPI4, command, over_plait(**settings), env=env).wait()
    assert result.stdout, str(result)
    report = json.loads(result.stdout)
    return report, [finding["message"] for finding in report["faults"] + report["warnings"]]


def checked_rails(bed, env=None, **settings):
    """The first host's rails that work to the second, in a check that finds nothing wrong."""
    report, findings = check(bed, env, **settings)
    assert findings == []
    return {test["ends"][0] for test in report["pairs"][0]["rails"]} - {"tcp:mgmt"}


def route_by_source(node, *routes):
    for table, (nic, route) in enumerate(zip(node.nics.values(), routes, strict=True), start=100):
        node.namespace.ip(
            f"route add {route} dev {nic.name} table {table}",
            f"rule add from {nic.ip} table {table}",
        )


@named_or_auto
@both_libfabrics
@pytest.mark.parametrize("address", ["169.254.{}0.9/16", "fe80::{}/64"], ids=["ipv4", "ipv6"])
def test_a_direct_cable_with_link_local_addresses_is_used(make_bed, chosen, stack, address):
    bed = make_bed(
        {host: [Nic("r0", "cable", address.format(4 * n))] for n, host in enumerate(TWO, 1)}
    )
    assert notices(stream_over(bed, "r0", stack=stack, **chosen).finish()) == []
    assert checked_rails(bed, **chosen) == {"tcp:r0"}


@pytest.mark.long
def test_link_local_cables_are_told_apart_by_what_answers(make_bed):
    ends = {"node-a": (1, 2), "node-b": (4, 3)}
    bed = make_bed(
        {
            host: [Nic(f"r{n}", f"cable{n}", f"fe80::{ends[host][n]}/64") for n in (0, 1)]
            for host in TWO
        }
    )
    assert notices(stream_over(bed, "r0", "r1").finish()) == []
    assert checked_rails(bed) == {"tcp:r0", "tcp:r1"}


@named_or_auto
@pytest.mark.parametrize(
    "first", ["10.61.0.1{}/24", pytest.param("10.61.{}.1/24", marks=pytest.mark.long)]
)
def test_a_shared_subnet_counts_wherever_a_port_lists_it(make_bed, tmp_path, chosen, first):
    wiring = rails(2)
    wiring["node-a"] = [
        replace(nic, address=first.format(n), more_addresses=[nic.address])
        for n, nic in enumerate(wiring["node-a"])
    ]
    bed = make_bed(wiring)
    assert notices(stream_over(bed, "r0", "r1", stats=tmp_path, **chosen).finish()) == []
    sent = {rail["name"]: rail["bytes_sent"] for rail in read_stats(tmp_path)[0]["rails"]}
    assert min(sent["tcp:r0"], sent["tcp:r1"]) > MIB
    assert checked_rails(bed, **chosen) == {"tcp:r0", "tcp:r1"}


@pytest.mark.long
@pytest.mark.parametrize("other", ["fe80::{}/64", "fd00::{}/64"])
def test_a_port_whose_first_address_does_not_answer_is_reached_at_another(make_bed, other):
    wiring = rails(1)
    for n, nics in enumerate(wiring.values(), start=1):
        nics[0] = replace(nics[0], more_addresses=[other.format(n)])
    bed = make_bed(wiring)
    for node in bed.nodes:
        node.drop_matching("meta nfproto ipv4", "r0")
    assert notices(stream_over(bed, "r0").finish()) == []
    assert checked_rails(bed) == {"tcp:r0"}


def routed_bed(make_bed):
    """Each port is in a /24 of its own behind a router, and each node has one default route."""
    wiring = {
        host: [Nic(f"r{n}", f"{host}{n}", f"10.{number}.{n}.1/24") for n in (0, 1)]
        for number, host in enumerate(TWO, start=1)
    }
    ports = enumerate([*wiring["node-a"], *wiring["node-b"]])
    router = [Nic(f"p{n}", nic.network, nic.address.replace(".1/", ".254/")) for n, nic in ports]
    bed = make_bed(wiring | {"router": router})
    bed["router"].sysctl(forwarding=1)
    for number, host in enumerate(TWO, start=1):
        bed[host].namespace.ip(f"route add default via 10.{number}.0.254")
    return bed


@named_or_auto
def test_a_port_without_a_route_of_its_own_is_named_with_a_cure_that_works(make_bed, chosen):
    bed = routed_bed(make_bed)
    settings = {"ranks": [1, 1, 0], **chosen}
    lines = sorted(notices(stream_over(bed, "r0", **settings).finish()))
    assert len(lines) == 2
    assert "tcp:r1 to rank 1 (node-b): the route from 10.1.1.1 to 10.2.1.1 leaves by r0" in lines[0]

    for number, (host, line) in enumerate(zip(TWO, lines, strict=True), start=1):
        cure = line.partition("as in: ")[2].replace("GATEWAY", f"10.{number}.1.254")
        bed[host].run(["sh", "-c", cure]).check()
    assert notices(stream_over(bed, "r0", "r1", **settings).finish()) == []


@pytest.mark.parametrize("rp_filter", [0, pytest.param(1, marks=pytest.mark.long)])
def test_a_check_names_the_route_that_is_missing(make_bed, rp_filter):
    bed = routed_bed(make_bed)
    for host in TWO:
        bed[host].sysctl(rp_filter=rp_filter)
    command = [plait_command(), "check", "--seconds", 0.005, "--slow-below", 0]
    result = mpirun(bed, OMPI4, command, ranks=[1, 1, 0]).wait()
    faults = re.findall("^FAULT: (.*)$", result.stdout, re.MULTILINE)
    assert faults, str(result)
    assert all("tcp:r1" in fault and "r1 needs its own" in fault for fault in faults), faults


@named_or_auto
def test_ports_that_answer_arp_for_each_other_are_named_with_the_cure(make_bed, chosen):
    bed = make_bed(
        {
            host: [Nic(f"r{n}", "one", f"10.1.0.{number}{n}/24") for n in (0, 1)]
            for number, host in enumerate(TWO, start=1)
        }
    )
    for node in bed.nodes:
        route_by_source(node, "10.1.0.0/24", "10.1.0.0/24")
        node.sysctl(rp_filter=2, arp_ignore=0, arp_announce=0)
    cure = "sysctl -w net.ipv4.conf.all.arp_ignore=1"
    for lines in notices(start(bed, "order", 10, **chosen).wait().check()), check(bed, **chosen)[1]:
        assert [line.endswith(cure) for line in lines] == [True, True], lines

    for node in bed.nodes:
        node.sysctl(arp_ignore=1)
        node.namespace.ip("neigh flush dev r0", "neigh flush dev r1")
    assert notices(stream_over(bed, "r0", "r1", **chosen).finish()) == []
    assert min(traffic.received for traffic in bed["node-b"].traffic().values()) > MIB


def test_a_check_finds_ports_of_two_subnets_that_answer_arp_for_each_other(make_bed):
    bed = make_bed(
        {host: [replace(it, network="one") for it in nics] for host, nics in rails(2).items()}
    )
    bed["node-b"].sysctl(arp_ignore=0)
    [fault] = check(bed)[1]
    assert fault.startswith(
        "shared port: tcp:r0 and tcp:r1 on node-b share a switch and answer ARP"
    )


@named_or_auto
@pytest.mark.parametrize(
    ("stack", "prefix"),
    [(OMPI4, "FI_TCP"), pytest.param(OMPI5, "FI_NET", marks=pytest.mark.long)],
    ids=str,
)
def test_rails_listen_within_the_ports_that_a_firewall_opens(make_bed, chosen, stack, prefix):
    bed = make_bed(rails(2))
    for node in bed.nodes:
        node.drop_matching("tcp flags & (syn|ack) == syn tcp dport != 42100-42163", "r0", "r1")
    env = {f"{prefix}_PORT_LOW_RANGE": "42100", f"{prefix}_PORT_HIGH_RANGE": "42163"}
    stream = stream_over(bed, "r0", "r1", stack=stack, env=env, **chosen)
    assert notices(stream.finish()) == []
    assert checked_rails(bed, env, **chosen) == {"tcp:r0", "tcp:r1"}


def test_a_range_of_ports_that_is_too_small_is_named(make_bed):
    env = {"FI_TCP_PORT_LOW_RANGE": "42100", "FI_TCP_PORT_HIGH_RANGE": "42101"}
    result = start(make_bed(rails(1, HOSTS[:1])), "order", 10, ranks=3, env=env).wait()
    assert result.returncode != 0
    assert "all ports from 42100 to 42101 are taken" in notices(result)[0]


@both_libfabrics
def test_the_tcp_providers_own_choice_of_interface_is_obeyed(make_bed, tmp_path, stack):
    bed, env = make_bed(rails(2)), {"FI_TCP_IFACE": "r0"}
    stream_over(bed, "r0", stack=stack, env=env, stats=tmp_path, **AUTO).finish()
    assert [rail["name"] for rail in read_stats(tmp_path)[0]["rails"]] == ["shm", "tcp:r0"]
    assert bed["node-a"].traffic()["r1"].sent < 10_000


def add_bridge(node, name, address, guests=1):
    """A container bridge. Its guests' ends of their veths stay on the node."""
    lines = [
        f"link add {name} type bridge",
        f"address add {address} dev {name}",
        f"link set {name} up",
    ]
    for guest in (f"{name}v{n}" for n in range(guests)):
        lines += [f"link add {guest} type veth peer name {guest}p", f"link set {guest}p up"]
        lines += [f"link set {guest} master {name} up"]
    node.namespace.ip(*lines)


@pytest.mark.parametrize("chosen", ["auto", pytest.param("shm+tcp", marks=pytest.mark.long)])
def test_container_bridges_cost_nothing(make_bed, tmp_path, chosen):
    bed = make_bed(rails(2))
    for n in range(31):
        add_bridge(bed["node-a"], f"br-{n}", f"172.20.{n}.1/24")
    assert notices(stream_over(bed, "r0", "r1", rails=chosen, stats=tmp_path).finish()) == []
    names = [rail["name"] for rail in read_stats(tmp_path)[0]["rails"]]
    assert names == ["shm", "tcp:r0", "tcp:r1", "tcp:mgmt"]


def test_a_tunnel_stands_by(make_bed):
    node = make_bed(rails(1, HOSTS[:1]))["node-a"]
    tunnel = "link add vx0 type vxlan id 1 dstport 4789"
    node.namespace.ip(tunnel, "address add 10.8.0.1/24 dev vx0", "link set vx0 up")
    report = json.loads(node.run([plait_command(), "info", "--json"], plait_env()).check().stdout)
    assert [rail["label"] for rail in report["rails"]] == ["shm", "tcp:r0", "tcp:mgmt"]
    assert [rail["label"] for rail in report["standby"]] == ["tcp:vx0"]


def test_a_bridge_over_a_real_port_is_a_rail(make_bed):
    wiring = rails(1)
    wiring["node-a"] = [replace(wiring["node-a"][0], address=None)]
    bed = make_bed(wiring)
    add_bridge(bed["node-a"], "br0", "10.1.0.1/24")
    bed["node-a"].namespace.ip("link set r0 master br0")
    assert notices(stream_over(bed, "r0", **AUTO).finish()) == []


def test_more_interfaces_than_the_limit_never_keep_a_job_from_starting(make_bed):
    node = make_bed(rails(34, HOSTS[:1]))["node-a"]
    report = json.loads(node.run([plait_command(), "info", "--json"], plait_env()).check().stdout)
    assert len(report["rails"]) == 1 + 32
    beyond = [rail["label"] for rail in report["passed_over"] if "limit" in rail["reason"]]
    assert sorted(beyond) == ["tcp:mgmt", "tcp:r32", "tcp:r33"]


@named_or_auto
def test_nothing_is_wrong_with_a_triangle_of_cables(make_bed, chosen):
    """Each node's r0 leads to the next one's r1."""
    bed = make_bed(
        {
            host: [
                Nic("r0", f"cable{n}", f"10.1.{n}.1/30"),
                Nic("r1", f"cable{(n - 1) % 3}", f"10.1.{(n - 1) % 3}.2/30"),
            ]
            for n, host in enumerate(HOSTS[:3])
        }
    )
    ring = [f"{n} isend to={(n + 1) % 3} size={8 * MIB}" for n in range(3)]
    # A path that does not answer is reported within 3 s.
    story = *ring, f"0-2 recv from=-1 size={8 * MIB}", "0-2 waitall", "0-2 sleep ms=3000"
    job = start(bed, "steps", "0-2 barrier", *story, "0-2 barrier", policy="round-robin", **chosen)
    assert notices(job.wait().check()) == []
    assert all(node.traffic()["r0"].sent > MIB for node in bed.nodes)
    assert checked_rails(bed, **chosen) == {"tcp:r0"}


def test_a_switch_with_a_smaller_mtu_is_pointed_at(make_bed):
    wiring = {
        host: [Nic("r0", host, f"10.1.0.{n}/24", 500, mtu=9000)] for n, host in enumerate(TWO, 1)
    }
    bed = make_bed(wiring, trunks=[Trunk(*TWO, 500, mtu=1500)])
    result = start(bed, "order", timeout=2, on_failure="abort").wait()
    assert result.returncode != 0
    assert re.search("timed out.* less than the MTU of 9000", notices(result)[0]), str(result)
    faults = check(bed)[1]
    assert any(re.search("dead rail: tcp:r0 .* less than the MTU of 9000", it) for it in faults)


@named_or_auto
def test_nodes_with_libfabric_1_and_2_talk_to_each_other(make_bed, chosen):
    bed = make_bed(rails(2))

    def transport(stack, node):
        library = OMPI5.libfabric_env if node.name == "node-b" else {}
        return {**over_plait(policy="round-robin", **chosen)(stack, node), **library}

    command = [plait_command(), "check", "--json", "--seconds", 0.01, "--slow-below", 0]
    [pair] = json.loads(mpirun(bed, OMPI4, command, transport).wait().check().stdout)["pairs"]
    assert pair["linked"]["stream"]["messages"] == 1000
    assert {"tcp:r0", "tcp:r1"} <= {test["ends"][0] for test in pair["rails"]}


@pytest.mark.parametrize(
    ("stack", "host", "count", "chosen"),
    [
        (OMPI4, "node-b", 2, AUTO),
        pytest.param(OMPI5, "node-a", 1, NAMED, marks=pytest.mark.long),
        pytest.param(OMPI5, "node-a", 2, NAMED, marks=pytest.mark.long),
        pytest.param(OMPI4, "node-b", 1, NAMED, marks=pytest.mark.long),
    ],
    ids=str,
)
def test_a_rail_rejoins_at_its_new_address(make_bed, stack, host, count, chosen):
    bed = make_bed(rails([300] * count))
    stream = Stream(bed, flow(), stack=stack, policy="round-robin", **chosen)
    stream.uses(bed["node-a"], "r0")
    old = bed[host].nics["r0"].address
    for new in "10.1.0.77/24", "10.1.0.78/24":
        bed[host].namespace.ip(f"address del {old} dev r0", f"address add {new} dev r0")
        stream.goes_on()
        stream.uses(bed["node-a"], "r0")
        old = new
    stream.finish()


def test_a_check_finds_nothing_wrong_with_what_virtual_machines_leave_on_a_host(make_bed):
    bed = make_bed(rails(2))
    for node in bed.nodes:
        add_bridge(node, "virbr0", "192.168.122.1/24", guests=0)
        node.namespace.ip(*(f"link add v{n} type veth peer name w{n}" for n in range(3)))
        node.namespace.ip("link set v0 up", "link set w0 up", "link set v1 up")
    add_bridge(bed["node-a"], "docker0", "172.17.0.1/16")
    assert checked_rails(bed, **AUTO) == {"tcp:r0", "tcp:r1"}
