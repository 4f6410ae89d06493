"""A real sshd on each node of a bed, and a client configuration that reaches them by alias.

The servers run unprivileged, with an account and keys of their own, so that they behave alike
with and without root and read nothing from the real user's home.
"""

import contextlib
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from .cluster import Bed
from .namespace import PATH
from .node import Node
from .product import Unavailable

USER = "operator"
PORT = 2222
_ID = 1000

_SERVER = """Port {port}
HostKey "{folder}/key"
AuthorizedKeysFile "{folder}/key.pub"
PidFile none
StrictModes no
UsePAM no
"""

_CLIENT = """Host *
    User {user}
    Port {port}
    IdentityFile "{folder}/key"
    IdentitiesOnly yes
    IdentityAgent none
    KexAlgorithms curve25519-sha256
    HostKeyAlias bed
    UserKnownHostsFile "{folder}/known_hosts"
"""


class Sshd:
    """The node `node-a` gets the alias `a`, which only `config` knows."""

    def __init__(self, bed: Bed, folder: Path) -> None:
        program = shutil.which("sshd", path=PATH)
        if program is None:
            raise Unavailable("sshd is not installed: `make test` installs it")
        self._bed = bed
        self._folder = folder
        self.config = folder / "ssh_config"
        self._write_files()
        # sshd overwrites its environment, and with it the mark by which a Process finds it.
        tethered = ["unshare", "--fork", "--kill-child"]
        unprivileged = [*tethered, "--user", f"--map-user={_ID}", f"--map-group={_ID}"]
        self.servers = {}
        for node in bed.nodes:
            node.run(["mount", "--bind", folder / "passwd", "/etc/passwd"]).check()
            command = [*unprivileged, program, "-D", "-e", "-f", folder / "sshd_config"]
            self.servers[node.name] = node.spawn(command, timeout=600)
            self.alias(node.name.removeprefix("node-"), node.management.ip)
        for node in bed.nodes:
            self.servers[node.name].until(partial(node.listens_on, PORT), "sshd to listen")

    def alias(self, name: str, target: str) -> None:
        """Makes ssh connect to `target` for `name`, whatever was said before."""
        self.config.write_text(f"Host {name}\n    HostName {target}\n{self.config.read_text()}")

    def running(self, *programs: str) -> list[str]:
        """The nodes on which one of these programs runs, once for each process."""
        nodes = self._bed.nodes
        return [node.name for node in nodes for name in programs for _ in pids(node, name)]

    def _write_files(self) -> None:
        folder = self._folder
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(folder / "key")]
        subprocess.run(keygen, check=True, timeout=60)
        (folder / "known_hosts").write_text(f"bed {(folder / 'key.pub').read_text()}")
        accounts = [("root", 0), (USER, _ID)]
        (folder / "passwd").write_text(
            "".join(f"{name}:*:{uid}:{uid}::{folder}:/bin/sh\n" for name, uid in accounts)
        )
        (folder / "sshd_config").write_text(_SERVER.format(folder=folder, port=PORT))
        self.config.write_text(_CLIENT.format(folder=folder, port=PORT, user=USER))


def pids(node: Node, program: str) -> list[int]:
    """The live processes of this name on a node, however they were started."""
    network = os.readlink(f"/proc/{node.namespace.pid}/ns/net")
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            named = (path / "comm").read_text() == f"{program}\n"
            if named and os.readlink(path / "ns/net") == network:
                found.append(int(path.name))
    return found
