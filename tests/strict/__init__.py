"""Builds the test provider, and gives the variables that load it with a personality.

docs/testing.md tells what each personality does, and lists the settings.
"""

import json
import os
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from bed import BUILD, compile_c

PERSONALITIES = ("cxi", "efa", "verbs")

# What plait wants to see before it uses cxi's RDMA.
CXI_RDMA_ENV = {
    "FI_CXI_ENABLE_WRITEDATA": "1",
    "FI_CXI_MR_MATCH_EVENTS": "1",
    "FI_CXI_OPTIMIZED_MRS": "0",
    "FI_CXI_PROV_KEY_CACHE": "0",
}

_MAX_NICS = 32
_NIC_NAMES = {"cxi": "cxi{}", "efa": "efa_{}-rdm", "verbs": "mlx5_{}"}
_PROVIDERS = {"verbs": "verbs;ofi_rxm"}


def nic_name(personality: str, index: int) -> str:
    """The domain of the NIC that lies on the bed's rail of this number."""
    return _NIC_NAMES[personality].format(index)


def provider_name(personality: str) -> str:
    return _PROVIDERS.get(personality, personality)


@cache
def folder(personality: str) -> Path:
    """A folder that holds only the provider with this personality, or with that of "strict"."""
    sources = sorted(Path(__file__).parent.glob("*.c"))
    # Its threads may outlive libfabric's dlclose.
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete", "-lfabric"]
    built = compile_c(*sources, flags=flags, name="provider.so")
    library = built.parent / personality / f"lib{personality}-fi.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        shutil.copy(built, draft)
        draft.replace(library)
    return library.parent


def slingshot_env(nics: int = _MAX_NICS, vni: int = 4711) -> dict[str, str]:
    """What a workload manager sets to give a job a VNI on its first `nics` NICs."""
    return {
        "SLINGSHOT_VNIS": str(vni),
        "SLINGSHOT_DEVICES": ",".join(nic_name("cxi", index) for index in range(nics)),
        "SLINGSHOT_SVC_IDS": ",".join(["7"] * nics),
    }


def personality_env(*personalities: str, vni: bool = True, **settings: object) -> dict[str, str]:
    """Loads plait and these personalities; `nics=8` adds STRICT_NICS=8.

    It goes after `plait_env`, whose FI_PROVIDER_PATH it replaces.
    """
    return {
        "FI_PROVIDER_PATH": ":".join(map(str, [BUILD, *map(folder, personalities)])),
        **(slingshot_env() if vni and "cxi" in personalities else {}),
        **{f"STRICT_{name.upper()}": str(value) for name, value in settings.items()},
    }


def read_counters(directory: Path) -> list[dict[str, Any]]:
    """What `counters=directory` left: one entry for each endpoint that was closed."""
    files = sorted(directory.glob("strict-*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]
