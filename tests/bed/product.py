"""Where the built product is, and how to load it and read its statistics."""

import json
import os
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MPI_SOURCES = ROOT / "tests" / "mpi"
BUILD = Path(os.environ.get("PLAIT_BUILD") or ROOT / "target" / "release").resolve()


class Unavailable(Exception):
    """This machine lacks something; a test that meets this is skipped with the reason."""


def _built(name: str) -> Path:
    path = BUILD / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make`, or set PLAIT_BUILD")
    return path


def plait_command() -> Path:
    """The `plait` binary."""
    return _built("plait")


def plait_env(**settings: object) -> dict[str, str]:
    """The variables that select plait; `policy="sticky"` adds FI_PLAIT_POLICY=sticky."""
    return {
        "FI_PROVIDER_PATH": str(_built("libplait-fi.so").parent),
        "FI_PROVIDER": "plait",
        **{f"FI_PLAIT_{name.upper()}": str(value) for name, value in settings.items()},
    }


def read_stats(directory: Path) -> list[dict[str, Any]]:
    """What FI_PLAIT_STATS=directory left, one entry for each endpoint, in order of rank."""
    entries = [json.loads(path.read_text()) for path in sorted(directory.glob("plait-*.json"))]
    return sorted(entries, key=lambda entry: entry["rank"] or 0)
