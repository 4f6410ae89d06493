"""A running model/client.c, which sleeps until it is asked for a measurement."""

import contextlib
import json
import sys
from collections.abc import Sequence

from bed import wait_until
from model import Model, client

from .job import CORES, Failure, Reply, Setup, last_words

_LIFE_SECONDS = 3600
_PATIENCE_SECONDS = 15


class ModelJob:
    def __init__(self, setup: Setup, model: Model) -> None:
        if len(CORES) < 2:
            raise Failure("the model needs two cores")
        node = setup.places[0]
        env = {**setup.mpi.libfabric_env, **setup.variables(node), **model.env}
        env["IPATH_NO_BACKTRACE"] = "1"
        self._process = node.spawn([client(), *CORES[:2]], env, _LIFE_SECONDS)
        self._asked = 0

    def ask(self, work: str, seconds: float, sizes: Sequence[int]) -> Reply:
        process = self._process
        self._asked += 1

        def has_answered() -> bool:
            return process.stdout.count("\n") >= self._asked

        with contextlib.suppress(OSError, TimeoutError):
            process.write(f"{work} {seconds} {' '.join(map(str, sizes))}\n")
            limit = seconds * len(sizes) + _PATIENCE_SECONDS
            wait_until(lambda: has_answered() or not process.running, work, limit)
        if not has_answered():
            raise Failure(
                f"{'hangs' if process.running else 'ended'}: {last_words(process.stderr)}"
            )
        reply: Reply = json.loads(process.stdout.splitlines()[-1])
        return reply

    def stop(self, *, gently: bool) -> None:
        """A client that may close its endpoints lets plait write its statistics."""
        if gently:
            with contextlib.suppress(OSError, TimeoutError):
                self._process.write("\n")
                wait_until(lambda: not self._process.running, "the client's end", 3)
            sys.stderr.write(self._process.stderr)
        self._process.kill()
