"""The emulator, and the guest's kernel and initial file system.

All come from Debian's packages, unpacked under target/ and never installed, since they may
conflict with what the machine has. Debian's kernel has soft-RoCE.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from bed import ROOT, Unavailable
from bed.namespace import PATH

_UNPACKED = ROOT / "target" / "vm"
_MODULES = "virtio_pci 9pnet_virtio 9p dummy veth bridge crc32_generic rdma_rxe rdma_ucm ib_uverbs"
_PACKAGES = (
    "busybox-static",
    "seabios",
    *(f"qemu-system-{part}" for part in ("x86", "common", "data")),
)


def _output(name: str, *words: object, cwd: Path | None = None) -> str:
    program = shutil.which(name, path=PATH)
    if program is None:
        raise Unavailable(f"{name} is not installed: this needs Debian, and `make test-verbs`")
    return subprocess.check_output([program, *map(str, words)], cwd=cwd, text=True, timeout=600)


def _packages() -> set[str]:
    """The kernel, the programs, and those of the emulator's libraries that the machine lacks."""
    kernel = re.search(
        r"Depends: (linux-image-\S+)", _output("apt-cache", "depends", "linux-image-amd64")
    )
    if kernel is None:
        raise Unavailable("apt does not know linux-image-amd64: this needs Debian on x86-64")
    plan = _output("apt-get", "install", "--simulate", "--no-install-recommends", "qemu-system-x86")
    return {kernel[1], *_PACKAGES, *re.findall(r"^Inst (lib\S+)", plan, re.MULTILINE)}


def _unpacked() -> Path:
    if not _UNPACKED.exists():
        _UNPACKED.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_UNPACKED.parent) as folder:
            draft = Path(folder, "root")
            _output("apt-get", "-qq", "download", *_packages(), cwd=Path(folder))
            for package in Path(folder).glob("*.deb"):
                _output("dpkg-deb", "--extract", package, draft)
            _output("depmod", "--basedir", draft, _release(draft))
            draft.rename(_UNPACKED)
    return _UNPACKED


def _release(unpacked: Path) -> str:
    return next(unpacked.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-")


def emulator() -> list[object]:
    """The words that start QEMU with the guest's kernel."""
    root = _unpacked()
    early, libraries = root / "lib/x86_64-linux-gnu", root / "usr/lib/x86_64-linux-gnu"
    return [
        *("env", f"LD_LIBRARY_PATH={early}:{libraries}", f"QEMU_MODULE_DIR={libraries}/qemu"),
        root / "usr/bin/qemu-system-x86_64",
        *("-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"),
        *("-kernel", root / f"boot/vmlinuz-{_release(root)}"),
    ]


def write_initramfs(archive: Path, jobs_folder: Path) -> None:
    unpacked = _unpacked()
    busybox = next(filter(Path.exists, (unpacked / "bin/busybox", unpacked / "usr/bin/busybox")))
    where = ["--dirname", unpacked, "--set-version", _release(unpacked)]
    plan = _output("modprobe", *where, "--show-depends", "--all", *_MODULES.split())
    modules = dict.fromkeys(re.findall(r"^insmod (.*\.ko)", plan, re.MULTILINE))
    with tempfile.TemporaryDirectory() as folder, archive.open("wb") as output:
        root = Path(folder)
        for name in ("bin", "modules"):
            (root / name).mkdir()
        for order, module in enumerate(modules):
            shutil.copy(module, root / "modules" / f"{order:02}.ko")
        shutil.copy(busybox, root / "bin")
        shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
        (root / "init").chmod(0o755)
        (root / "jobs-folder").write_text(str(jobs_folder))
        names = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
        cpio = [str(busybox), "cpio", "-o", "-H", "newc"]
        subprocess.run(cpio, input=names.encode(), stdout=output, cwd=root, timeout=60, check=True)
