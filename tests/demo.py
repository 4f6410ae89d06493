"""`make demo`: the ordering program under Open MPI over four rails, and what they add up to."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from bed import MPI_SOURCES, OMPI4, Bed, Process, Result, Unavailable, plait_env, rails, read_stats
from bed.programs import MIB, flow, misplaced, start

RAIL_MBIT = 500
Run = Callable[[str, Sequence[object], dict[str, object]], Result]
"""Runs a program of tests/mpi on two ranks, with its arguments and plait's settings."""


def on_bed(bed: Bed) -> Run:
    def run(program: str, arguments: Sequence[object], settings: dict[str, object]) -> Result:
        job = start(bed, program, *arguments, stack=OMPI4, ranks=1, bound=120, env={}, **settings)
        return job.wait()

    return run


def on_loopback(program: str, arguments: Sequence[object], settings: dict[str, object]) -> Result:
    options = (
        "-n 2 --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self"
        " --mca pml cm --mca mtl ofi --mca opal_common_ofi_provider_include plait"
    )
    binary = OMPI4.compile(MPI_SOURCES / f"{program}.c")
    command = [OMPI4.launcher, *options.split(), binary, *arguments]
    return Process(command, {**os.environ, **plait_env(**settings)}, timeout=120).wait()


def measure(run: Run, program: str, *arguments: object, **settings: object) -> tuple[Result, str]:
    """Runs a program, and lists the bytes that its sender put on each rail."""
    with tempfile.TemporaryDirectory() as directory:
        result = run(program, arguments, {**settings, "stats": directory}).check()
        sender = read_stats(Path(directory))[0]
    table = "".join(
        f"  {rail['name']:<16}{rail['bytes_sent']:>14,} bytes\n"
        for rail in sender["rails"]
        if rail["name"] != "shm"
    )
    return result, table


def bandwidth(run: Run, names: Sequence[str]) -> tuple[int, str]:
    traffic = flow([4 * MIB], count=24 * len(names))
    result, table = measure(run, "stream", "/none", traffic, rails=f"tcp:{','.join(names)}")
    return int(re.findall(r"at (\d+) Mbit/s", result.stdout)[0]), table


def show(run: Run, names: Sequence[str]) -> None:
    print("\nRank 0 sends ints that count up, one in each message, round-robin over the rails:")
    result, table = measure(run, "order", rails=f"tcp:{','.join(names)}", policy="round-robin")
    print("{}  misplaced: {:,} of {:,}".format(table, *misplaced(result)))

    print("\nRank 0 streams messages of 4 MiB under the default policy, every byte checked:")
    one, _ = bandwidth(run, names[:1])
    together, table = bandwidth(run, names)
    print(f"{table}  one rail:   {one:>6,} Mbit/s")
    print(f"  all rails:  {together:>6,} Mbit/s ({together / one:.1f} times)")


def main() -> None:
    try:
        with Bed(rails([RAIL_MBIT] * 4)) as bed:
            print(f"Two nodes, as network namespaces, with four rails of {RAIL_MBIT} Mbit/s.")
            show(on_bed(bed), list(bed.nodes[0].nics))
    except Unavailable as reason:
        print(f"Using loopback rails, which share one CPU-bound link, because {reason}")
        show(on_loopback, ["lo"] * 4)


if __name__ == "__main__":
    try:
        main()
    except (AssertionError, OSError, Unavailable) as failure:
        sys.exit(f"The demo failed: {failure}")
