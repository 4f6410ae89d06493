"""The measurements of whole jobs: many ranks, lossy links and shared cores.

Each sample is a new job of tests/mpi/exchange.c, so that none profits from what the last learnt.
"""

import statistics
import tempfile
from pathlib import Path

from bed import read_stats
from bed.programs import Exchange, notices, resident_bytes_of_a_rail

from .job import Failure, last_words
from .trial import MIB, Measure, Sample, Trial

LOSSY_RAIL = "r1"
_SECONDS = 120


def _exchange(trial: Trial, **options: int) -> tuple[list[float], Sample]:
    """The seconds of each batch, and for plait what its ranks have counted."""
    setup = trial.setup
    with tempfile.TemporaryDirectory(prefix="plait-bench-") as folder:
        stats = {"FI_PLAIT_STATS": folder} if setup.stack.is_plait else {}
        exchange = Exchange(
            trial.bed,
            lambda _, node: setup.variables(node) | stats,
            stack=setup.mpi,
            ranks=setup.ranks,
            bound=_SECONDS,
            **options,
        )
        try:
            result = exchange.job.wait()
        except TimeoutError:
            raise Failure(f"hangs: {last_words(exchange.job.stderr)}") from None
        if result.returncode != 0:
            raise Failure(f"ended: {last_words(result.stdout + result.stderr)}")
        ranks = read_stats(Path(folder))
    reopens = sum(rail["reopens"] for rank in ranks for rail in rank["rails"])
    counts = {name: sum(rank[name] for rank in ranks) for name in ("probes", "data_packets")}
    alarms = len(notices(result)) + reopens + sum(rank["failovers"] for rank in ranks)
    return exchange.batches(), counts | {"alarms": alarms} if ranks else {}


def all_to_all(trial: Trial) -> Sample:
    """Five rounds, first contacts and all; and then five rounds at a time."""
    (first, *later), counts = _exchange(trial, size=20_000, rounds=5, batches=4)
    alarms = {"alarms": counts["alarms"]} if counts else {}
    return {"ms": first * 1e3, "later_ms": statistics.median(later) * 1e3, **alarms}


def probes(trial: Trial) -> Sample:
    _, counts = _exchange(trial, size=20_000, rounds=5, batches=1)
    share = counts["probes"] / counts["data_packets"]
    return {"probe_percent": 100 * share, "alarms": counts["alarms"]}


def lossy(percent: int) -> Measure:
    """What each node sends: in the first quarter of the job, and in the rest, stalls and all."""
    size, rounds = 500_000, 200

    def measure(trial: Trial) -> Sample:
        trial.bed.lose(percent, LOSSY_RAIL)
        try:
            (first, *later), _ = _exchange(trial, size=size, rounds=rounds, batches=4)
        finally:
            trial.bed.restore(LOSSY_RAIL)
        megabits = (len(trial.bed.nodes) - 1) * size * rounds * 8e-6
        return {"first_mbit": megabits / first, "mbit": megabits / statistics.mean(later)}

    return measure


def allreduce(size: int) -> Measure:
    def measure(trial: Trial) -> Sample:
        rounds = max(round(trial.scaled(16 * MIB / size)), 1)
        (_, *later), _ = _exchange(trial, allreduce=1, size=size, rounds=rounds, batches=8)
        return {"us": statistics.median(later) / rounds * 1e6}

    return measure


def rail_memory(trial: Trial) -> Sample:
    return {"megabytes": resident_bytes_of_a_rail(trial.bed, trial.setup.mpi) / 1e6}
