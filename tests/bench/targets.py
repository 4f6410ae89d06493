"""The targets, and whether a run met them. Each figure compares stacks on one bed."""

# ruff: noqa: RUF001 (the multiplication signs are meant)

import operator
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .formulas import (
    Formula,
    LeftOut,
    NoFigure,
    best,
    combined,
    median,
    paired,
    pooled,
    recovery_ms,
    worst_step,
)
from .plan import (
    ALLREDUCE_SIZES,
    ALTERNATING_SIZES,
    COLLECTIVE_SIZES,
    CUTS,
    JOB_SIZES,
    LOSSES,
    MAIN_SIZES,
    MODELS,
    NODE_SIZES,
    PING_PONG_SIZES,
    SHARED_CORES,
    SIZES,
    STRIPING_SIZES,
    size_name,
)
from .results import Results
from .stacks import BARE, MODELLED, PEERS, POLICIES, STACKS, STAND_INS

_RELATIONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}
_DIRECT = "plait-direct"
_SUM, _PEER, _RAIL = "× the sum", "× the best peer", "× one bare rail"


@dataclass(frozen=True)
class Target:
    name: str
    work: str
    formula: Formula
    unit: str
    relation: str
    must: float | None
    aim: float | None = None


@dataclass(frozen=True)
class Verdict:
    target: Target
    value: float | None  # None if a stack failed; infinite if plait never got there

    def meets(self, bound: float | None) -> bool:
        if bound is None:
            return True
        return self.value is not None and _RELATIONS[self.target.relation](self.value, bound)


def _spelt(size: str) -> str:
    """8 B for "8", and 4 KiB for "4k"."""
    return f"{size} B" if size.isdigit() else f"{size[:-1]} {size[-1].upper()}iB"


def _of_sum(bed: str, work: str, rails_work: str, stack: str = "plait") -> Formula:
    total = combined(sum, [median(bed, rails_work, rail) for rail in BARE])
    return median(bed, work, stack) / total


def _of_best(bed: str, work: str, others: Sequence[str], metric: str = "mbit") -> Formula:
    return median(bed, work, "plait", metric) / best(bed, work, others, metric)


def _worst_size(bed: str, kind: str, sizes: Sequence[int], others: Sequence[str]) -> Formula:
    return combined(min, [_of_best(bed, f"{kind}-{size_name(size)}", others) for size in sizes])


def _shaped(bed: str) -> Iterator[Target]:
    work, share = f"4 MiB stream, {bed} rails", _of_sum(bed, "stream-4m", "stream-4m")
    yield Target(f"{bed}-4m", work, share, _SUM, "≥", 0.95, 0.99)
    yield Target(f"{bed}-4m-peers", work, _of_best(bed, "stream-4m", PEERS), _PEER, "≥", None, 1)
    for kib in (8, 64):
        work = f"{kib} KiB stream, {bed} rails"
        share = _of_sum(bed, f"stream-{kib}k", f"stream-{kib}k")
        yield Target(f"{bed}-{kib}k", work, share, _SUM, "≥", 0.85, 0.95)
    work, worst = f"worst size, 1 B to 64 MiB, {bed}", _worst_size(bed, "stream", SIZES, BARE)
    yield Target(f"{bed}-sizes", work, worst, "× the best rail", "≥", 0.9, 1)
    for verb in ("write", "read"):
        share = _of_sum(bed, f"{verb}-4m", "stream-4m", _DIRECT)
        yield Target(f"{bed}-{verb}", f"4 MiB {verb}s, {bed} rails", share, _SUM, "≥", 0.95)


def _bandwidth() -> Iterator[Target]:
    yield from _shaped("equal")
    yield from _shaped("unequal")
    work, share = "4 MiB, one at a time, unequal", _of_sum("unequal", "single-4m", "stream-4m")
    yield Target("unequal-single", work, share, _SUM, "≥", 0.8, 0.95)
    work, where = "4 MiB stream, unshaped rails", ("unshaped", "stream-4m")
    yield Target("unshaped", work, paired(*where, BARE), _RAIL, "≥", 0.9)
    yield Target("unshaped-peers", work, paired(*where, PEERS), _PEER, "≥", None, 1)


