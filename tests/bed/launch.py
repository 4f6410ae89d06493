"""Launches an MPI job across a bed, with the launcher's own traffic on the management link.

A transport is a set of variables, as each MPI takes all its settings from the environment.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .cluster import AGENT, MANAGEMENT, Bed
from .node import Node
from .process import Command, Process
from .product import plait_command, plait_env
from .stacks import INTEL, MPICH, OMPI5, Stack

Transport = Callable[[Stack, Node], Mapping[str, str]]
"""Gives the variables that choose a transport for a stack's ranks on a node."""


def over_libfabric(provider: str | None = None) -> Transport:
    """MPI over a libfabric provider; by default plain TCP on each node's first rail."""

    def variables(stack: Stack, node: Node) -> dict[str, str]:
        name = provider or stack.tcp_provider
        env = {"FI_PROVIDER": name}
        if name.partition(";")[0] in ("tcp", "net"):
            first = next(iter(node.nics), "lo")
            env |= {"FI_TCP_IFACE": first, "FI_NET_IFACE": first}
        if stack == MPICH:
            return env | {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"}
        return env | {
            "OMPI_MCA_pml": "cm",
            "OMPI_MCA_mtl": "ofi",
            "OMPI_MCA_opal_common_ofi_provider_include": name,
        }

    return variables


def over_plait(**settings: object) -> Transport:
    """MPI over plait, with settings as for `plait_env`.

    `rails` defaults to all of a node's own; `rails=None` leaves the choice to plait.
    """

    def variables(stack: Stack, node: Node) -> dict[str, str]:
        merged = {"rails": node.rails, **settings}
        given = {name: value for name, value in merged.items() if value is not None}
        return {**over_libfabric("plait")(stack, node), **plait_env(**given)}

    return variables


def _launcher_options(stack: Stack) -> list[str]:
    if stack in (MPICH, INTEL):
        return ["-launcher", "rsh", "-launcher-exec", AGENT, "-iface", MANAGEMENT]
    common = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    if stack == OMPI5:
        agent = ["--prtemca", "plm_ssh_agent", AGENT]
        return [*common, *agent, "--prtemca", "prte_if_include", MANAGEMENT]
    return [*common, "--mca", "plm_rsh_agent", AGENT, "--mca", "oob_tcp_if_include", MANAGEMENT]


def is_spawning_confined(stack: Stack) -> bool:
    """Whether a job that spawns must keep to one node.

    Over several, Open MPI 5.0.11's mpirun runs past an array (in `connect_release`) on any
    transport, and so aborts now and then.
    """
    return stack == OMPI5


def plain_line(bed: Bed, stack: Stack, spawns: bool = False) -> list[object]:
    """A launcher with only the flags that take it to the bed's nodes, which get ranks in turn."""
    nodes = bed.nodes[-1:] if spawns and is_spawning_confined(stack) else bed.nodes
    words: list[object] = [stack.launcher, *_launcher_options(stack)]
    if stack in (MPICH, INTEL):
        return [*words, "-hosts", ",".join(node.name for node in nodes), "-ppn", 1]
    hosts = ",".join(f"{node.name}:3" for node in nodes)
    return [*words, "--host", hosts, "--map-by", "node", "--mca", "mpi_yield_when_idle", 1]


def plait_run(
    bed: Bed,
    stack: Stack,
    *words: object,
    env: Mapping[str, str] | None = None,
    plait: Path | None = None,
    options: Sequence[str] = (),
    spawns: bool = False,
    timeout: float = 120,
) -> Process:
    """Starts `plait run OPTIONS` ahead of the plain line and `words`, on the first node's rails."""
    node = bed.nodes[0]
    command = [plait or plait_command(), "run", *options, *plain_line(bed, stack, spawns), *words]
    variables = {"FI_PLAIT_RAILS": node.rails, **stack.activation, **(env or {})}
    return node.spawn(command, variables, timeout)


def mpirun(
    bed: Bed,
    stack: Stack,
    command: Command,
    transport: Transport | None = None,
    *,
    ranks: int | Sequence[int] = 1,
    env: Mapping[str, str] | None = None,
    options: Sequence[str] = (),
    bind: bool = False,
    timeout: float = 120,
    cwd: Path | None = None,
) -> Process:
    """Starts a job, by default over plait, with ranks numbered node by node.

    `ranks` is the count on every node, or on each. `env` goes to the ranks and overrides the
    transport's; `options` go to the launcher. `bind` pins the ranks to the cores in turn.
    """
    transport = transport or over_plait()
    counts = [ranks] * len(bed.nodes) if isinstance(ranks, int) else ranks
    places = [node for node, count in zip(bed.nodes, counts, strict=True) for _ in range(count)]
    cores = sorted(os.sched_getaffinity(0))
    crowded = len(places) > len(cores)
    defaults = {
        "OMPI_MCA_mpi_yield_when_idle": str(int(crowded)),
        "MPIR_CVAR_ENABLE_HEAVY_YIELD": str(int(crowded)),
        # Open MPI's other transports would probe every interface at start-up.
        "OMPI_MCA_btl": "self",
        "OMPI_MCA_osc": "^ucx",
    }
    words: list[object] = [stack.launcher, *_launcher_options(stack), *options]
    if stack == MPICH:
        words += ["-hosts", ",".join(f"{node.name}:1" for node in places)]
    for rank, node in enumerate(places):
        variables = {**defaults, **transport(stack, node), **(env or {})}
        words += [":"] if rank else []
        words += ["-n", 1]
        words += [] if stack == MPICH else ["--host", f"{node.name}:{places.count(node)}"]
        words += ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())]
        words += ["taskset", "--cpu-list", cores[rank % len(cores)]] if bind else []
        words += command
    return places[0].spawn(words, timeout=timeout, cwd=cwd)
