"""Runs the MPI programs of tests/mpi, and reads what they print.

Keyword arguments that are not named here are plait's settings, as for `over_plait`.
"""

import re
import uuid
from collections.abc import Mapping, Sequence

from .cluster import Bed
from .launch import Transport, mpirun, over_plait
from .node import Node
from .process import Process, Result, resident_bytes
from .product import MPI_SOURCES
from .stacks import OMPI4, Stack

KIB, MIB = 1 << 10, 1 << 20
HOSTS = ("node-a", "node-b", "node-c", "node-d")
POLICIES = ("adaptive", "round-robin", "sticky", "hashed")
SMALL_AND_LARGE = (8, 1000, MIB, 0, 20_000, 300_000, 4, 60_000)


def start(
    bed: Bed,
    program: str,
    *arguments: object,
    stack: Stack = OMPI4,
    ranks: int | Sequence[int] = 1,
    bound: float = 120,
    env: Mapping[str, str] | None = None,
    **settings: object,
) -> Process:
    """Starts tests/mpi/PROGRAM.c over plait, for at most `bound` seconds."""
    command = [stack.compile(MPI_SOURCES / f"{program}.c"), *arguments]
    return mpirun(bed, stack, command, over_plait(**settings), ranks=ranks, env=env, timeout=bound)


def misplaced(result: Result) -> tuple[int, int]:
    """From the ordering program: how many values were out of place, and of how many."""
    match = re.search(r"misplaced (\d+) of (\d+)", result.stdout)
    assert match, str(result)
    return int(match[1]), int(match[2])


def notices(output: Result | Process) -> list[str]:
    """The lines that plait wrote to stderr."""
    return re.findall(r"^plait: (.*)$", output.stderr, re.MULTILINE)


def shares(node: Node) -> list[float]:
    """Each rail's part of all that the node has sent."""
    sent = [traffic.sent for traffic in node.traffic().values()]
    return [count / sum(sent) for count in sent]


def flow(
    sizes: Sequence[int] = SMALL_AND_LARGE, *, source: int = 0, to: int = 1, **options: int
) -> str:
    """Describes a flow for `Stream`; mpi/stream.c lists the options."""
    more = "".join(f" {name}={value}" for name, value in options.items())
    return f"from={source} to={to} sizes={','.join(map(str, sizes))}{more}"


class Gate:
    """A file that ranks wait for."""

    def __init__(self, bed: Bed) -> None:
        self._inside = f"/run/bed/gate-{uuid.uuid4().hex}"
        self._outside = bed.nodes[0].path(self._inside)

    def __str__(self) -> str:
        return self._inside

    def open(self) -> None:
        self._outside.touch()


def resident_bytes_of_a_rail(bed: Bed, stack: Stack) -> float:
    """What each further rail adds to a rank that has met a peer, and idles."""

    def resident(nics: Sequence[str]) -> int:
        done = Gate(bed)
        story = "0-1 barrier", "0 say met", f"0-1 await {done}"
        command = [stack.compile(MPI_SOURCES / "steps.c"), *story]
        job = mpirun(bed, stack, command, over_plait(rails=f"shm+tcp:{','.join(nics)}"))
        job.expect("met")
        size = resident_bytes(job.rank_pid(0))
        done.open()
        job.wait().check()
        return size

    nics = list(bed.nodes[0].nics)
    return (resident(nics) - resident(nics[:1])) / (len(nics) - 1)


class Stream:
    """A running job of mpi/stream.c, which fails at the first message that is wrong."""

    def __init__(
        self,
        bed: Bed,
        *flows: str,
        stack: Stack = OMPI4,
        ranks: int | Sequence[int] = 1,
        bound: float = 120,
        env: Mapping[str, str] | None = None,
        **settings: object,
    ) -> None:
        self._stop = Gate(bed)
        self._flows = len(flows)
        self.job = start(
            bed,
            "stream",
            self._stop,
            *flows,
            stack=stack,
            ranks=ranks,
            bound=bound,
            env=env,
            **settings,
        )

    def delivered(self, source: int = 0, to: int = 1) -> int:
        counts = re.findall(rf"rank {to}: (\d+) messages from {source} ", self.job.stdout)
        return int(counts[-1]) if counts else 0

    def goes_on(self, source: int = 0, to: int = 1, messages: int = 64) -> None:
        """Waits until more messages have arrived than can have been on their way."""
        goal = self.delivered(source, to) + messages
        self.job.until(lambda: self.delivered(source, to) >= goal, f"messages to rank {to}")

    def uses(self, node: Node, *nics: str, timeout: float = 30) -> None:
        """Waits until `node` has sent more on each of `nics` than probes would explain."""
        before = node.traffic()
        self.job.until(
            lambda: all(node.traffic(before)[nic].sent > 2 * MIB for nic in nics),
            f"traffic on {', '.join(nics)}",
            timeout,
        )

    def wait(self) -> Result:
        """Waits for flows with a count to end, and checks that each arrived in full."""
        result = self.job.wait().check()
        assert len(re.findall(r": all \d+ messages", result.stdout)) == self._flows, str(result)
        return result

    def finish(self) -> Result:
        """Ends the flows, and checks that each arrived in full."""
        self._stop.open()
        return self.wait()


class Exchange:
    """A running job of mpi/exchange.c, which describes the `options`."""

    def __init__(
        self,
        bed: Bed,
        transport: Transport | None = None,
        *,
        stack: Stack = OMPI4,
        ranks: int | Sequence[int] = 1,
        bound: float = 120,
        **options: int,
    ) -> None:
        self._stop = Gate(bed)
        words = " ".join(f"{name}={value}" for name, value in options.items())
        command = [stack.compile(MPI_SOURCES / "exchange.c"), self._stop, words]
        self.job = mpirun(bed, stack, command, transport, ranks=ranks, timeout=bound)

    def batches(self) -> list[float]:
        """The seconds that each batch has taken so far."""
        return [float(took) for took in re.findall(r"took ([\d.]+) s", self.job.stdout)]

    def goes_on(self, batches: int = 2, timeout: float = 60) -> None:
        goal = len(self.batches()) + batches
        self.job.until(lambda: len(self.batches()) >= goal, "another batch", timeout)

    def finish(self) -> Result:
        self._stop.open()
        return self.job.wait().check()
