"""Builds the modelled RDMA NIC and its client. nic.h tells what is modelled."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bed import BUILD, compile_c, plait_env

_HERE = Path(__file__).parent
_CLIENT = _HERE / "client.c"


@dataclass(frozen=True)
class Model:
    nics: int
    gbs: int  # of each NIC, each way
    latency_us: int

    @property
    def name(self) -> str:
        return f"model-{self.nics}x{self.gbs}"

    def __str__(self) -> str:
        return f"{self.nics} NICs of {self.gbs} GB/s and {self.latency_us} µs"

    @property
    def env(self) -> dict[str, str]:
        return {
            "MODEL_NICS": str(self.nics),
            "MODEL_GBS": str(self.gbs),
            "MODEL_LATENCY_NS": str(self.latency_us * 1000),
        }


@cache
def _library() -> Path:
    sources = sorted(set(_HERE.glob("*.c")) - {_CLIENT})
    flags = ["-shared", "-fPIC", "-flto", "-Wl,-Bsymbolic", "-ftls-model=initial-exec", "-lfabric"]
    return compile_c(*sources, flags=flags, name="libmodel-fi.so")


@cache
def client() -> Path:
    opening = _HERE.parent / "bench" / "c" / "fabric.c"
    return compile_c(_CLIENT, opening, flags=[str(_library()), "-lfabric"])


def bare_env() -> dict[str, str]:
    """Selects the first modelled NIC, without plait."""
    return {"FI_PROVIDER_PATH": str(_library().parent), "FI_PROVIDER": "model"}


def plait_over_model_env() -> dict[str, str]:
    """Selects plait over all modelled NICs."""
    return plait_env(rails="model") | {"FI_PROVIDER_PATH": f"{BUILD}:{_library().parent}"}
