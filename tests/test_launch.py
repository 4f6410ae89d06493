"""Jobs start as the manual says, and the settings that choose rails hold under traffic."""

import re
import shlex

import pytest

from bed import (
    BUILD,
    MPI_SOURCES,
    OMPI5,
    ROOT,
    STACKS,
    Nic,
    mpirun,
    over_plait,
    rails,
    read_stats,
)
from bed.programs import Stream, flow, misplaced

VALUES = 10_000


@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_the_readmes_launch_line_runs_over_plait(make_bed, tmp_path, stack):
    node = make_bed(rails(2)).nodes[0]
    env = {"FI_PLAIT_STATS": str(tmp_path), "PATH": f"{BUILD}:{stack.prefix}/bin:/usr/bin:/bin"}
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    # Two hardware threads may be one core, and so one slot.
    env |= {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    env |= {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    readme = (ROOT / "README.md").read_text()
    line = re.search(r"^(plait run .*) \./program\b", readme, re.MULTILINE)[1]
    program = stack.compile(MPI_SOURCES / "order.c")
    result = node.run([*shlex.split(line), program, VALUES], env).check()
    assert misplaced(result) == (0, VALUES)
    assert read_stats(tmp_path)[0]["sends"] >= VALUES


def test_open_mpis_list_of_providers_is_enough_to_ask_for_plait(make_bed, tmp_path):
    def by_list_alone(stack, node):
        variables = over_plait(stats=tmp_path)(stack, node)
        return {name: value for name, value in variables.items() if name != "FI_PROVIDER"}

    program = OMPI5.compile(MPI_SOURCES / "order.c")
    mpirun(make_bed(rails(2)), OMPI5, [program, VALUES], by_list_alone).wait().check()
    assert read_stats(tmp_path)[0]["sends"] >= VALUES


@pytest.mark.parametrize("cap", [1, 2])
def test_ranks_with_fewer_rails_cover_all_and_reach_each_other(make_bed, tmp_path, cap):
    bed = make_bed(rails(2 * cap))
    flows = [flow(source=source, to=to, count=100) for source in (0, 1) for to in (2, 3)]
    Stream(bed, *flows, ranks=2, max_rails=cap, stats=tmp_path).wait()
    opened = [[rail["name"] for rail in entry["rails"][1:]] for entry in read_stats(tmp_path)]
    assert [len(names) for names in opened] == [cap] * 4
    assert len({*opened[0], *opened[1]}) == 2 * cap


def test_rails_may_have_ipv6_addresses_only(make_bed):
    bed = make_bed(
        {
            host: [Nic(f"r{rail}", f"net{rail}", f"fd00:{rail + 1}::{end}/64") for rail in range(2)]
            for host, end in [("node-a", 1), ("node-b", 2)]
        }
    )
    stream = Stream(bed, flow(), policy="round-robin")
    stream.uses(bed["node-a"], "r0", "r1")
    bed.cut("r0")
    stream.goes_on()
    stream.finish()
