"""A set of Linux namespaces, held open by a process that reads a pipe from this one.

However this process ends, the pipe closes and the kernel takes the namespaces down.
"""

import os
import subprocess
from collections.abc import Sequence

from .product import Unavailable

ROOTLESS = os.geteuid() != 0
PATH = f"{os.environ.get('PATH', '/usr/bin:/bin')}:/usr/sbin:/sbin"

# The first pid is the one seen from outside, as /proc is not yet replaced; $$ is the inner one.
_HOLD = 'set -e; read -r outer _ </proc/self/stat; {setup}; echo "$outer $$"; read -r _'


class Namespace:
    def __init__(self, unshare: Sequence[str], setup: str, *arguments: str) -> None:
        """Runs the shell text `setup`, with `arguments`, under the command `unshare`."""
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-c", _HOLD.format(setup=setup), "sh", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={"PATH": PATH},
            start_new_session=True,
        )
        assert self._holder.stdout is not None
        pids = self._holder.stdout.readline().split()
        if not pids:
            reason = self._holder.communicate()[1].strip()
            raise Unavailable(f"the test bed needs root or user namespaces: {reason}")
        self.pid, self.inner_pid = map(int, pids)
        self._bursts: dict[str, int] = {}

    def enter(self, *kinds: str) -> list[str]:
        """The words to put before a command, to run it in the namespaces of these kinds."""
        user = ["--user", "--preserve-credentials"] if ROOTLESS else []
        return ["nsenter", f"--target={self.pid}", *user, *kinds, "--"]

    def configure(self, command: str, lines: Sequence[str]) -> str:
        """Feeds `lines` to a network tool such as `ip -batch -`, and returns its output."""
        done = subprocess.run(
            [*self.enter("--net"), *command.split()],
            input="".join(f"{line}\n" for line in lines),
            capture_output=True,
            text=True,
            env={"PATH": PATH},
            timeout=60,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"`{command}` failed on {list(lines)}: {done.stderr}")
        return done.stdout

    def ip(self, *lines: str) -> str:
        return self.configure("ip -batch -", lines)

    def shape(self, rates: Sequence[tuple[str, float]]) -> None:
        """Limits what each named interface sends to so many Mbit/s."""
        filters, segments = [], []
        for name, mbit in rates:
            # Half a millisecond of burst rides out late timers, yet lets the rate bind.
            # It never shrinks: a queued packet larger than the burst would block the link for good.
            burst = max(int(mbit * 1e6 / 8 * 0.0005), self._bursts.get(name, 20_000))
            self._bursts[name] = burst
            filters.append(
                f"qdisc replace dev {name} root tbf rate {int(mbit * 1000)}kbit"
                f" burst {burst} limit {4 << 20}"
            )
            # tbf splits, at great cost, any offloaded segment that exceeds the burst.
            segments.append(f"link set dev {name} gso_max_size {min(burst * 3 // 4, 65536)}")
        if rates:
            self.configure("tc -batch -", filters)
            self.ip(*segments)

    def close(self) -> None:
        self._holder.communicate(timeout=60)
