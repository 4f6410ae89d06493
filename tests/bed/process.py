"""A running command with a time bound, and its result.

Launchers scatter their children over sessions and nodes, so a command's descendants are found
by a mark in their environment.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

Command = Sequence[object]
MARK = "BED_JOB"


def wait_until(condition: Callable[[], object], what: str, timeout: float = 30) -> float:
    """Polls until `condition` holds, and returns the seconds that took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > timeout:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return time.monotonic() - start


@dataclass(frozen=True)
class Result:
    command: str
    returncode: int
    stdout: str
    stderr: str
    seconds: float

    def check(self) -> "Result":
        """Fails, showing all output, unless the command succeeded."""
        if self.returncode != 0:
            raise AssertionError(str(self))
        return self

    def __str__(self) -> str:
        return (
            f"exit status {self.returncode} after {self.seconds:.1f} s: {self.command}\n"
            f"--- stdout\n{self.stdout[-8000:]}\n--- stderr\n{self.stderr[-8000:]}"
        )


def descriptors(pid: int) -> int:
    """How many files a process has open."""
    return len(os.listdir(f"/proc/{pid}/fd"))


def listeners(pid: int) -> int:
    """How many IPv4 TCP ports a process listens on."""
    own = set()
    for name in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()]
    return sum(row[3] == "0A" and f"socket:[{row[9]}]" in own for row in rows)


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def _contents(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="replace")


class Process:
    """Runs `command`, and kills it with its descendants after `timeout` seconds."""

    def __init__(self, command: Command, env: Mapping[str, str], timeout: float) -> None:
        words = [str(word) for word in command]
        self._command = shlex.join(words)
        self._mark = uuid.uuid4().hex
        self._stdout = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (lives as long as self)
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._start = time.monotonic()
        self._expired = False
        self._child = subprocess.Popen(
            words,
            env={**env, MARK: self._mark},
            stdin=subprocess.PIPE,
            stdout=self._stdout,
            stderr=self._stderr,
            bufsize=0,
            start_new_session=True,
        )
        self._timer = threading.Timer(timeout, self._expire)
        self._timer.daemon = True
        self._timer.start()

    @property
    def stdout(self) -> str:
        """What it has printed so far."""
        return _contents(self._stdout)

    @property
    def stderr(self) -> str:
        return _contents(self._stderr)

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def write(self, text: str) -> None:
        """Sends `text` to its standard input."""
        assert self._child.stdin is not None
        self._child.stdin.write(text.encode())

    def until(self, condition: Callable[[], object], what: str, timeout: float = 30) -> float:
        """Like `wait_until`, but fails at once, with the output, if the command ends first."""

        def holds() -> bool:
            was_running = self.running
            if condition():
                return True
            if not was_running:
                raise AssertionError(f"ended while waiting for {what}; {self.wait()}")
            return False

        try:
            return wait_until(holds, what, timeout)
        except TimeoutError as error:
            self.kill()
            raise TimeoutError(f"{error}; {self._result()}") from None

    def expect(self, pattern: str, timeout: float = 30) -> re.Match[str]:
        """Waits for a regular expression to appear on stdout or stderr."""

        def search() -> re.Match[str] | None:
            return re.search(pattern, f"{self.stdout}\n{self.stderr}", re.MULTILINE)

        self.until(search, repr(pattern), timeout)
        match = search()
        assert match is not None
        return match

    def pids(self, *variables: str) -> list[int]:
        """Its live descendants that have each given "NAME=value" in their environment."""
        wanted = {entry.encode() for entry in (f"{MARK}={self._mark}", *variables)}
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if wanted <= set((path / "environ").read_bytes().split(b"\0")):
                    found.append(int(path.name))
        return [pid for pid in found if pid != self._child.pid]

    def rank_pid(self, rank: int) -> int:
        """The process of an MPI rank, for signals and /proc."""
        return min(self.pids(f"OMPI_COMM_WORLD_RANK={rank}") or self.pids(f"PMI_RANK={rank}"))

    @contextlib.contextmanager
    def stopped(self, rank: int) -> Iterator[None]:
        """Keeps an MPI rank from running."""
        pid = self.rank_pid(rank)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def signal(self, number: int) -> None:
        """Signals the command's process group, as a terminal does on Ctrl-C."""
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(pid) == self._child.pid:
                    os.kill(pid, number)

    def kill(self) -> None:
        """Ends it and every descendant."""
        self._timer.cancel()
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        # nsenter mirrors a stopped child, and has to run again to reap it.
        self._child.send_signal(signal.SIGCONT)
        try:
            self._child.wait(timeout=1)
        except subprocess.TimeoutExpired:
            os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()

    def wait(self) -> Result:
        """Waits for the end. Raises TimeoutError, with the output, if the bound ended it."""
        self._child.wait()
        self._timer.cancel()
        if self._expired:
            raise TimeoutError(f"killed at its time bound; {self._result()}")
        return self._result()

    def _expire(self) -> None:
        if self.running:
            self._expired = True
            self.kill()

    def _result(self) -> Result:
        seconds = time.monotonic() - self._start
        return Result(self._command, self._child.wait(), self.stdout, self.stderr, seconds)
