"""Describes the machine and the software that a run measured on."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from bed import Stack as Mpi

from .job import CORES


def _version(mpi: Mpi, program: str, option: str, pattern: str) -> str:
    path = shutil.which(program, path=f"{mpi.prefix}/bin:{os.environ.get('PATH', '')}")
    if path is None:
        return "unknown"
    env = os.environ | mpi.libfabric_env
    done = subprocess.run([path, option], capture_output=True, text=True, env=env, check=False)
    found = re.search(pattern, done.stdout)
    return found[1] if found else "unknown"


def describe(mpi: Mpi) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    versions = {
        "Open MPI": _version(mpi, "ompi_info", "--version", r"Open MPI v(\S+)"),
        "libfabric": _version(mpi, "fi_info", "--version", r"libfabric: (\S+)"),
        "UCX": _version(mpi, "ucx_info", "-v", r"[Vv]ersion:? (\S+)"),
    }
    return {
        "Machine": f"{cpu}, {len(CORES)} cores, Linux {platform.release().partition('-')[0]}",
        "Software": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
