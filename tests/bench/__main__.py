"""Benchmarks plait beside its peers. Exits with 1 if plait fails a work or misses a "must"."""

import argparse
import os
import shlex
import sys
import time
from pathlib import Path

from bed import OMPI4, OMPI5, ROOT, Unavailable

from . import docs, machine, plots, runner, tables, targets
from .plan import BedPlan
from .results import Results

_OUT = ROOT / "target" / "bench"
_EXAMPLE = "example: python3 -m bench --bed unequal --stack 'plait,tcp*' --work stream-8k -r 2"


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m bench", description=__doc__, epilog=_EXAMPLE)
    add = parser.add_argument
    add(
        "command",
        nargs="?",
        default="run",
        choices=["run", "list", "show", "docs"],
        help="run (the default); list what would run; show a saved run; put one into the docs",
    )
    for kind in ("bed", "stack", "work"):
        add(
            f"-{kind[0]}",
            f"--{kind}",
            type=lambda text: text.split(","),
            default=["*"],
            metavar="NAMES",
            help=f"only these {kind}s: names or shell patterns, with commas between",
        )
    add("-r", "--rounds", type=int, default=5, help="samples of each figure (default: 5)")
    add("--longer", type=float, default=1.0, metavar="FACTOR", help="lengthen each sample")
    add(
        "--mpi",
        choices=["ompi4", "ompi5"],
        default="ompi5" if os.environ.get("PLAIT_CONDA") else "ompi4",
        help="default: ompi5 if PLAIT_CONDA is set",
    )
    add(
        "-e",
        "--env",
        type=_variable,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable for plait's stacks, such as FI_PLAIT_STATS=1",
    )
    add("--out", type=Path, default=_OUT, help="folder of results.json and the plots")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.longer > 0:
        parser.error("--rounds and --longer must be above 0")
    return arguments


def _list(plans: list[BedPlan]) -> None:
    for plan in plans:
        print(f"{plan.name}: {plan.summary}")
        for work in plan.works:
            print(f"  {work.name:18}{' '.join(work.stacks)}")


def _run(plans: list[BedPlan], arguments: argparse.Namespace) -> Results:
    mpi = OMPI5 if arguments.mpi == "ompi5" else OMPI4
    options = runner.Options(mpi, arguments.rounds, arguments.longer, dict(arguments.env))
    results = Results(machine.describe(mpi))
    arguments.out.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    try:
        runner.run(plans, options, results)
    finally:
        command = shlex.join(["python3", "-m", "bench", *sys.argv[1:]])
        took = f"{options.rounds} rounds in {time.monotonic() - start:.0f} s"
        results.about["Run"] = f"`{command if sys.argv[1:] else 'make bench'}`, {took}"
        results.save(arguments.out / "results.json")
        plots.write(results, arguments.out)
    return results


def _show(results: Results) -> int:
    for part in (tables.figures, tables.problems, tables.targets, tables.about):
        print(part(results), end="\n\n")
    return 0 if targets.passed(results) else 1


def main() -> int:
    arguments = _arguments()
    try:
        plans = runner.select(arguments.bed, arguments.work, arguments.stack)
        if arguments.command == "run":
            return _show(_run(plans, arguments))
        if arguments.command == "show":
            return _show(Results.load(arguments.out / "results.json"))
        if arguments.command == "docs":
            docs.refresh(Results.load(arguments.out / "results.json"), ROOT)
        else:
            _list(plans)
    except (ValueError, OSError, Unavailable) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