def _small_messages() -> Iterator[Target]:
    work, where = "8 B latency between nodes", ("equal", "latency-8")
    yield Target("latency", work, paired(*where, BARE, "us"), _RAIL, "≤", 1.12, 1.05)
    yield Target("latency-peers", work, paired(*where, PEERS, "us"), _PEER, "≤", None, 1)
    rate = _of_best("equal", "stream-8", PEERS, "per_second")
    yield Target("rate", "8 B message rate between nodes", rate, _PEER, "≥", 2, 10)
    delay = median("equal", "burst-8", "plait", "us")
    yield Target("burst", "last message of a burst", delay, "µs", "≤", 2000, 200)


def _within_a_node() -> Iterator[Target]:
    work = "8 B latency within a node"
    excess = paired("node", "pingpong-8", ["shm"], "us", _DIRECT, lambda a, b: (a - b) * 1e3)
    yield Target("node-latency", work, excess, "ns over bare shm", "≤", 150)
    of_ob1 = paired("node", "latency-8", ["ob1"], "us")
    yield Target("node-latency-ob1", work, of_ob1, "× ob1", "≤", 1.3, 1)
    work = "4 MiB within a node"
    of_shm = paired("node", "pingpong-4m", ["shm"], plait=_DIRECT)
    yield Target("node-4m", work, of_shm, "× bare shm", "≥", 0.9)
    for size in map(size_name, NODE_SIZES):
        share = paired("node", f"stream-{size}", PEERS)
        yield Target(
            f"node-{size}-peers", f"{_spelt(size)} within a node", share, _PEER, "≥", 1, 1.5
        )


def _together() -> Iterator[Target]:
    for size in map(size_name, PING_PONG_SIZES):
        work, of_ob1 = (
            f"ping-pong of {_spelt(size)}",
            paired("together", f"latency-{size}", ["ob1"], "us"),
        )
        yield Target(f"ping-pong-{size}", work, of_ob1, "× ob1", "≤", 1.05, 0.6)
    for name in ("allreduce", "alltoall"):
        each = [paired("together", f"{name}-{size_name(n)}", PEERS, "us") for n in COLLECTIVE_SIZES]
        work, unit = f"{name} of two ranks, 8 B to 4 MiB", f"{_PEER}, worst size"
        yield Target(name, work, combined(max, each), unit, "≤", None, 1)
    work = "a 4 MiB exchange beside 20 ms of work"
    yield Target(
        "overlap", work, paired("together", "overlap-4m", PEERS, "ms"), _PEER, "≤", None, 1
    )


def _modelled() -> Iterator[Target]:
    """Each side's best round counts: only noise makes a model slower."""
    bed, over_bare = MODELS[0].name, "× one bare NIC"

    def of_bare(work: str, metric: str = "us") -> Formula:
        pick = min if metric == "us" else max
        plait, bare = (pooled(pick, [(bed, work, stack)], metric) for stack in MODELLED)
        return plait / bare

    def target(
        name: str, work: str, formula: Formula, unit: str, relation: str, must: float, aim: float
    ) -> Target:
        return Target(f"model-{name}", f"modelled: {work}", formula, unit, relation, must, aim)

    for size, must, aim in [
        ("8", 1.12, 1.05),
        ("4k", 1.35, 1.15),
        ("16k", 1.6, 1.2),
        ("32k", 1.15, 0.9),
        ("256k", 0.75, 0.6),
        ("1m", 0.45, 0.37),
    ]:
        yield target(
            size, f"{_spelt(size)} latency", of_bare(f"latency-{size}"), over_bare, "≤", must, aim
        )
    for name, work in [("read", "8 B read"), ("read-busy", "8 B read, the target computes")]:
        yield target(name, work, of_bare(f"{name}-8"), over_bare, "≤", 1.15, 1.05)
    yield target(
        "rate", "8 B message rate", of_bare("stream-8", "per_second"), over_bare, "≥", 0.8, 1.5
    )
    for size, must, aim in [("8k", 12, 21), ("64k", 60, 80), ("1m", 95, 98)]:
        speed = pooled(max, [(bed, f"stream-{size}", MODELLED[0])], "gbs_at_most")
        yield target(
            f"stream-{size}",
            f"{_spelt(size)} stream",
            speed,
            "GB/s at most, of 100",
            "≥",
            must,
            aim,
        )
    third = pooled(min, [(bed, "third-8", MODELLED[0])], "us")
    yield target("third", "the third of three quick sends", third, "µs", "≤", 10, 4)
    misses = pooled(max, [(bed, "misses-4m", MODELLED[0])], "misses")
    yield target("misses", "200 messages from one buffer", misses, "misses on a rail", "≤", 2, 1)
    for model in MODELS:
        name, step = (
            f"steps-{model.nics}x{model.gbs}",
            worst_step((model.name, "sweep", MODELLED[0])),
        )
        yield target(name, f"any size, {model}", step, "× a larger message's time", "≤", 1.25, 1.1)


