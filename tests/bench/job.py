"""A running job of the benchmark program: it sleeps until it is asked for a measurement.

No call waits without a bound, and every failure says why.
"""

import contextlib
import json
import os
import re
import select
import socket
import struct
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bed import Bed, Node, Process, compile_c, mpirun
from bed import Stack as Mpi

from .stacks import Stack

SOURCES = Path(__file__).parent / "c"
CORES = sorted(os.sched_getaffinity(0))
_WORKS = [
    SOURCES / f"{name}.c"
    for name in (
        "main",
        "stream",
        "latency",
        "one_sided",
        "matching",
        "together",
        "device",
        "payload",
    )
]
_START_SECONDS = 15
_LIFE_SECONDS = 3600

Reply = dict[str, Any]


class Failure(Exception):
    """A stack could not do what it was asked."""


class StartFailure(Failure):
    """A stack does not start at all, so nothing more is asked of it on this bed."""


def last_words(output: str) -> str:
    """The line of a program's output that is most likely to say why it failed."""
    lines = [line.strip() for line in output.splitlines() if re.search(r"\w", line)]
    lines = [line for line in lines if "setpgid" not in line]  # a harmless race in mpirun
    for pattern in (r"^(plait|bench): |panicked", r"(?i)error|fail|signal|unable|cannot", r""):
        for line in lines:
            if re.search(pattern, line):
                return line[:200]
    return "it printed nothing"


@dataclass(frozen=True)
class Setup:
    """A stack on a bed."""

    bed: Bed
    ranks: Sequence[int]  # on each node
    mpi: Mpi
    stack: Stack
    extra: Mapping[str, str]

    @property
    def places(self) -> list[Node]:
        """The node of each rank."""
        pairs = zip(self.bed.nodes, self.ranks, strict=True)
        return [node for node, count in pairs for _ in range(count)]

    def variables(self, node: Node) -> dict[str, str]:
        return {**self.stack.variables(self.mpi, node), **self.extra}

    def spawn(self, rank: int, command: Sequence[object], timeout: float) -> Process:
        """Starts a program that is no MPI program, on that rank's node and core."""
        node = self.places[rank]
        env = {**self.mpi.libfabric_env, **self.variables(node), "BENCH_RANK": str(rank)}
        env["IPATH_NO_BACKTRACE"] = "1"  # or a crash under Debian's libfabric leaves a file here
        return node.spawn(["taskset", "-c", CORES[rank % len(CORES)], *command], env, timeout)


class Job:
    def __init__(self, setup: Setup) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="plait-bench-")
        self._processes: list[Process] = []
        self._ranks: list[socket.socket] = []
        try:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{self._folder.name}/driver")
                listener.listen(len(setup.places))
                self._launch(setup)
                deadline = time.monotonic() + _START_SECONDS + len(setup.places)
                for _ in setup.places:
                    self._readable([listener], deadline)
                    self._ranks.append(listener.accept()[0])
                    self._bind(self._ranks[-1], deadline)
        except Failure as failure:
            self.kill()
            raise StartFailure(f"does not start: {failure}") from None

    @property
    def stderr(self) -> str:
        return "".join(process.stderr for process in self._processes)

    def ask(self, work: str, size: int, count: int, seconds: float) -> None:
        try:
            for rank in self._ranks:
                rank.sendall(f"{work} {size} {count} {seconds}\n".encode())
        except OSError:
            raise Failure(f"ended: {last_words(self.stderr)}") from None

    def answer(self, timeout: float) -> Reply:
        """The ranks' answers as one, with their counts of faults added up."""
        deadline = time.monotonic() + timeout
        merged: Reply = {"misordered": 0, "corrupt": 0}
        waiting = list(self._ranks)
        while waiting and not merged.get("stuck"):
            rank = self._readable(waiting, deadline)
            waiting.remove(rank)
            for name, value in self._line(rank, deadline).items():
                merged[name] = merged[name] + value if name in merged else value
        return merged

    def finish(self) -> None:
        """Lets the ranks close their endpoints, which is when plait writes its statistics."""
        for rank in self._ranks:
            rank.close()
        deadline = time.monotonic() + 3
        while any(process.running for process in self._processes) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.kill()

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
        for rank in self._ranks:
            rank.close()
        self._folder.cleanup()

    def _launch(self, setup: Setup) -> None:
        if setup.stack.level == "libfabric":
            links = [SOURCES / "link_fabric.c", SOURCES / "fabric.c"]
            command = [compile_c(*_WORKS, *links, flags=["-lfabric"]), self._folder.name]
            self._processes += [setup.spawn(rank, command, _LIFE_SECONDS) for rank in (0, 1)]
            return
        launcher = mpirun(
            setup.bed,
            setup.mpi,
            [setup.mpi.compile(*_WORKS, SOURCES / "link_mpi.c"), self._folder.name],
            lambda _, node: setup.variables(node),
            ranks=setup.ranks,
            timeout=_LIFE_SECONDS,
        )
        self._processes.append(launcher)

    def _bind(self, rank: socket.socket, deadline: float) -> None:
        """Pins every thread of a rank to that rank's core."""
        core = CORES[self._line(rank, deadline)["rank"] % len(CORES)]
        pid = struct.unpack("3i", rank.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), {core})

    def _readable(self, sockets: list[socket.socket], deadline: float) -> socket.socket:
        # Waking seldom leaves the cores to the ranks.
        while not (ready := select.select(sockets, [], [], 0.5)[0]):
            if not all(process.running for process in self._processes):
                raise Failure(f"ended: {last_words(self.stderr)}")
            if time.monotonic() > deadline:
                raise Failure(f"hangs: {last_words(self.stderr)}")
        return ready[0]

    def _line(self, rank: socket.socket, deadline: float) -> Reply:
        line = b""
        while not line.endswith(b"\n"):
            try:
                piece = self._readable([rank], deadline).recv(1 << 20)
            except ConnectionResetError:
                piece = b""
            if not piece:
                time.sleep(0.2)  # for the launcher to pass on what the rank printed
                raise Failure(f"ended: {last_words(self.stderr)}")
            line += piece
        reply: Reply = json.loads(line)
        return reply
