"""Benchmarks plait beside its peers. Exits with 1 if plait fails a work or misses a "must"."""

import argparse
import os
import shlex
import sys
import time
from pathlib import Path

from bed import OMPI4, OMPI5, ROOT, Unavailable

from . import docs, machine, plots, runner, selection, tables, targets
from .plan import BedPlan
from .results import Results

_OUT = ROOT / "target" / "bench"
_FILTERS = ("target", "bed", "stack", "work")
_EXAMPLE = "example: python3 -m bench --target 'unequal-8k,latency' --rounds 3"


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
        choices=["run", "list", "show"],
        help="run (the default); list what would run; show the saved run",
    )
    for kind in _FILTERS:
        add(
            f"-{kind[0]}",
            f"--{kind}",
            type=lambda text: text.split(","),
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
    add(
        "--out",
        type=Path,
        help="folder of results.json and the plots (default: target/bench, or"
        " target/bench/partial with a filter or --env)",
    )
    add("--update", action="store_true", help="replace the beds of --bed in the saved run")
    add("--docs", action="store_true", help="put the run into README.md and docs/")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.longer <= 1000:
        parser.error("--rounds must be above 0, and --longer above 0 and at most 1000")
    filters = [kind for kind in _FILTERS if getattr(arguments, kind)]
    if arguments.update and filters != ["bed"]:
        parser.error("--update replaces whole beds: give --bed, and no other filter")
    partial = bool(filters or arguments.env) and not arguments.update
    if arguments.docs and (partial or arguments.env):
        parser.error("--docs takes a whole run with default settings, or --update")
    arguments.out = arguments.out or (_OUT / "partial" if partial else _OUT)
    return arguments


def _list(plans: list[BedPlan]) -> None:
    for plan in plans:
        print(f"{plan.name}: {plan.summary}")
        for work in plan.works:
            print(f"  {work.name:18}{' '.join(work.stacks)}")
    print("targets:", *targets.TARGETS)


def _run(plans: list[BedPlan], arguments: argparse.Namespace) -> Results:
    mpi = OMPI5 if arguments.mpi == "ompi5" else OMPI4
    options = runner.Options(mpi, arguments.rounds, arguments.longer, dict(arguments.env))
    saved = arguments.out / "results.json"
    earlier = Results.load(saved) if arguments.update else None
    results = Results(machine.describe(mpi))
    arguments.out.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    try:
        runner.run(plans, options, results)
    finally:
        command = shlex.join(["python3", "-m", "bench", *sys.argv[1:]])
        took = f"rounds: {options.rounds}, {time.monotonic() - start:.0f} s"
        results.about["Run"] = f"`{command}`, {took}"
        if earlier is None:
            results.save(saved)
    if earlier is not None:
        results = earlier.updated(results)
        results.save(saved)
    plots.write(results, arguments.out)
    return results


def main() -> int:
    arguments = _arguments()
    try:
        plans = selection.select(arguments.bed, arguments.work, arguments.stack, arguments.target)
        if arguments.command == "list":
            _list(plans)
            return 0
        if arguments.docs:
            docs.check(ROOT)  # now, and not after minutes of measuring
        if arguments.command == "run":
            results = _run(plans, arguments)
        else:
            results = Results.load(arguments.out / "results.json")
        for part in (tables.figures, tables.problems, tables.targets, tables.about):
            print(part(results), end="\n\n")
        if arguments.docs:
            docs.refresh(results, ROOT)
    except (ValueError, OSError, Unavailable) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0 if targets.passed(results) else 1


if __name__ == "__main__":
    sys.exit(main())
