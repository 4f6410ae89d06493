"""What a measurement is handed: one stack on one bed, with a job that starts on first use."""

import math
import sys
from collections.abc import Callable, Sequence

from model import Model

from .job import Failure, Job, Reply, Setup, last_words
from .model_job import ModelJob

KIB = 1 << 10
MIB = 1 << 20
_UNSHAPED_MBIT = 1000  # only to size windows and time limits

Sample = Reply
Measure = Callable[["Trial"], Sample]


class Trial:
    def __init__(self, setup: Setup, time_scale: float) -> None:
        self.setup = setup
        self.bed = setup.bed
        self.round = 0
        self.misordered = 0
        self.corrupt = 0
        self._time_scale = time_scale
        self._job: Job | None = None
        self._model_job: ModelJob | None = None
        nics = self.bed.nodes[0].nics.values()
        # One unshaped rail is as fast as four, so there all stacks get the same window.
        used = [nic for nic in nics if not nic.mbit or setup.stack.rail in (None, nic.name)]
        self._speeds = [nic.mbit or _UNSHAPED_MBIT for nic in used]

    @property
    def job(self) -> Job:
        if self._job is None:
            self._job = Job(self.setup)
            if len(self.setup.places) == 2:
                self._warm_up()
        return self._job

    def in_flight(self, size: int) -> int:
        """Enough messages to keep the rails busy, and so few that a slow stack drains soon."""
        seconds = 0.032 if size >= MIB else 0.012
        count = min(math.ceil(sum(self._speeds) * 1e6 / 8 * seconds / size), 4096)
        return count if count < 4 else count + count % 2

    def scaled(self, seconds: float) -> float:
        return seconds * self._time_scale

    def run(self, work: str, size: int, count: int, seconds: float) -> Reply:
        self.job.ask(work, size, count, self.scaled(seconds))
        return self.answer(self.scaled(seconds), size * count)

    def answer(self, seconds: float, bytes_in_flight: int) -> Reply:
        """Waits long enough for all that is in flight to go twice by the slowest rail."""
        drain = min(2 * bytes_in_flight * 8 / (min(self._speeds) * 1e6), 5)
        reply = self.job.answer(seconds + drain + 3)
        self.misordered += reply.pop("misordered")
        self.corrupt += reply.pop("corrupt")
        if reply.get("stuck"):
            if self.setup.stack.is_plait:
                raise Failure(f"the stream is stuck: {last_words(self.job.stderr)}")
            self.stop()
        return reply

    def run_modelled(
        self, model: Model, work: str, sizes: Sequence[int], seconds: float
    ) -> list[Sample]:
        """A sample for each size."""
        if self._model_job is None:
            self._model_job = ModelJob(self.setup, model)
            self._model_job.ask("latency", 0.02, [8, MIB])  # meets the peer on every rail
        reply = self._model_job.ask(work, self.scaled(seconds), sizes)
        self.misordered += reply["misordered"]
        return list(reply["figures"])

    def stop(self, *, gently: bool = False) -> None:
        if self._model_job is not None:
            self._model_job.stop(gently=gently)
            self._model_job = None
        if self._job is None:
            return
        job, self._job = self._job, None
        if gently:
            job.finish()
            sys.stderr.write(job.stderr)
        else:
            job.kill()

    def _warm_up(self) -> None:
        """Makes the connections, and lets TCP and the stack learn the rails."""
        self.run("latency", 8, 8, 0.005)
        self.run("stream", 256 * KIB, self.in_flight(256 * KIB), 0.1)
