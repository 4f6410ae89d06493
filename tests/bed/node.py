"""One node of a bed: its own network stack, host name, /dev/shm and /sys."""

import os
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .namespace import PATH, Namespace
from .process import Command, Process, Result
from .wiring import Nic

# With arp_ignore and arp_announce, interfaces on one switch answer only for themselves.
_SETUP = """hostname "$1"
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /dev/shm
mount --bind /run/bed/hosts /etc/hosts
cd /proc/sys/net/ipv4/conf
echo 0 >all/rp_filter; echo 0 >default/rp_filter
echo 1 >all/arp_ignore; echo 2 >all/arp_announce"""


@dataclass(frozen=True)
class Traffic:
    """Bytes through an interface, by the kernel's count."""

    sent: int
    received: int

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(self.sent - earlier.sent, self.received - earlier.received)


class Node:
    def __init__(self, hub: Namespace, name: str, nics: Sequence[Nic], management: Nic) -> None:
        self.name = name
        self.nics = {nic.name: nic for nic in nics}
        self.management = management
        unshare = [*hub.enter("--mount", "--pid"), "unshare", "--net", "--uts", "--mount", "--ipc"]
        self.namespace = Namespace(unshare, _SETUP, name)
        self._processes: list[Process] = []

    @property
    def rails(self) -> str:
        """The value of FI_PLAIT_RAILS for shared memory and all interfaces but `mgmt`."""
        return f"shm+tcp:{','.join(self.nics)}" if self.nics else "shm"

    def path(self, inside: str) -> Path:
        """How to reach a path of this node's, such as /dev/shm, from outside."""
        return Path(f"/proc/{self.namespace.pid}/root{inside}")

    def spawn(
        self,
        command: Command,
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        cwd: Path | None = None,
    ) -> Process:
        """Starts a command, with `env` and nothing inherited but PATH and HOME."""
        enter = self.namespace.enter("--net", "--uts", "--mount", "--ipc", "--pid")
        base = {"PATH": PATH, "HOME": os.environ.get("HOME", "/"), "TMPDIR": "/run/bed/tmp"}
        # env sets the variables, so that those of the loader don't act on nsenter itself.
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        words = [*enter, "env", f"--chdir={cwd or Path.cwd()}", *variables, *command]
        self._processes.append(Process(words, base, timeout))
        return self._processes[-1]

    def run(
        self,
        command: Command,
        env: Mapping[str, str] | None = None,
        timeout: float = 60,
        cwd: Path | None = None,
    ) -> Result:
        return self.spawn(command, env, timeout, cwd).wait()

    def listens_on(self, port: int) -> bool:
        """Whether a TCP server is ready on this port."""
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in self._sockets())

    def connections_on(self, nic: str) -> int:
        """How many TCP connections are established from an interface's IPv4 address."""
        address = f"{int.from_bytes(socket.inet_aton(self.nics[nic].ip), sys.byteorder):08X}:"
        return sum(row[1].startswith(address) and row[3] == "01" for row in self._sockets())

    def _sockets(self) -> list[list[str]]:
        tables = Path(f"/proc/{self.namespace.pid}/net").glob("tcp*")
        return [line.split() for table in tables for line in table.read_text().splitlines()]

    def traffic(self, since: Mapping[str, Traffic] | None = None) -> dict[str, Traffic]:
        """The counters of each interface but `mgmt`, less an earlier reading if one is given."""
        counters = self._counters()
        now = {name: counters[name] for name in self.nics}
        return {name: now[name] - since[name] for name in now} if since else now

    def loopback_bytes(self) -> int:
        """What the node has sent to its own addresses, which no rail's counter shows."""
        return self._counters()["lo"].sent

    def _counters(self) -> dict[str, Traffic]:
        lines = Path(f"/proc/{self.namespace.pid}/net/dev").read_text().splitlines()[2:]
        rows = (line.replace(":", " ").split() for line in lines)
        return {row[0]: Traffic(sent=int(row[9]), received=int(row[1])) for row in rows}

    def link_down(self, *nics: str) -> None:
        self.namespace.ip(*(f"link set dev {nic} down" for nic in nics))

    def link_up(self, *nics: str) -> None:
        self.namespace.ip(*(f"link set dev {nic} up" for nic in nics))

    def sysctl(self, **settings: int) -> None:
        """Sets IPv4 settings of all interfaces, such as `rp_filter=2`."""
        for name, value in settings.items():
            self.run(["sh", "-c", f"echo {value} >/proc/sys/net/ipv4/conf/all/{name}"]).check()

    def claim_speeds(self, **mbit: int) -> None:
        """Makes interfaces state these nominal speeds, where a veth states 10000."""
        for nic, speed in mbit.items():
            made_up = f"/run/bed/speed-{self.name}-{nic}"
            self.path(made_up).write_text(f"{speed}\n")
            self.run(["mount", "--bind", made_up, f"/sys/class/net/{nic}/speed"]).check()

    def shape(self, nic: str, mbit: float) -> None:
        """Changes the rate at which an interface sends, at any time."""
        self.namespace.shape([(nic, mbit)])

    def drop_incoming(self, *nics: str, source: "Node | None" = None) -> None:
        """Silently discards the IP packets that arrive on `nics`: all, or one node's."""
        match = ""
        if source is not None:
            addresses = ", ".join(nic.ip for nic in source.nics.values() if nic.address)
            match = f"ip saddr {{ {addresses} }}"
        self.drop_matching(match, *nics)

    def drop_matching(self, match: str, *nics: str) -> None:
        """Silently discards what arrives on `nics` and fits an nftables expression."""
        self._filter(nics, "add rule", f"{match} drop")

    def refuse_incoming(self, *nics: str) -> None:
        """Answers TCP on `nics` as if nothing listened."""
        self._filter(nics, "add rule", "meta l4proto tcp reject with tcp reset")

    def accept_incoming(self, *nics: str) -> None:
        """Undoes all dropping and refusing on `nics`."""
        self._filter(nics, "flush chain")

    def _filter(self, nics: Sequence[str], verb: str, rule: str = "") -> None:
        lines = ["add table inet bed"]
        for nic in nics:
            chain = f"inet bed nic{list(self.nics).index(nic)}"
            lines.append(f"add chain {chain} {{ type filter hook input priority 0; }}")
            lines.append(f"{verb} {chain} " + (f'iifname "{nic}" {rule}' if rule else ""))
        self.namespace.configure("nft -f -", lines)

    def kill_all(self) -> None:
        """Ends every command that was started here and still runs."""
        while self._processes:
            process = self._processes.pop()
            if process.running:
                process.kill()
