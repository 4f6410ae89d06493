"""Takes the samples. On each bed all stacks' jobs stand by, and do each work in turn,
round after round, so that a drift in the machine's speed falls on all alike."""

import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bed import OMPI4, Bed, Unavailable
from bed import Stack as Mpi

from .job import Failure, Setup, StartFailure
from .plan import BedPlan, Work
from .results import Cell, Results
from .stacks import STACKS
from .trial import Trial

_FAILURES_ALLOWED = 3  # for a stack on a bed; each may cost seconds


@dataclass(frozen=True)
class Options:
    mpi: Mpi
    rounds: int
    time_scale: float
    plait_variables: Mapping[str, str]


class _BedRun:
    def __init__(self, plan: BedPlan, bed: Bed, options: Options, results: Results) -> None:
        self._results = results
        self._failures: Counter[str] = Counter()
        self._given_up: dict[str, str] = {}
        self._trials: dict[str, Trial] = {}
        self._cells: dict[tuple[str, str], Cell] = {}
        for work in plan.works:
            for name in work.stacks:
                stack = STACKS[name]
                extra = options.plait_variables if stack.is_plait else {}
                setup = Setup(bed, plan.ranks, options.mpi, stack, extra)
                self._trials.setdefault(name, Trial(setup, options.time_scale))
                self._cells[work.name, name] = Cell(plan.name, work.name, name)
        results.cells += self._cells.values()

    def take_turns(self, work: Work, number: int) -> None:
        first = number % len(work.stacks)
        for name in [*work.stacks[first:], *work.stacks[:first]] * work.repeats:
            cell = self._cells[work.name, name]
            cell.problem = cell.problem or self._given_up.get(name)
            if not cell.problem:
                self._sample(work, cell, number)

    def stop(self) -> None:
        for trial in self._trials.values():
            trial.stop(gently=trial.setup.stack.is_plait)

    def _sample(self, work: Work, cell: Cell, number: int) -> None:
        trial = self._trials[cell.stack]
        trial.round, trial.misordered, trial.corrupt = number, 0, 0
        start = time.monotonic()
        try:
            variables = trial.setup.variables(trial.bed.nodes[0])
            self._results.settings.setdefault(cell.stack, variables)
            cell.samples.append(work.measure(trial))
        except (Failure, Unavailable, FileNotFoundError) as failure:
            trial.stop()
            cell.problem = str(failure)
            print(f"  {cell.stack}, {cell.work}: {failure}", file=sys.stderr)
            self._failures[cell.stack] += 1
            if isinstance(failure, StartFailure | Unavailable | FileNotFoundError):
                self._given_up[cell.stack] = cell.problem
            elif self._failures[cell.stack] == _FAILURES_ALLOWED:
                self._given_up[cell.stack] = f"given up after {_FAILURES_ALLOWED} failures"
        cell.seconds += time.monotonic() - start
        cell.misordered += trial.misordered
        cell.corrupt += trial.corrupt


def run(plans: Sequence[BedPlan], options: Options, results: Results) -> None:
    """Adds to `results` as it goes, so that an interrupted run keeps what it has."""
    for plan in plans:
        if plan.needs_cuda_support and options.mpi == OMPI4:
            print(f"{plan.name}: left out, as it needs Open MPI 5", file=sys.stderr)
            continue
        start = time.monotonic()
        with Bed(plan.wiring, trunks=plan.trunks) as bed:
            bed_run = _BedRun(plan, bed, options, results)
            try:
                for number in range(options.rounds):
                    for work in plan.works:
                        if number == 0 or not work.once:
                            bed_run.take_turns(work, number)
                    elapsed = time.monotonic() - start
                    print(f"{plan.name}: round {number + 1} at {elapsed:.0f} s", file=sys.stderr)
            finally:
                bed_run.stop()