def _device_memory() -> Iterator[Target]:
    on, off = STAND_INS
    work = "stand-in driver: one 16 MiB device message"
    device = median("device", "device-16m", on, "ms")
    of_host = device / median("device", "host-16m", on, "ms")
    yield Target("device-16m", work, of_host, "× a host message", "≤", 1.25, 1.05)
    of_staging = device / median("device", "device-16m", off, "ms")
    yield Target("device-staging", work, of_staging, "× Open MPI's staging", "≤", None, 0.5)
    for bed, where in [("device", "between nodes"), ("device-node", "within a node")]:
        work, cost = (
            f"stand-in driver: 8 B of host memory {where}",
            paired(bed, "latency-8", [off], "us", on),
        )
        yield Target(f"{bed}-host", work, cost, "× without FI_HMEM", "≤", 1.05, 1.01)


def _scale() -> Iterator[Target]:
    for queue in ("posted", "unexpected"):
        name, work = f"match-{queue}", f"a match among 10,000 {queue}"
        cost = median("node", name, _DIRECT, "cost_ratio")
        yield Target(name, work, cost, "× among 10", "≤", 2, 1.2)
    work, key = "100,000 addresses, 8 in use", ("addresses", "addresses", _DIRECT)
    connections = pooled(max, [key], "idle_connections")
    yield Target("addresses-idle", work, connections, "idle connections", "≤", 0)
    yield Target("addresses-memory", work, median(*key, "bytes_each"), "B for each", "≤", 512, 128)
    yield Target("addresses-cost", work, median(*key, "cost_ratio"), "× the cost with 8", "≤", 1.1)
    work, gain = "two threads, an endpoint each", median("threads", "threads", _DIRECT, "gain")
    yield Target("threads", work, gain, "× one thread's rate", "≥", 1.7)


def _faults() -> Iterator[Target]:
    rail, slowed = (median("faults", work, "tcp-r0") for work in ("stream-1m", "slowed-1m"))
    enough = combined(lambda mbit: 0.9 * (3 * mbit[0] + mbit[1]), [rail, slowed])
    time = recovery_ms(("faults", "slowdown", "plait"), enough)
    yield Target("slowdown", "a rail slows tenfold", time, "ms to 90% of the sum", "≤", 1000, 200)
    work, cuts = "a rail is cut", [("faults", name, "plait") for name in CUTS]
    pause = pooled(statistics.median, cuts, "pause_ms")
    yield Target("cut-pause", work, pause, "ms pause, median", "<", 100)
    yield Target("cut-worst", work, pooled(max, cuts, "pause_ms"), "ms pause, worst", "<", None)
    after = pooled(statistics.median, cuts, "after_mbit") / combined(sum, [rail] * 3)
    yield Target("cut-after", work, after, "× the rails left", "≥", 0.9)


