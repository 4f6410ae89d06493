"""Mixed sizes, wildcards and collectives on two nodes."""

import pytest

from bed import OMPI4, OMPI5, STACKS, rails, read_stats
from bed.programs import MIB, POLICIES, start

RXM = "shm+tcp;ofi_rxm:r0,r1,r2,r3"
LARGEST = [8 * MIB, pytest.param(256 * MIB, marks=pytest.mark.long)]


def run_mixed(bed, largest, ranks=2, **options):
    result = start(bed, "mixed", largest, ranks=ranks, **options).wait().check()
    assert result.stdout.count("every byte is right") == 4


def test_sizes_from_nothing_to_256_mib_share_one_stream(make_bed):
    run_mixed(make_bed(rails(4)), 256 * MIB)


@pytest.mark.parametrize("largest", LARGEST)
@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_each_mpi_gets_every_byte(make_bed, stack, largest):
    run_mixed(make_bed(rails(4)), largest, stack=stack)


@pytest.mark.parametrize("largest", LARGEST)
@pytest.mark.parametrize("policy", POLICIES[1:])
def test_the_other_policies_get_every_byte(make_bed, policy, largest):
    run_mixed(make_bed(rails(4)), largest, policy=policy)


@pytest.mark.parametrize("largest", LARGEST)
def test_sixteen_rails_get_every_byte(make_bed, largest):
    run_mixed(make_bed(rails(16)), largest)


@pytest.mark.parametrize("largest", LARGEST)
@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)
def test_rails_layered_on_rxm_get_every_byte(make_bed, stack, largest):
    run_mixed(make_bed(rails(4)), largest, stack=stack, rails=RXM)


@pytest.mark.parametrize("single_copy", ["on", "off"])
def test_traffic_within_a_node_touches_no_rail(make_bed, tmp_path, single_copy):
    bed = make_bed(rails(4))
    run_mixed(bed, 8 * MIB, ranks=[4, 0], stats=tmp_path, single_copy=single_copy)

    node = bed.nodes[0]
    assert sum(traffic.sent for traffic in node.traffic().values()) == 0
    assert node.loopback_bytes() < MIB  # the launcher's own
    used = [
        [rail["name"] for rail in rank["rails"] if rail["bytes_sent"]]
        for rank in read_stats(tmp_path)
    ]
    assert used == [["shm"]] * 4
