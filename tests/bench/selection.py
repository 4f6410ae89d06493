"""Narrows the plan to what the command line names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from .plan import BEDS, BedPlan
from .stacks import STACKS
from .targets import TARGETS

Patterns = Sequence[str] | None


def _named(kind: str, patterns: Patterns, choices: Iterable[str]) -> set[str]:
    names = list(dict.fromkeys(choices))
    for pattern in patterns or ():
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"no {kind} matches {pattern!r}; choose from {', '.join(names)}")
    return {name for name in names if any(fnmatchcase(name, p) for p in patterns or ["*"])}


def select(beds: Patterns, works: Patterns, stacks: Patterns, targets: Patterns) -> list[BedPlan]:
    """The part of the plan that passes every filter. Raises ValueError if none does."""
    bed_names = _named("bed", beds, (plan.name for plan in BEDS))
    work_names = _named("work", works, (work.name for plan in BEDS for work in plan.works))
    stack_names = _named("stack", stacks, STACKS)
    target_names = _named("target", targets, TARGETS)
    needed = {key for name in target_names for key in TARGETS[name].formula.needs}

    def wanted(bed: str, work: str, stack: str) -> bool:
        named = bed in bed_names and work in work_names and stack in stack_names
        return named and (not targets or (bed, work, stack) in needed)

    plans = []
    for plan in BEDS:
        kept = [
            replace(work, stacks=chosen)
            for work in plan.works
            if (chosen := [stack for stack in work.stacks if wanted(plan.name, work.name, stack)])
        ]
        plans += [replace(plan, works=kept)] if kept else []
    if not plans:
        raise ValueError("nothing passes all those filters; see `python3 -m bench list`")
    return plans
