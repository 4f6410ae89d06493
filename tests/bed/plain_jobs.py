"""The three kinds of program that `plait run` must put on all rails, with no flag of plait's."""

from pathlib import Path

from .cluster import Bed
from .launch import is_spawning_confined, plait_run
from .product import MPI_SOURCES, read_stats
from .stacks import Stack

# The arguments of each, and what it prints if all is well.
PROGRAMS: dict[str, tuple[list[object], str]] = {
    "order": ([200_000], "misplaced 0 of 200000"),
    "window": ([8], "rank 0: all 8 rounds"),
    "spawn": (["node-b"], "all 32 messages came back"),
}


def runs_on_all_rails(
    bed: Bed, stack: Stack, name: str, stats: Path, plait: Path | None = None
) -> None:
    arguments, verdict = PROGRAMS[name]
    words = ["-n", 2, stack.compile(MPI_SOURCES / f"{name}.c"), *arguments]
    # The default policy may well keep a short job to one rail that is not shaped.
    env = {"FI_PLAIT_STATS": str(stats), "FI_PLAIT_POLICY": "round-robin"}
    spawns = name == "spawn"
    if spawns and is_spawning_confined(stack):
        env["FI_PLAIT_RAILS"] = bed.nodes[0].rails.removeprefix("shm+")
    result = plait_run(bed, stack, *words, env=env, plait=plait, spawns=spawns).wait().check()
    assert verdict in result.stdout and "plait: warning" not in result.stderr, str(result)
    carried = [rail for entry in read_stats(stats) for rail in entry["rails"]]
    for nic in bed.nodes[0].nics:
        assert sum(rail["bytes_sent"] for rail in carried if rail["name"] == f"tcp:{nic}") > 200_000
