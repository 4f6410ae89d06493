"""The MPI installations that tests run under, and the compiling of C programs for them."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .namespace import PATH
from .product import ROOT, Unavailable

_CFLAGS = ["-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]


def compile_c(*sources: Path, flags: Sequence[str] = (), name: str | None = None) -> Path:
    """Builds a program or library under target/, unless it is there already.

    It is rebuilt when the flags, a source, or a header beside a source changes.
    """
    headers = sorted({header for source in sources for header in source.parent.glob("*.h")})
    digest = hashlib.sha256(repr([_CFLAGS, list(flags)]).encode())
    for path in [*sources, *headers]:
        digest.update(path.read_bytes())
    output = ROOT / "target" / "tests" / digest.hexdigest()[:16] / (name or sources[0].stem)
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        draft = output.parent.with_suffix(f".{os.getpid()}")
        command = ["cc", *_CFLAGS, *map(str, sources), "-o", str(draft), *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"cannot compile {sources[0]}:\n{done.stderr}")
        draft.replace(output)
    return output


@dataclass(frozen=True)
class Stack:
    """An MPI with its libfabric: Debian's, or an environment under $PLAIT_CONDA."""

    name: str
    from_conda: bool
    tcp_provider: str  # what its libfabric calls the native RDM provider for TCP

    def __str__(self) -> str:
        return self.name

    @property
    def prefix(self) -> Path:
        """Where it is installed. Raises Unavailable if it is not."""
        if not self.from_conda:
            if shutil.which("mpirun.openmpi") is None:
                raise Unavailable("Open MPI is not installed: `make test` installs it")
            return Path("/usr")
        folder = os.environ.get("PLAIT_CONDA")
        if not folder or not Path(folder, self.name, "bin", "mpirun").exists():
            raise Unavailable(f"PLAIT_CONDA names no folder with the environment {self.name}")
        return Path(folder, self.name).resolve()

    @property
    def launcher(self) -> Path:
        return self.prefix / "bin" / ("mpirun" if self.from_conda else "mpirun.openmpi")

    @property
    def python(self) -> Path:
        return self.prefix / "bin" / "python3"

    @property
    def libfabric_env(self) -> dict[str, str]:
        """Makes a program that was linked with the system's libfabric load this stack's."""
        return {"LD_LIBRARY_PATH": str(self.prefix / "lib")} if self.from_conda else {}

    @property
    def activation(self) -> dict[str, str]:
        """What Intel MPI's own script sets before a job. The others need nothing."""
        if self != INTEL:
            return {}
        prefix = self.prefix
        return {"I_MPI_ROOT": str(prefix), "PATH": f"{prefix}/bin:{PATH}", **self.libfabric_env}

    def compile(self, *sources: Path, flags: Sequence[str] = ()) -> Path:
        """Builds an MPI program, with the system's compiler."""
        prefix = self.prefix
        if self.from_conda:
            mpi = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
        else:
            query = ["pkg-config", "--cflags", "--libs", "ompi-c"]
            mpi = subprocess.check_output(query, text=True).split()
        return compile_c(*sources, flags=[*mpi, *flags])


OMPI4 = Stack("ompi4", from_conda=False, tcp_provider="net")
OMPI5 = Stack("ompi5", from_conda=True, tcp_provider="tcp")
MPICH = Stack("mpich", from_conda=True, tcp_provider="tcp")
STACKS = (OMPI4, OMPI5, MPICH)
# From PyPI. Only `plait run` starts it.
INTEL = Stack("intel", from_conda=True, tcp_provider="tcp")
