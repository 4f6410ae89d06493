"""Runs mpi4py's own tests across a bed, with the mpi4py that a stack has installed.

The tests come from the source package of the same version, which pip fetches at run time.
"""

import json
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bed import OMPI4, Bed, Result, Stack, Unavailable, mpirun
from bed.launch import Transport

_RANK = Path(__file__).with_name("rank.py")
# A test that takes longer counts as hung.
_SECONDS_EACH = 60


def fetch_tests(stack: Stack, folder: Path) -> Path:
    """Unpacks the tests under `folder`, unless they are there already."""
    query = [str(stack.python), "-c", "import mpi4py; print(mpi4py.__version__)"]
    installed = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    if installed.returncode != 0:
        raise Unavailable(f"{stack.python} has no mpi4py")
    version = installed.stdout.strip()
    tests = folder / f"mpi4py-{version}"
    if tests.exists():
        return tests
    pip = [str(OMPI4.python), "-m", "pip", "download", "--no-deps", "--no-build-isolation"]
    wanted = ["--no-binary", "mpi4py", "--dest", str(folder), f"mpi4py=={version}"]
    done = subprocess.run([*pip, *wanted], capture_output=True, text=True, timeout=300, check=False)
    if done.returncode != 0:
        raise Unavailable(f"pip cannot fetch the source of mpi4py {version}: {done.stderr[-500:]}")
    tests.mkdir()
    with tarfile.open(folder / f"{tests.name}.tar.gz") as archive:
        for member in archive:
            path = Path(member.name)
            if path.parent == Path(tests.name, "test") and (file := archive.extractfile(member)):
                (tests / path.name).write_bytes(file.read())
    return tests


@dataclass
class Outcomes:
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: dict[str, Result] = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    bed: Bed
    stack: Stack
    tests: Path
    ranks: Sequence[int]
    thread_level: str = "multiple"
    window_hints: Mapping[str, str] = field(default_factory=dict)
    numpy: bool = True  # most tests repeat for each kind of array

    def run(self, patterns: Sequence[str], transport: Transport) -> Outcomes:
        """Runs the tests whose MODULE.CLASS.NAME fits a pattern, and none that begins with ^.

        After a failure it goes on in a new job.
        """
        outcomes = Outcomes()
        while True:
            done = [*outcomes.passed, *outcomes.skipped, *outcomes.failed]
            result, states = self._job(patterns, done, transport)
            outcomes.passed += [name for name, state in states.items() if state == "passed"]
            outcomes.skipped += [name for name, state in states.items() if state == "skipped"]
            unfinished = [name for name, state in states.items() if state == "started"]
            if not unfinished:
                result.check()
                return outcomes
            outcomes.failed[unfinished[0]] = result

    def _job(
        self, patterns: Sequence[str], done: Sequence[str], transport: Transport
    ) -> tuple[Result, dict[str, str]]:
        """Gives each test's state. One that some rank did not finish stays `started`."""
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            plan = Path(folder, "plan.json")
            # Over any provider, Open MPI 4.1 never ends a synchronous send that MPI_Mrecv takes.
            options = {"thread_level": self.thread_level, "recv_mprobe": self.stack != OMPI4}
            contents = {
                "patterns": list(patterns),
                "done": done,
                "options": options,
                "window_hints": self.window_hints,
                "hidden_modules": [] if self.numpy else ["numpy"],
                "seconds": _SECONDS_EACH,
            }
            plan.write_text(json.dumps(contents))
            command = [self.stack.python, _RANK, self.tests, folder, plan]
            job = mpirun(self.bed, self.stack, command, transport, ranks=self.ranks, timeout=3600)
            result = job.wait()
            states: dict[str, str] = {}
            for log in Path(folder).glob("*.log"):
                lines = map(str.split, log.read_text().splitlines())
                for name, state in {name: state for state, name in lines}.items():
                    if states.get(name) != "started":
                        states[name] = state
            return result, states
