"""`plait pingpong` over plait and libfabric's own providers, and `fi_pingpong` over plait."""

import json
import re

import pytest

from bed import OMPI4, OMPI5, plait_command, plait_env, rails
from bed.programs import KIB, MIB

PORT = 7000
SHORT = ["--messages", 1000, "--sizes", "0,8,64k,1m", "--iterations", 10]
CLEAN = {"messages": 2000, "out_of_order": 0, "lost": 0, "duplicated": 0, "corrupt": 0}
libfabrics = pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=["libfabric-1", "libfabric-2"])


def serve(node, command, env):
    server = node.spawn([*command, "-B", PORT], env)
    server.until(lambda: node.listens_on(PORT), "the server to listen")
    return server


def start(nodes, provider, *options, env=lambda node: {}, address=None):
    """The server on the first node and the client, which alone gets `options`, on the second."""
    a, b = nodes
    command = [plait_command(), "pingpong", "-p", provider]
    server = serve(a, command, env(a))
    return server, b.spawn([*command, "-P", PORT, *options, address or a.management.ip], env(b))


def passes(server, client):
    """Checks both sides of a SHORT run with --json, and gives the client's report."""
    report = json.loads(client.wait().check().stdout)
    assert (report["ok"], report["error"], report["stream"]) == (True, None, CLEAN)
    assert [size["bytes"] for size in report["sizes"]] == [0, 8, 64 * KIB, MIB]
    for size in report["sizes"]:
        assert size["latency_us"] > 0 < size["messages_per_second"]
        expected = size["bytes"] * 8 * size["messages_per_second"] / 1e6
        assert size["bandwidth_mbit"] == pytest.approx(expected)
    table = server.wait().check().stdout
    assert "2000 messages: 0 out of order, 0 lost, 0 duplicated, 0 corrupt" in table
    assert re.search(r"^1 MiB +[\d.]+ +\d+ +[\d.]+$", table, re.MULTILINE)
    return report


def over_plait(stack=OMPI4, **settings):
    return lambda node: plait_env(rails=node.rails, **settings) | stack.libfabric_env


def rails_used(node):
    return [name for name, traffic in node.traffic().items() if traffic.sent > MIB]


@libfabrics
@pytest.mark.parametrize("mode", ["msg", "tagged"])
def test_plait_keeps_order_over_all_rails(make_bed, stack, mode):
    nodes = make_bed(rails(3)).nodes
    env = over_plait(stack, policy="round-robin")
    passes(*start(nodes, "plait", *SHORT, "--json", "--mode", mode, env=env))
    assert [rails_used(node) for node in nodes] == [["r0", "r1", "r2"]] * 2


@pytest.mark.parametrize(
    ("stack", "provider"), [(OMPI4, "net"), (OMPI4, "tcp;ofi_rxm"), (OMPI5, "tcp")], ids=str
)
def test_tcp_runs_on_the_interface_that_was_dialled(make_bed, stack, provider):
    nodes = make_bed(rails(2)).nodes
    # -p outranks FI_PROVIDER.
    env = {"FI_PROVIDER": "plait", **stack.libfabric_env}
    address = nodes[0].nics["r1"].ip
    report = passes(*start(nodes, provider, *SHORT, "--json", env=lambda _: env, address=address))
    assert (report["provider"], report["domain"]) == (provider, "r1")
    assert rails_used(nodes[1]) == ["r1"]


@pytest.mark.parametrize(
    ("stack", "provider"), [(OMPI4, "shm"), (OMPI5, "shm"), (OMPI4, "plait")], ids=str
)
def test_shared_memory_touches_no_network(make_bed, stack, provider):
    node = make_bed(rails(1)).nodes[0]
    env = over_plait(stack) if provider == "plait" else lambda _: stack.libfabric_env
    passes(*start([node, node], provider, *SHORT, "--json", env=env))
    assert node.loopback_bytes() < MIB


def test_ofi_mrail_runs_over_its_rails(make_bed):
    def env(node):
        addresses = ",".join(nic.ip for nic in node.nics.values())
        # Its default, striping, crashes over tcp.
        return {"FI_OFI_MRAIL_ADDR": addresses, "FI_OFI_MRAIL_CONFIG": "-1:round-robin"}

    nodes = make_bed(rails(2)).nodes
    passes(*start(nodes, "tcp;ofi_rxm;ofi_mrail", *SHORT, "--json", env=env))
    assert rails_used(nodes[1]) == ["r0", "r1"]


@pytest.mark.parametrize("order", ["strict", "relaxed"])
def test_reordering_over_unequal_rails_is_reported(make_bed, order):
    nodes = make_bed(rails([1000, 50])).nodes
    env = over_plait(policy="round-robin", order=order)
    sides = start(nodes, "plait", "--messages", 1000, "--sizes", "none", "--json", env=env)
    server, client = (side.wait() for side in sides)
    stream = json.loads(client.stdout)["stream"]
    assert (stream["out_of_order"] > 0) == (order == "relaxed")
    assert stream | {"out_of_order": 0} == CLEAN
    assert server.returncode == client.returncode == (order == "relaxed")


def test_messages_that_never_arrive_are_reported_lost(make_bed):
    bed = make_bed(rails([100]))
    a, b = bed.nodes
    command = [plait_command(), "pingpong", "-p", "net", "--domain", "r0", "--timeout", 2]
    server = serve(a, command, {})
    client = b.spawn([*command, "-P", PORT, "--messages", 100_000, "--json", a.name])
    client.until(lambda: rails_used(b), "the stream")
    bed.cut("r0")
    result = client.wait()
    report = json.loads(result.stdout)
    assert 0 < report["stream"]["lost"] < 100_000
    assert "no progress for 2.0 s" in report["error"]
    assert result.returncode == server.wait().returncode == 1


def test_sides_with_different_providers_both_say_so(make_bed):
    a, b = make_bed(rails(1)).nodes
    server = serve(a, [plait_command(), "pingpong", "-p", "net"], {})
    client = b.run([plait_command(), "pingpong", "-p", "shm", "-P", PORT, a.name])
    for side in (client, server.wait()):
        assert side.returncode == 1
        assert "give both the same -p" in side.stderr


@pytest.mark.parametrize(
    ("options", "status", "complaint"),
    [
        (["-p", "tpc"], 1, "libfabric has no provider 'tpc'; it has .*tcp"),
        (["-p", "net", "-d", "r9"], 1, "net has no domain 'r9'; it has .*r0"),
        (["-p", "net", "-t", 0.2], 1, "no client came in time"),
        (["-p", "net", "-t", 0.2, "node-b"], 1, "cannot connect to node-b port .*refused"),
        (["--sizes", "8,big"], 2, "'big' is not a size"),
    ],
)
def test_a_mistake_is_named(make_bed, options, status, complaint):
    result = make_bed(rails(1)).nodes[0].run([plait_command(), "pingpong", *options])
    assert result.returncode == status
    assert re.search(complaint, result.stderr), str(result)


@libfabrics
@pytest.mark.parametrize("mode", ["msg", "tagged"])
def test_libfabrics_own_pingpong_passes(make_bed, stack, mode):
    a, b = make_bed(rails(4)).nodes
    command = ["fi_pingpong", "-p", "plait", "-e", "rdm", "-c", "-m", mode, "-I", 3, "-S", "all"]
    env = over_plait(stack)
    server = serve(a, command, env(a))
    table = b.run([*command, "-P", PORT, a.management.ip], env(b)).check().stdout
    server.wait().check()
    assert "\n4m " in table
    assert rails_used(b)
