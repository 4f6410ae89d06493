"""A virtual machine for real verbs, on soft-RoCE devices. It needs no KVM and has no network.

The guest sees the host's files read-only, at the same paths, and may write only in `folder`.
"""

import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from bed import Process, Result
from bed.namespace import PATH

from .image import emulator, write_initramfs

# soft-RoCE knows no network namespaces, so the kernel must put its own addresses on the wire.
_SEND_TO_SELF = (
    "ip rule add priority 100 lookup local",
    "ip rule del priority 0",
    "echo 1 >/proc/sys/net/ipv4/conf/all/accept_local",
    "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore",
)


def shell_words(command: Sequence[object], env: Mapping[str, str]) -> str:
    return shlex.join(["env", *(f"{k}={v}" for k, v in env.items()), *map(str, command)])


class Machine:
    def __init__(self, folder: Path, lifetime: float = 3600) -> None:
        self.folder = folder
        self._jobs = 0
        self._switched: list[str] = []
        write_initramfs(folder / "initramfs", folder)
        share = "local,security_model=none,multidevs=remap"
        command = [
            *emulator(),
            *("-accel", "tcg", "-cpu", "max", "-smp", 2, "-m", "3G"),
            *("-nic", "none", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-initrd", folder / "initramfs"),
            *("-append", "console=ttyS0 quiet panic=-1 mitigations=off ipv6.autoconf=0"),
            *("-virtfs", f"{share},mount_tag=host,path=/,readonly=on"),
            *("-virtfs", f"{share},mount_tag=jobs,path={str(folder).replace(',', ',,')}"),
        ]
        self._qemu = Process(command, {"PATH": PATH}, lifetime)
        self._qemu.until((folder / "ready").exists, "the guest to boot", timeout=300)

    def close(self) -> None:
        self._qemu.kill()

    def run(self, script: str, timeout: float = 600) -> Result:
        """Runs shell text in the guest."""
        self._jobs += 1
        job = self.folder / f"job{self._jobs}"
        job.with_suffix(".sh").write_text(script)
        start = time.monotonic()
        self._qemu.write(f"{job.name}\n")
        self._qemu.until(job.with_suffix(".status").exists, script, timeout)
        status, stdout, stderr = (
            job.with_suffix(suffix).read_text(errors="replace")
            for suffix in (".status", ".out", ".err")
        )
        return Result(script, int(status), stdout, stderr, time.monotonic() - start)

    def add_interface(self, name: str, address: str | None, rdma_device: str | None) -> None:
        """Adds an interface, and a soft-RoCE device on it if one is named."""
        commands = [
            ["ip", "link", "add", name, "mtu", "9000", "type", "dummy"],
            ["ip", "link", "set", name, "addrgenmode", "none"],
            ["ip", "link", "set", name, "up"],
        ]
        if address:
            commands.append(["ip", "address", "add", address, "dev", name])
        if rdma_device:
            commands.append(["rdma", "link", "add", rdma_device, "type", "rxe", "netdev", name])
        self.run(" && ".join(map(shlex.join, commands))).check()

    def add_switched_device(self, device: str, address: str, switch: str) -> None:
        """Adds a soft-RoCE device whose packets cross a bridge. Its port there is pDEVICE."""
        link, port, table = f"n{device}", f"p{device}", str(100 + len(self._switched))
        commands = [] if self._switched else list(_SEND_TO_SELF)
        if switch not in self._switched:
            commands += [f"ip link add {switch} up type bridge"]
        commands += [
            f"ip link add {link} mtu 9000 type veth peer name {port} mtu 9000",
            f"ip link set {link} addrgenmode none",
            f"ip link set {link} up",
            f"ip link set {port} up master {switch}",
            f"ip address add {address}/24 dev {link}",
            f"ip rule add priority 10 iif {link} lookup local",
            f"ip rule add priority 15 from {address} to {address} lookup local",
            f"ip rule add priority 20 from {address} lookup {table}",
            f"ip route add default dev {link} table {table}",
            f"rdma link add {device} type rxe netdev {link}",
        ]
        self.run(" && ".join(commands)).check()
        self._switched.append(switch)

    def rdma_packets(self, device: str) -> int:
        """How many packets a device has sent, by the kernel's count."""
        counter = f"/sys/class/infiniband/{device}/ports/1/hw_counters/sent_pkts"
        return int(self.run(shlex.join(["cat", counter])).check().stdout)
