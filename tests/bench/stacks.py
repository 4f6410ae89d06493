"""The stacks that are compared, each as the variables that select it at its best."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from bed import OMPI4, Node, Unavailable, over_libfabric, over_plait
from bed import Stack as Mpi
from cuda import OPEN_MPI_ENV, driver_env
from model import bare_env, plait_over_model_env

Variables = Callable[[Mpi, Node], Mapping[str, str]]


@dataclass(frozen=True)
class Stack:
    name: str
    summary: str
    variables: Variables
    level: Literal["mpi", "libfabric"] = "mpi"
    rail: str | None = None  # the one rail that it keeps to

    @property
    def is_plait(self) -> bool:
        return self.name.startswith("plait")


def _bare(rail: str) -> Variables:
    return lambda mpi, node: {
        **over_libfabric()(mpi, node),
        f"FI_{mpi.tcp_provider.upper()}_IFACE": rail,
    }


def _lnx(selection: str) -> Variables:
    def variables(mpi: Mpi, node: Node) -> dict[str, str]:
        if mpi == OMPI4:
            raise Unavailable("LNX needs libfabric 2.x: set PLAIT_CONDA")
        return {
            "OMPI_MCA_pml": "cm",
            "OMPI_MCA_mtl": "ofi",
            "OMPI_MCA_opal_common_ofi_provider_include": "lnx",
            "OMPI_MCA_mtl_ofi_av": "table",
            "OMPI_MCA_mtl_ofi_disable_hmem": "1",
            "FI_PROVIDER": "lnx,shm,tcp,ofi_rxm",
            "FI_LNX_PROV_LINKS": f"shm+tcp;ofi_rxm:{','.join(node.nics)}",
            "FI_LNX_MULTI_RAIL_SELECTION": selection,
        }

    return variables


def _ob1(mpi: Mpi, node: Node) -> dict[str, str]:
    return {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader,tcp" if mpi == OMPI4 else "self,sm,tcp",
        "OMPI_MCA_btl_tcp_if_include": ",".join(node.nics),
    }


def _ob1_told(mpi: Mpi, node: Node) -> dict[str, str]:
    speeds = {f"OMPI_MCA_btl_tcp_bandwidth_{n.name}": f"{n.mbit:.0f}" for n in node.nics.values()}
    return _ob1(mpi, node) | speeds


def _plus(base: Variables, **more: str) -> Variables:
    return lambda mpi, node: {**base(mpi, node), **more}


def _ucx(_: Mpi, node: Node) -> dict[str, str]:
    rails = str(len(node.nics))
    return {
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_osc": "ucx",
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
        "UCX_TLS": "tcp,self,sm",
        "UCX_NET_DEVICES": ",".join(node.nics),
        "UCX_MAX_RNDV_RAILS": rails,
        "UCX_MAX_EAGER_RAILS": rails,
        "UCX_MAX_RMA_RAILS": rails,
    }


def _mrail(_: Mpi, node: Node) -> dict[str, str]:
    return {
        # Debian's own libfabric: 2.x took away the buffered receives that ofi_mrail needs.
        "LD_LIBRARY_PATH": "",
        "FI_PROVIDER": "tcp;ofi_rxm;ofi_mrail",
        "FI_OFI_MRAIL_ADDR": ",".join(nic.ip for nic in node.nics.values()),
        # Its striping, the default above 16 KiB, fails over tcp.
        "FI_OFI_MRAIL_CONFIG": "-1:round-robin",
    }


def _with_stand_in(**settings: object) -> Variables:
    """The driver's copies are as fast as the rails' sum."""

    def variables(mpi: Mpi, node: Node) -> dict[str, str]:
        driver = driver_env(mbit=round(sum(nic.mbit or 0 for nic in node.nics.values())))
        return {**over_plait(**settings)(mpi, node), **OPEN_MPI_ENV, **driver}

    return variables


POLICIES = ("plait", "plait-round-robin", "plait-sticky", "plait-hashed")
BARE = ("tcp-r0", "tcp-r1", "tcp-r2", "tcp-r3")
# No one setting is a peer's best at every size, so each has several.
LNX = ("lnx-per-msg", "lnx-per-peer")
OB1 = ("ob1", "ob1-told", "ob1-told-send", "ob1-told-eager")
UCX = ("ucx", "ucx-default")
MODELLED = ("plait-model", "model-nic")
STAND_INS = ("plait-cuda", "plait-cuda-off")
PEERS = (*LNX, *OB1, *UCX, "mrail")
FAMILIES = {"plait": ("plait",), "one rail": BARE, "LNX": LNX, "ob1": OB1, "UCX": UCX}

STACKS = {
    stack.name: stack
    for stack in [
        Stack("plait", "plait with default settings", over_plait()),
        *(
            Stack(f"plait-{policy}", f"plait, policy {policy}", over_plait(policy=policy))
            for policy in ("round-robin", "sticky", "hashed")
        ),
        *(
            Stack(f"plait-{r}", f"plait on {r} alone", over_plait(rails=f"shm+tcp:{r}"), rail=r)
            for r in ("r0", "r1")
        ),
        Stack("plait-clean", "plait without the lossy rail", over_plait(rails="shm+tcp:r0,r2")),
        Stack("plait-cuda", "plait with FI_HMEM, on the stand-in driver", _with_stand_in()),
        Stack(
            "plait-cuda-off",
            "plait without FI_HMEM, on the stand-in driver: Open MPI stages device memory",
            _with_stand_in(device_memory="off"),
        ),
        Stack("plait-direct", "plait through libfabric, without MPI", over_plait(), "libfabric"),
        *(
            Stack(f"tcp-{r}", f"libfabric's tcp provider on {r} alone", _bare(r), rail=r)
            for r in ("r0", "r1", "r2", "r3")
        ),
        Stack("lnx-per-msg", "LNX, the next rail for each message", _lnx("PER_MSG")),
        Stack("lnx-per-peer", "LNX, one rail for each peer", _lnx("PER_PEER")),
        Stack("ob1", "Open MPI's ob1", _ob1),
        Stack("ob1-told", "ob1, told each rail's speed", _ob1_told),
        Stack(
            "ob1-told-send",
            "ob1-told without its put protocol: for large messages",
            _plus(_ob1_told, OMPI_MCA_btl_tcp_flags="send,inplace,need-ack,need-csum"),
        ),
        Stack(
            "ob1-told-eager",
            "ob1-told with eager messages on the fastest rail: for small messages",
            _plus(_ob1_told, OMPI_MCA_btl_tcp_latency_r0="10"),
        ),
        Stack("ucx", "UCX, rail limits raised", _ucx),
        Stack(
            "ucx-default",
            "UCX with its default rail limits, which keep it off the slowest rails",
            _plus(_ucx, UCX_MAX_EAGER_RAILS="1", UCX_MAX_RNDV_RAILS="2", UCX_MAX_RMA_RAILS="1"),
        ),
        Stack("shm", "libfabric's shm provider", lambda *_: {"FI_PROVIDER": "shm"}, "libfabric"),
        Stack(
            "plait-model",
            "plait over all modelled NICs",
            lambda *_: plait_over_model_env(),
            "libfabric",
        ),
        Stack("model-nic", "one modelled NIC, without plait", lambda *_: bare_env(), "libfabric"),
        Stack("mrail", "libfabric's ofi_mrail, without MPI", _mrail, "libfabric"),
    ]
}
