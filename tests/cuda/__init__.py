"""Builds the stand-in for CUDA's driver, and gives the variables that load it.

docs/testing.md tells what it does, and lists the settings.
"""

import json
from functools import cache
from pathlib import Path

from bed import Stack, compile_c

# conda-forge's Open MPI leaves CUDA off unless it is asked.
OPEN_MPI_ENV = {"OMPI_MCA_opal_cuda_support": "1"}

_NAME = "libcuda.so.1"


@cache
def library() -> Path:
    """The driver, alone in its folder."""
    sources = sorted(Path(__file__).parent.glob("*.c"))
    # It must outlast a dlclose, as device memory does.
    linking = f"-Wl,-soname,{_NAME},-z,nodelete,-Bsymbolic"
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", linking, "-lm"]
    return compile_c(*sources, flags=flags, name=_NAME)


def link_flags() -> list[str]:
    """For a program that calls the driver itself."""
    return [str(library()), f"-Wl,-rpath,{library().parent}"]


def driver_env(stack: Stack | None = None, **settings: object) -> dict[str, str]:
    """Lets dlopen find the driver, and a stack's libfabric; `devices=2` adds STANDIN_DEVICES=2."""
    libraries = stack.libfabric_env.values() if stack else ()
    return {
        "LD_LIBRARY_PATH": ":".join([str(library().parent), *libraries]),
        **{f"STANDIN_{name.upper()}": str(value) for name, value in settings.items()},
    }


def read_driver_counters(directory: Path) -> list[dict[str, int]]:
    """What `counters=directory` left: one entry for each process that exited, in order of rank."""
    entries = [json.loads(path.read_text()) for path in sorted(directory.glob("standin-*.json"))]
    return sorted(entries, key=lambda entry: entry["rank"])
