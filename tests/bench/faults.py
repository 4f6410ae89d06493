"""The measurements in which a rail slows down or is cut under a running stream.

plait gets a new job for each, so that no sample profits from what it learnt in the last.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bed import Bed, wait_until
from bed.cluster import Fault

from .job import Failure
from .timeline import Timeline
from .trial import MIB, Measure, Sample, Trial

SLOWDOWN = 10
OUTAGE_SECONDS = 1.0
_LEAD_SECONDS = 0.25


def _rail(trial: Trial) -> str:
    """Each rail in turn, round by round."""
    rails = list(trial.bed.nodes[0].nics)
    return trial.setup.stack.rail or rails[trial.round % len(rails)]


def _speed(trial: Trial) -> float:
    mbit = trial.bed.nodes[0].nics[_rail(trial)].mbit
    assert mbit is not None, "faults need shaped rails"
    return mbit


def _is_up(bed: Bed, rail: str) -> bool:
    states = (node.path(f"/sys/class/net/{rail}/operstate").read_text() for node in bed.nodes)
    return all(state == "up\n" for state in states)


@contextmanager
def _mended_after(trial: Trial, *, keep_job: bool = False) -> Iterator[str]:
    rail = _rail(trial)
    try:
        yield rail
    finally:
        if not keep_job:
            trial.stop()
        trial.bed.restore(rail)
        trial.bed.shape(rail, _speed(trial))
        wait_until(lambda: _is_up(trial.bed, rail), f"{rail} to come up")


def _stream_through(
    trial: Trial,
    size: int,
    seconds: float,
    event: Callable[[], None],
    later: Callable[[], None] = lambda: None,
) -> Timeline:
    """Streams for `seconds` past the event. Time 0 is when the event's command began."""
    count = trial.in_flight(size)
    trial.job.ask("timeline", size, count, _LEAD_SECONDS + seconds)
    time.sleep(_LEAD_SECONDS)
    zero = time.monotonic()
    event()
    took = time.monotonic() - zero
    later()
    reply = trial.answer(seconds + 1, size * count)
    arrivals = [moment - zero for moment in reply["arrivals"]]
    due = arrivals[0] + _LEAD_SECONDS + seconds
    if due - took < seconds / 4:
        raise Failure("the machine is too busy: the fault came as the stream ended")
    return Timeline(size, arrivals, time.monotonic() - zero if reply.get("stuck") else due)


def slowed(trial: Trial) -> Sample:
    """What one rail gives once it has slowed down."""
    trial.bed.shape(_rail(trial), _speed(trial) / SLOWDOWN)
    try:
        return {"mbit": trial.run("stream", MIB, 1, 0.1)["mbit"]}
    finally:
        trial.bed.shape(_rail(trial), _speed(trial))


def slowdown(trial: Trial) -> Sample:
    # No peer measures its rails, so a short look at one shows all, and its job can go on.
    learns = trial.setup.stack.is_plait
    seconds = 1.4 if learns else 0.5
    with _mended_after(trial, keep_job=not learns) as rail:

        def slow_down() -> None:
            for node in trial.bed.nodes:
                node.shape(rail, _speed(trial) / SLOWDOWN)

        line = _stream_through(trial, MIB, seconds, slow_down)
    arrivals = [round(moment, 4) for moment in line.arrivals]
    return {"after_mbit": line.mbit(line.end / 2, line.end), "timeline": [MIB, arrivals, line.end]}


def cut(how: Fault, size: int) -> Measure:
    def measure(trial: Trial) -> Sample:
        with _mended_after(trial) as rail:
            line = _stream_through(trial, size, 0.6, lambda: trial.bed.cut(rail, how=how))
        pause = line.longest_pause(0)
        return {"pause_ms": pause * 1e3, "after_mbit": line.mbit(line.end / 2, line.end)}

    return measure


def outage(trial: Trial) -> Sample:
    """A rail drops everything for a while, then works again."""
    with _mended_after(trial) as rail:

        def restore() -> None:
            time.sleep(OUTAGE_SECONDS)
            trial.bed.restore(rail)

        line = _stream_through(trial, MIB, 2.2, lambda: trial.bed.cut(rail), restore)
    return {"pause_ms": line.longest_pause(0) * 1e3, "curve": line.curve()}
