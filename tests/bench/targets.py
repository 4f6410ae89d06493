"""The targets, and whether a run met them. Each figure compares medians of one run."""

# ruff: noqa: RUF001 (the multiplication signs are meant)

import math
import operator
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from .plan import ALTERNATING_SIZES, CUTS, MAIN_SIZES, SIZES, STRIPING_SIZES, size_name
from .results import Cell, Results
from .stacks import BARE, PEERS, POLICIES, STACKS
from .timeline import Timeline

_RELATIONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}
_SHAPED = ("equal", "unequal")


class _NotMeasured(Exception):
    """The run lacks a figure that a target needs."""


class _Broken(Exception):
    """plait failed, or broke order or content, in a work that a target needs."""


@dataclass(frozen=True)
class Target:
    work: str
    figure: str
    compute: Callable[[], float]
    relation: str
    must: float | None
    aim: float | None


@dataclass(frozen=True)
class Verdict:
    target: Target
    value: float | None  # None if plait broke; infinite if it never got there

    def meets(self, bound: float | None) -> bool:
        if bound is None:
            return True
        return self.value is not None and _RELATIONS[self.target.relation](self.value, bound)


class _Figures:
    def __init__(self, results: Results) -> None:
        self._results = results

    def cell(self, bed: str, work: str, stack: str = "plait") -> Cell:
        cell = self._results.cell(bed, work, stack)
        if cell and STACKS[stack].is_plait and not cell.sound:
            raise _Broken
        if not cell or not cell.samples:
            raise _NotMeasured
        return cell

    def median(self, bed: str, work: str, metric: str, stack: str = "plait") -> float:
        return self.cell(bed, work, stack).median(metric)

    def of_sum(self, bed: str, work: str, rails_work: str, stack: str = "plait") -> float:
        own = self.median(bed, work, "mbit", stack)
        return own / sum(self.median(bed, rails_work, "mbit", rail) for rail in BARE)

    def ratio(
        self, bed: str, work: str, metric: str, others: Sequence[str], stack: str = "plait"
    ) -> float:
        """The stack's figure over the best among those of the others that ran."""
        own = self.median(bed, work, metric, stack)
        cells = [self._results.cell(bed, work, other) for other in others]
        theirs = [cell.median(metric) for cell in cells if cell and cell.samples]
        if not theirs:
            raise _NotMeasured
        return own / (min(theirs) if metric == "us" else max(theirs))

    def worst_size(self, bed: str, kind: str, sizes: Sequence[int], others: Sequence[str]) -> float:
        return min(self.ratio(bed, f"{kind}-{size_name(size)}", "mbit", others) for size in sizes)

    def rail_mbit(self, work: str) -> float:
        return self.median("faults", work, "mbit", "tcp-r0")

    def recovery_ms(self) -> float:
        lines = [Timeline(*each["timeline"]) for each in self.cell("faults", "slowdown").samples]
        new_sum = 3 * self.rail_mbit("stream-1m") + self.rail_mbit("slowed-1m")
        times = [line.recovery(0.9 * new_sum) for line in lines]
        return statistics.median(math.inf if time is None else time * 1e3 for time in times)

    def of_cuts(self, metric: str, summary: Callable[[list[float]], float]) -> float:
        return summary([v for work in CUTS for v in self.cell("faults", work).values(metric)])

    def after_cuts(self) -> float:
        return self.of_cuts("after_mbit", statistics.median) / (3 * self.rail_mbit("stream-1m"))

    def ns_over_shm(self) -> float:
        own = self.median("node", "pingpong-8", "us", "plait-direct")
        return (own - self.median("node", "pingpong-8", "us", "shm")) * 1e3


def _bandwidth(f: _Figures) -> Iterator[Target]:
    for bed in _SHAPED:
        work = f"4 MiB stream, {bed} rails"
        share = partial(f.of_sum, bed, "stream-4m", "stream-4m")
        yield Target(work, "× the sum", share, "≥", 0.95, 0.99)
        lead = partial(f.ratio, bed, "stream-4m", "mbit", PEERS)
        yield Target(work, "× the best peer", lead, "≥", None, 1)
    share = partial(f.of_sum, "unequal", "single-4m", "stream-4m")
    yield Target("4 MiB, one at a time, unequal rails", "× the sum", share, "≥", 0.8, 0.95)
    for bed in _SHAPED:
        for kib in (8, 64):
            share = partial(f.of_sum, bed, f"stream-{kib}k", f"stream-{kib}k")
            yield Target(f"{kib} KiB stream, {bed} rails", "× the sum", share, "≥", 0.85, 0.95)
        worst = partial(f.worst_size, bed, "stream", SIZES, BARE)
        work = f"worst size from 1 B to 64 MiB, {bed} rails"
        yield Target(work, "× the best rail", worst, "≥", 0.9, 1)
        for operation in ("write", "read"):
            share = partial(f.of_sum, bed, f"{operation}-4m", "stream-4m", "plait-direct")
            yield Target(f"4 MiB {operation}s, {bed} rails", "× the sum", share, "≥", 0.95, None)
    work, against = "4 MiB, unshaped rails", partial(f.ratio, "unshaped", "stream-4m", "mbit")
    yield Target(work, "× one bare rail", partial(against, BARE), "≥", 0.9, None)
    yield Target(work, "× the best peer", partial(against, PEERS), "≥", None, 1)


