"""The test bed itself: the other tests prove nothing unless its faults and shaping are real."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from bed import MPI_SOURCES, OMPI4, mpirun, over_libfabric, rails, wait_until
from bed.programs import MIB, flow

SEND = "import socket, sys; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', (sys.argv[1], 7000))"
COUNT_ARRIVALS = "awk '/^Udp: [0-9]/ { print $3 }' /proc/net/snmp"


def reaches(source, target):
    """Whether a datagram on r0 gets as far as the target's UDP layer."""
    before = target.run(["sh", "-c", COUNT_ARRIVALS]).stdout
    source.run([sys.executable, "-c", SEND, target.nics["r0"].ip])
    return target.run(["sh", "-c", COUNT_ARRIVALS]).stdout != before


def test_nodes_have_their_own_name_and_shared_memory(make_bed):
    a, b = make_bed(rails(1)).nodes
    assert a.run(["sh", "-c", "touch /dev/shm/mine; hostname"]).stdout == "node-a\n"
    assert b.run(["sh", "-c", "ls /dev/shm; hostname"]).stdout == "node-b\n"


@pytest.mark.parametrize("how", ["down", "drop"])
def test_a_cut_rail_carries_nothing_until_restored(make_bed, how):
    bed = make_bed(rails(1))
    a, b = bed.nodes
    bed.cut("r0", how=how)
    assert not reaches(a, b)
    bed.restore("r0")
    wait_until(lambda: reaches(a, b), "the rail to carry again")


def test_a_drop_can_single_out_one_peer_and_one_direction(make_bed):
    a, b, c = make_bed(rails(1, hosts=["a", "b", "c"])).nodes
    b.drop_incoming("r0", source=a)
    assert (reaches(a, b), reaches(b, a), reaches(c, b)) == (False, True, True)


def test_a_shaped_rail_is_no_faster_than_its_rate(make_bed):
    command = [OMPI4.compile(MPI_SOURCES / "stream.c"), "/none", flow([MIB], count=4)]
    result = mpirun(make_bed(rails([100])), OMPI4, command, over_libfabric()).wait().check()
    assert 0 < int(re.search(r"at (\d+) Mbit/s", result.stdout)[1]) <= 105


def test_a_command_is_killed_at_its_time_bound(make_bed):
    a, _ = make_bed(rails(1)).nodes
    process = a.spawn(["sh", "-c", "setsid sleep 60 & sleep 60"], timeout=0.5)
    with pytest.raises(TimeoutError):
        process.wait()
    wait_until(lambda: not process.pids(), "its children to end")


def test_nothing_outlives_an_owner_that_is_killed():
    script = (
        "from bed import Bed, rails, wait_until\n"
        "bed = Bed(rails(1))\n"
        "sleeper = bed.nodes[0].spawn(['sleep', 600])\n"
        "wait_until(sleeper.pids, 'the command to start')\n"
        "print(*sleeper.pids(), *(node.namespace.pid for node in bed.nodes), flush=True)\n"
        "sleeper.wait()\n"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE) as owner:
        pids = owner.stdout.readline().decode().split()
        owner.kill()
    assert len(pids) == 3
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids), "the bed to go")