def _scenarios() -> Iterator[Target]:
    even = "least ÷ most used rail"
    for stack in POLICIES:
        policy = stack.partition("-")[2] or "adaptive"
        spread = median("crowd", "gather", stack, "evenness")
        yield Target(f"crowd-{policy}", f"eight ranks on a node, {policy}", spread, even, "≥", 0.8)
    for size in map(size_name, ALTERNATING_SIZES):
        spread = median("equal", f"alternate-{size}", "plait", "evenness")
        yield Target(f"alternate-{size}", f"8 B and {size} by turns", spread, even, "≥", 0.8)
    first, fast = ["plait-r0", "tcp-r0"], ["plait-r1", "tcp-r1"]
    for work, bed, kind, sizes, one_rail in [
        ("only just striped, streams", "pair", "stream", STRIPING_SIZES, first),
        ("only just striped, one at a time", "pair", "single", STRIPING_SIZES, first[:1]),
        ("a shared bottleneck", "bottleneck", "stream", MAIN_SIZES, first),
        ("a slow rail added, streams", "slow-fast", "stream", MAIN_SIZES, fast),
    ]:
        worst = _worst_size(bed, kind, sizes, one_rail)
        yield Target(f"{bed}-{kind}", work, worst, "× one rail, worst size", "≥", 0.95, 1)
    work = "a slow rail added, 8 B latency"
    ratio = paired("slow-fast", "latency-8", fast[:1], "us")
    yield Target("slow-fast-latency", work, ratio, "× the fast rail", "≤", 1.25, 1.05)


def _whole_jobs() -> Iterator[Target]:
    for count in JOB_SIZES:
        bed, work = f"ranks-{count}", f"all-to-all of 20 kB, {count} ranks"
        first, later = (paired(bed, "alltoall", ["ob1"], metric) for metric in ("ms", "later_ms"))
        yield Target(bed, work, first, "× ob1", "≤", 1.5, 1)
        yield Target(f"{bed}-later", f"{work}, later rounds", later, "× ob1", "≤", None, 1)
        alarms = pooled(sum, [(bed, name, "plait") for name in ("alltoall", "probes")], "alarms")
        yield Target(f"{bed}-alarms", work, alarms, "alerts, failovers, reopenings", "≤", 0)
        probes = median(bed, "probes", "plait", "probe_percent")
        yield Target(f"{bed}-probes", work, probes, "probes in 100 data packets", "≤", 10, 1)
    clean = median("lossy", "loss-0", "plait-clean")
    for percent in LOSSES:
        name, work = f"loss-{percent}", f"{percent}% loss on one of three rails"
        share = median("lossy", name, "plait") / clean
        yield Target(name, work, share, "× the clean rails", "≥", 0.9, 1)
    for bed in SHARED_CORES:
        works = [f"allreduce-{size_name(size)}" for size in ALLREDUCE_SIZES]
        worst = combined(max, [_of_best(bed, work, ["ob1"], "us") for work in works])
        work = f"allreduce on shared cores, {bed.replace('-', ' ')}"
        yield Target(f"allreduce-{bed}", work, worst, "× ob1, worst size", "≤", 1.5, 1)
    memory = median("idle", "rail-memory", "plait", "megabytes")
    yield Target("rail-memory", "an idle tcp rail", memory, "MB resident", "≤", 4, 2)


_GROUPS = (
    _bandwidth,
    _small_messages,
    _within_a_node,
    _together,
    _modelled,
    _device_memory,
    _scale,
    _faults,
    _scenarios,
    _whole_jobs,
)
TARGETS = {target.name: target for group in _GROUPS for target in group()}


def judge(results: Results) -> list[Verdict]:
    """A verdict for each target whose works were part of the run."""
    verdicts = []
    for target in TARGETS.values():
        try:
            verdicts.append(Verdict(target, target.formula.compute(results)))
        except NoFigure:
            verdicts.append(Verdict(target, None))
        except LeftOut:
            continue
    return verdicts


def passed(results: Results) -> bool:
    """Whether plait ran every work soundly, and met every "must" that was part of the run."""
    sound = all(cell.sound for cell in results.cells if STACKS[cell.stack].is_plait)
    return sound and all(verdict.meets(verdict.target.must) for verdict in judge(results))