def _small_messages(f: _Figures) -> Iterator[Target]:
    work, against = "8 B latency between nodes", partial(f.ratio, "equal", "latency-8", "us")
    yield Target(work, "× one bare rail", partial(against, BARE), "≤", 1.25, 1.05)
    yield Target(work, "× the best peer", partial(against, PEERS), "≤", None, 1)
    rate = partial(f.ratio, "equal", "stream-8", "per_second", PEERS)
    yield Target("8 B message rate between nodes", "× the best peer", rate, "≥", 2, 10)
    delay = partial(f.median, "equal", "burst-8", "us")
    yield Target("last message of a burst", "µs", delay, "≤", 2000, 200)


def _within_a_node(f: _Figures) -> Iterator[Target]:
    work = "8 B latency within a node"
    yield Target(work, "ns over bare shm", f.ns_over_shm, "≤", 150, None)
    yield Target(
        work, "× ob1", partial(f.ratio, "node", "latency-8", "us", ["ob1"]), "≤", None, 1.5
    )
    work = "4 MiB within a node"
    of_shm = partial(f.ratio, "node", "pingpong-4m", "mbit", ["shm"], "plait-direct")
    yield Target(work, "× bare shm", of_shm, "≥", 0.9, None)
    lead = partial(f.ratio, "node", "stream-4m", "mbit", PEERS)
    yield Target(work, "× the best peer", lead, "≥", None, 1)


def _scale(f: _Figures) -> Iterator[Target]:
    for queue in ("posted", "unexpected"):
        cost = partial(f.median, "node", f"match-{queue}", "cost_ratio", "plait-direct")
        yield Target(f"a match among 10,000 {queue}", "× among 10", cost, "≤", 2, 1.2)
    work = "100,000 addresses, 8 in use"
    cell = partial(f.cell, "addresses", "addresses", "plait-direct")
    yield Target(
        work, "idle connections", lambda: max(cell().values("idle_connections")), "≤", 0, 0
    )
    yield Target(work, "B for each", lambda: cell().median("bytes_each"), "≤", 512, 128)
    yield Target(work, "× the cost with 8", lambda: cell().median("cost_ratio"), "≤", 1.1, None)


def _faults(f: _Figures) -> Iterator[Target]:
    yield Target("a rail slows tenfold", "ms to 90% of the new sum", f.recovery_ms, "≤", 1000, 200)
    work, pause = "a rail is cut", partial(f.of_cuts, "pause_ms")
    yield Target(work, "ms pause, median", partial(pause, statistics.median), "<", 100, None)
    yield Target(work, "ms pause, worst", partial(pause, max), "<", None, None)
    yield Target(work, "× the rails left", f.after_cuts, "≥", 0.9, None)


def _scenarios(f: _Figures) -> Iterator[Target]:
    even = "least ÷ most used rail"
    for stack in POLICIES:
        spread = partial(f.median, "crowd", "gather", "evenness", stack)
        yield Target(f"eight ranks on a node, {stack}", even, spread, "≥", 0.8, None)
    for name in map(size_name, ALTERNATING_SIZES):
        spread = partial(f.median, "equal", f"alternate-{name}", "evenness")
        yield Target(f"8 B and {name} by turns", even, spread, "≥", 0.8, None)
    for work, bed, kind, sizes, one_rail in [
        ("only just striped, streams", "pair", "stream", STRIPING_SIZES, ["plait-r0", "tcp-r0"]),
        ("only just striped, one at a time", "pair", "single", STRIPING_SIZES, ["plait-r0"]),
        ("a shared bottleneck", "bottleneck", "stream", MAIN_SIZES, ["plait-r0", "tcp-r0"]),
        ("a slow rail added, streams", "slow-fast", "stream", MAIN_SIZES, ["plait-r1", "tcp-r1"]),
    ]:
        worst = partial(f.worst_size, bed, kind, sizes, one_rail)
        yield Target(work, "× one rail, worst size", worst, "≥", 0.95, 1)
    latency = partial(f.ratio, "slow-fast", "latency-8", "us", ["plait-r1"])
    yield Target("a slow rail added, 8 B latency", "× the fast rail", latency, "≤", 1.25, 1.05)


def judge(results: Results) -> tuple[list[Verdict], int]:
    """A verdict for each target that the run has figures for, and the count of the others."""
    figures = _Figures(results)
    verdicts, unmeasured = [], 0
    for group in (_bandwidth, _small_messages, _within_a_node, _scale, _faults, _scenarios):
        for target in group(figures):
            try:
                verdicts.append(Verdict(target, target.compute()))
            except _Broken:
                verdicts.append(Verdict(target, None))
            except _NotMeasured:
                unmeasured += 1
    return verdicts, unmeasured


def passed(results: Results) -> bool:
    """Whether plait ran every work soundly, and met every "must" that was measured."""
    sound = all(cell.sound for cell in results.cells if STACKS[cell.stack].is_plait)
    return sound and all(verdict.meets(verdict.target.must) for verdict in judge(results)[0])
