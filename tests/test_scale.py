"""Many ranks, lossy links and lost peers: nothing crashes, leaks or blames a healthy rail."""

import time

import pytest

from bed import OMPI4, OMPI5, STACKS, over_plait, rails, read_stats
from bed.process import descriptors
from bed.programs import HOSTS, MIB, Exchange, Stream, flow, notices, resident_bytes_of_a_rail

both_libfabrics = pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)


def each_libfabric_with(name, first, second):
    """`make test` gives each libfabric one of the values, and `make test-long` the other."""
    long = [pytest.param(*it, marks=pytest.mark.long) for it in [(OMPI4, second), (OMPI5, first)]]
    quick = [(OMPI4, first), (OMPI5, second)]
    return pytest.mark.parametrize(("stack", name), [*quick, *long], ids=str)


@each_libfabric_with("ranks", 8, 16)
def test_a_healthy_all_to_all_blames_no_rail(make_bed, tmp_path, stack, ranks):
    bed = make_bed(rails(4, hosts=HOSTS))
    exchange = Exchange(bed, over_plait(stats=tmp_path), stack=stack, ranks=ranks, batches=1)
    assert notices(exchange.job.wait().check()) == []
    stats = read_stats(tmp_path)
    assert len(stats) == 4 * ranks
    assert not any(rail["failovers"] or rail["reopens"] for s in stats for rail in s["rails"])


@both_libfabrics
def test_a_rail_that_takes_connections_and_drops_their_data_is_survived(make_bed, stack):
    bed = make_bed(rails([1000] * 2))
    stream = Stream(bed, flow([4 * MIB]), stack=stack)
    stream.uses(bed.nodes[0], "r0", "r1")
    pids = [stream.job.rank_pid(rank) for rank in (0, 1)]
    counts = []
    for _ in range(3):
        for node in bed.nodes:
            node.drop_matching("tcp flags & (psh|fin) != 0", "r1")
        time.sleep(1.5)
        bed.restore("r1")
        stream.uses(bed.nodes[0], "r1")
        counts.append(sum(map(descriptors, pids)))
    stream.job.until(lambda: sum(map(descriptors, pids)) <= counts[0], "descriptors to close")
    stream.finish()


def share_of_r1(exchange, node, batches):
    before = node.traffic()
    exchange.goes_on(batches)
    traffic = node.traffic(before)
    return traffic["r1"].sent / sum(rail.sent for rail in traffic.values())


@each_libfabric_with("percent", 20, 5)
def test_a_lossy_rail_is_shed_and_taken_back_when_it_is_well(make_bed, stack, percent):
    bed = make_bed(rails([1000] * 3, hosts=HOSTS[:3]))
    a = bed.nodes[0]
    exchange = Exchange(bed, stack=stack, size=500_000)
    exchange.goes_on()
    bed.lose(percent, "r1")
    exchange.job.until(lambda: share_of_r1(exchange, a, 120) < 0.002, "r1 to be shed")
    bed.restore("r1")
    exchange.job.until(lambda: share_of_r1(exchange, a, 10) > 0.25, "r1 to be taken back")
    exchange.finish()


@pytest.mark.parametrize("stack", [pytest.param(OMPI4, marks=pytest.mark.long), OMPI5], ids=str)
def test_peers_lost_in_mid_packet_hold_nothing(make_bed, stack):
    senders = range(1, 33)
    client = senders.stop
    bed = make_bed(rails([200], hosts=HOSTS[:3]))
    floods = [flow([60_000], source=sender, to=0) for sender in senders]
    calls = flow([8], source=client, to=0), flow([8], source=0, to=client)
    stream = Stream(bed, *floods, *calls, stack=stack, ranks=[1, len(senders), 1])
    for sender in senders:
        stream.goes_on(sender, 0, messages=2)
    server = bed["node-a"]
    assert server.connections_on("r0") > len(senders)

    bed["node-b"].link_down("r0")
    for _ in range(3):
        stream.goes_on(client, 0, messages=200)
        stream.goes_on(0, client, messages=200)
    assert [line for line in notices(stream.job) if f"rank {client} " in line] == []

    stream.job.until(lambda: server.connections_on("r0") <= 2, "their sockets to close")
    stream.goes_on(client, 0, messages=200)


@both_libfabrics
def test_probing_a_stopped_server_leaves_it_no_descriptor(make_bed, stack):
    stream = Stream(make_bed(rails([300] * 4)), flow(), stack=stack)
    stream.goes_on(messages=256)
    server = stream.job.rank_pid(1)
    before = descriptors(server)
    for _ in range(2):
        with stream.job.stopped(1):
            time.sleep(3)
        stream.goes_on()
    stream.job.until(lambda: descriptors(server) <= before, "descriptors to close", timeout=5)
    stream.finish()


@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_an_idle_tcp_rail_takes_little_memory(make_bed, stack):
    assert resident_bytes_of_a_rail(make_bed(rails(9)), stack) <= 4e6
