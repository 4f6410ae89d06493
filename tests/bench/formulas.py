"""Figures worked out from a run's medians. Each knows the cells that it reads, so that one
target can be measured alone."""

import itertools
import math
import operator
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .results import Cell, Key, Results
from .stacks import STACKS
from .timeline import Timeline


class LeftOut(Exception):
    """The run did not include a cell that the figure needs."""


class NoFigure(Exception):
    """A cell that the figure needs failed, or plait broke order or content in it."""


@dataclass(frozen=True)
class Formula:
    needs: frozenset[Key]
    compute: Callable[[Results], float]

    def __truediv__(self, other: "Formula") -> "Formula":
        return combined(lambda pair: pair[0] / pair[1], [self, other])


def _cell(results: Results, key: Key) -> Cell:
    cell = results.cell(*key)
    if cell is None:
        raise LeftOut
    if not cell.samples or (STACKS[cell.stack].is_plait and not cell.sound):
        raise NoFigure
    return cell


def combined(how: Callable[[list[float]], float], parts: Sequence[Formula]) -> Formula:
    needs = frozenset(key for part in parts for key in part.needs)
    return Formula(needs, lambda results: how([part.compute(results) for part in parts]))


def pooled(how: Callable[[list[float]], float], keys: Sequence[Key], metric: str) -> Formula:
    """A summary of all rounds of these cells together."""

    def compute(results: Results) -> float:
        return how([value for key in keys for value in _cell(results, key).values(metric)])

    return Formula(frozenset(keys), compute)


def median(bed: str, work: str, stack: str, metric: str = "mbit") -> Formula:
    return pooled(statistics.median, [(bed, work, stack)], metric)


def best(bed: str, work: str, stacks: Sequence[str], metric: str = "mbit") -> Formula:
    """The best median among those of the stacks that ran."""

    def compute(results: Results) -> float:
        if cell := results.best(bed, work, stacks, metric):
            return cell.median(metric)
        raise NoFigure if any(results.cell(bed, work, stack) for stack in stacks) else LeftOut

    return Formula(frozenset((bed, work, stack) for stack in stacks), compute)


def paired(
    bed: str,
    work: str,
    stacks: Sequence[str],
    metric: str = "mbit",
    plait: str = "plait",
    compare: Callable[[float, float], float] = operator.truediv,
) -> Formula:
    """plait against the best of those stacks: the median over samples taken side by side."""
    own, others = (bed, work, plait), best(bed, work, stacks, metric)

    def compute(results: Results) -> float:
        others.compute(results)
        other = results.best(bed, work, stacks, metric)
        assert other is not None
        mine, theirs = _cell(results, own).values(metric), other.values(metric)
        return statistics.median(map(compare, mine, theirs))

    return Formula(others.needs | {own}, compute)


def recovery_ms(key: Key, mbit: Formula) -> Formula:
    """The median time that a cell's streams took to reach a bandwidth."""

    def compute(results: Results) -> float:
        lines = [Timeline(*sample["timeline"]) for sample in _cell(results, key).samples]
        times = [line.recovery(mbit.compute(results)) for line in lines]
        return statistics.median(math.inf if time is None else time * 1e3 for time in times)

    return Formula(mbit.needs | {key}, compute)


def quickest_sweep(cell: Cell) -> list[float]:
    """Each size's least time in any round."""
    return [min(times) for times in zip(*(sample["sweep"] for sample in cell.samples), strict=True)]


def worst_step(key: Key) -> Formula:
    """The most that any message of a sweep takes, over the time of a larger one."""

    def compute(results: Results) -> float:
        times = quickest_sweep(_cell(results, key))
        return max(smaller / larger for smaller, larger in itertools.combinations(times, 2))

    return Formula(frozenset([key]), compute)
