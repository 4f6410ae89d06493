"""Builds a cluster from its wiring, and breaks and mends whole rails.

Everything lives inside one pid, mount and network namespace, the hub, which also holds the
switches. Nothing of it shows on the machine, so any number of beds can run at once.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from .namespace import ROOTLESS, Namespace
from .node import Node
from .process import MARK, wait_until
from .wiring import Nic, Trunk, Wiring

Fault = Literal["down", "drop"]
MANAGEMENT = "mgmt"
AGENT = "/run/bed/agent"

_HUB_SETUP = "mount -t tmpfs -o mode=755 tmpfs /run; mkdir -p /run/bed/tmp"

# Stands in for ssh: `agent HOST WORDS...` runs shell text there, in a fresh environment.
_AGENT = f"""#!/bin/sh
read -r pid <"/run/bed/$1.pid" || exit 255
shift
exec nsenter --target="$pid" --net --uts --mount --ipc env -i --chdir="$PWD" \\
    PATH="$PATH" HOME="$HOME" TMPDIR="$TMPDIR" {MARK}="${MARK}" sh -c "$*"
"""


class Bed:
    """A running cluster. Besides its wiring, every node has a link `mgmt` for launchers.

    A network of two interfaces is a cable, so that each end sees the other lose its link;
    any other, and all of them with `switched`, go through a switch.
    """

    def __init__(
        self, wiring: Wiring, *, switched: bool = False, trunks: Sequence[Trunk] = ()
    ) -> None:
        user = ["--user", "--map-root-user"] if ROOTLESS else []
        unshare = ["unshare", *user, "--mount", "--net", "--pid", "--fork", "--kill-child"]
        self._hub = Namespace(unshare, _HUB_SETUP)
        self.nodes: list[Node] = []
        try:
            self._add_nodes(wiring)
            self._plug(switched or bool(trunks), trunks)
            self._bring_up()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Bed":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, host: str) -> Node:
        return {node.name: node for node in self.nodes}[host]

    def close(self) -> None:
        for node in self.nodes:
            node.kill_all()
            node.namespace.close()
        self.nodes = []
        self._hub.close()

    def cut(self, *nics: str, how: Fault = "drop") -> None:
        """Cuts the interfaces of these names on every node, silently or by link-down."""
        for node in self.nodes:
            cut = node.link_down if how == "down" else node.drop_incoming
            cut(*(nic for nic in nics if nic in node.nics))

    def lose(self, percent: int, *nics: str) -> None:
        """Every node drops that share of what arrives on these interfaces, at random."""
        for node in self.nodes:
            node.drop_matching(f"numgen random mod 100 < {percent}", *nics)

    def restore(self, *nics: str) -> None:
        """Undoes every kind of cut or loss on these interfaces."""
        for node in self.nodes:
            present = [nic for nic in nics if nic in node.nics]
            node.link_up(*present)
            node.accept_incoming(*present)

    def shape(self, nic: str, mbit: float) -> None:
        """Changes the speed of a rail, in both directions."""
        for node in self.nodes:
            if nic in node.nics:
                node.shape(nic, mbit)

    def _add_nodes(self, wiring: Wiring) -> None:
        shared = Path(f"/proc/{self._hub.pid}/root/run/bed")
        links = {
            host: Nic(MANAGEMENT, MANAGEMENT, f"10.0.0.{number}/24")
            for number, host in enumerate(wiring, start=1)
        }
        hosts = "".join(f"{link.ip} {host}\n" for host, link in links.items())
        (shared / "hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
        (shared / "agent").write_text(_AGENT)
        (shared / "agent").chmod(0o755)
        for host, nics in wiring.items():
            self.nodes.append(Node(self._hub, host, nics, links[host]))
            (shared / f"{host}.pid").write_text(f"{self.nodes[-1].namespace.inner_pid}\n")

    def _plug(self, switched: bool, trunks: Sequence[Trunk]) -> None:
        ends: dict[str, list[str]] = defaultdict(list)
        for node in self.nodes:
            # Explicit indexes fix the order in which a node lists its interfaces. They differ
            # between nodes, as the kernel reports carrier late on a veth with its peer's index.
            first = 1000 * (self.nodes.index(node) + 1)
            for index, nic in enumerate([*node.nics.values(), node.management], start=first):
                ends[nic.network].append(
                    f"name {nic.name} index {index} mtu {nic.mtu} netns {node.namespace.pid}"
                )
        switches = {network: f"switch{number}" for number, network in enumerate(ends)}
        lines = []

        def attach(port: str, network: str) -> None:
            lines.append(f"link set dev {port} addrgenmode none")
            lines.append(f"link set dev {port} master {switches[network]} up")

        for network, members in ends.items():
            if len(members) == 2 and not switched:
                lines.append(f"link add {members[0]} type veth peer {members[1]}")
                continue
            lines.append(f"link add name {switches[network]} type bridge mcast_snooping 0")
            lines.append(f"link set dev {switches[network]} addrgenmode none")
            lines.append(f"link set dev {switches[network]} up")
            for number, member in enumerate(members):
                port = f"{switches[network]}p{number}"
                lines.append(f"link add {member} type veth peer name {port} mtu 9000")
                attach(port, network)
        rates = []
        for number, trunk in enumerate(trunks):
            left, right = f"trunk{number}l", f"trunk{number}r"
            mtu = f"mtu {trunk.mtu}"
            lines.append(f"link add name {left} {mtu} type veth peer name {right} {mtu}")
            attach(left, trunk.left)
            attach(right, trunk.right)
            rates += [(left, trunk.mbit), (right, trunk.mbit)]
        self._hub.ip(*lines)
        self._hub.shape(rates)

    def _bring_up(self) -> None:
        for node in self.nodes:
            lines = ["link set dev lo up"]
            for nic in [*node.nics.values(), node.management]:
                lines.append(f"link set dev {nic.name} addrgenmode none")
                for address in filter(None, [nic.address, *nic.more_addresses]):
                    flags = "nodad" if ":" in address else ""
                    lines.append(f"address add {address} dev {nic.name} {flags}")
                lines.append(f"link set dev {nic.name} up")
            node.namespace.ip(*lines)
            node.namespace.shape([(nic.name, nic.mbit) for nic in node.nics.values() if nic.mbit])
        # libfabric skips an interface until the kernel marks it running.
        wait_until(self._all_running, "the links to come up")

    def _all_running(self) -> bool:
        states = (
            node.path(f"/sys/class/net/{nic}/operstate").read_text()
            for node in self.nodes
            for nic in [*node.nics, MANAGEMENT]
        )
        ports = self._hub.ip("link show type veth")
        return all(state == "up\n" for state in states) and "NO-CARRIER" not in ports
