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


def shell_words(command: Sequence[object], env: Mapping[str, str]) -> str:
    return shlex.join(["env", *(f"{k}={v}" for k, v in env.items()), *map(str, command)])


class Machine:
    def __init__(self, folder: Path, lifetime: float = 3600) -> None:
        self.folder = folder
        self._jobs = 0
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

    def rdma_packets(self, device: str) -> int:
        """How many packets a device has sent, by the kernel's count."""
        counter = f"/sys/class/infiniband/{device}/ports/1/hw_counters/sent_pkts"
        return int(self.run(shlex.join(["cat", counter])).check().stdout)
