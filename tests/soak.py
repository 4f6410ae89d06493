"""`make soak`: 16 ranks exchange checked messages while rails lose packets, are cut and flap, and
ranks are stopped. The faults follow from a seed; which packets are lost does not.

It fails if a byte is wrong, the job ends or stands still, or memory or descriptors keep growing.
"""

import argparse
import contextlib
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bed import STACKS, Bed, Stack, Unavailable, rails
from bed.process import descriptors, listeners, resident_bytes
from bed.programs import HOSTS, MIB, Exchange

RANKS_ON_A_NODE = 4
RANKS = RANKS_ON_A_NODE * len(HOSTS)
RAILS = ("r0", "r1", "r2")
# How far the mean of the ranks may rise.
SLACK = {"resident bytes": 8e6, "descriptors": 16}
# A rail's first reopening adds an endpoint that stays. The faults decide when, so it is left out.
SECOND_ENDPOINT = {"resident bytes": 1e6, "descriptors": 10}


@dataclass
class Soak:
    bed: Bed
    exchange: Exchange
    dice: random.Random

    @contextlib.contextmanager
    def loss(self) -> Iterator[str]:
        percent = self.dice.choice([1, 5, 20])
        nics = self.dice.sample(RAILS, self.dice.choice([1, 1, 2]) if percent > 1 else len(RAILS))
        self.bed.lose(percent, *nics)
        yield f"{percent}% loss on {', '.join(nics)}"

    @contextlib.contextmanager
    def cut(self) -> Iterator[str]:
        node = self.dice.choice(self.bed.nodes)
        nics = self.dice.sample(RAILS, self.dice.randint(1, len(RAILS)))
        self.dice.choice([node.link_down, node.drop_incoming])(*nics)
        yield f"{node.name} loses {', '.join(nics)}"

    @contextlib.contextmanager
    def flap(self) -> Iterator[str]:
        nic = self.dice.choice(RAILS)
        for _ in range(self.dice.randint(2, 6)):
            self.bed.cut(nic, how=self.dice.choice(["down", "drop"]))
            time.sleep(self.dice.uniform(0.02, 0.5))
            self.bed.restore(nic)
            time.sleep(self.dice.uniform(0.02, 0.5))
        yield f"{nic} has flapped"

    @contextlib.contextmanager
    def stop(self) -> Iterator[str]:
        rank = self.dice.randrange(RANKS)
        with self.exchange.job.stopped(rank):
            yield f"rank {rank} is stopped"

    def episode(self) -> str:
        """One or two faults at once, and then the job must go on."""
        kinds = self.dice.sample(
            [self.loss, self.cut, self.flap, self.stop], self.dice.randint(1, 2)
        )
        with contextlib.ExitStack() as faults:
            story = "; ".join([faults.enter_context(kind()) for kind in kinds])
            time.sleep(self.dice.uniform(0.1, 4))
        self.bed.restore(*RAILS)
        self.exchange.goes_on()
        time.sleep(self.dice.uniform(0, 2))
        return story


def check_level(name: str, readings: Sequence[float]) -> str:
    """Compares the last quarter with the second: in the first, caches and connections build up."""
    quarter = max(len(readings) // 4, 1)
    early = statistics.median(readings[-3 * quarter :][:quarter])
    late = statistics.median(readings[-quarter:])
    verdict = f"{name} of a rank: {early:,.0f} in the second quarter, {late:,.0f} in the last"
    if late > early + SLACK[name]:
        raise AssertionError(verdict)
    return verdict


def soak(stack: Stack, seed: int, seconds: float, say: Callable[[str], None] = print) -> None:
    gauges = {"resident bytes": resident_bytes, "descriptors": descriptors}
    readings: dict[str, list[float]] = {name: [] for name in gauges}
    with Bed(rails([1000] * len(RAILS), hosts=HOSTS)) as bed:
        exchange = Exchange(
            bed, stack=stack, ranks=RANKS_ON_A_NODE, bound=seconds + 200, size=MIB, mixed=1
        )
        exchange.goes_on(batches=10)
        pids = [exchange.job.rank_pid(rank) for rank in range(RANKS)]
        first_listeners = [listeners(pid) for pid in pids]
        run, began = Soak(bed, exchange, random.Random(seed)), time.monotonic()
        while time.monotonic() < began + seconds:
            story = run.episode()
            reopened = statistics.mean(
                min(max(listeners(pid) - first, 0), len(RAILS))
                for pid, first in zip(pids, first_listeners, strict=True)
            )
            for name, gauge in gauges.items():
                held = statistics.mean(map(gauge, pids))
                readings[name].append(held - reopened * SECOND_ENDPOINT[name])
            memory, files = (values[-1] for values in readings.values())
            state = f"{len(exchange.batches())} batches, {memory / 1e6:.0f} MB, {files:.0f} files"
            say(f"{time.monotonic() - began:5.0f} s: {story} ({state})")
        exchange.finish()
    for name, values in readings.items():
        say(check_level(name, values))


def main() -> int:
    stacks = {stack.name: stack for stack in STACKS}
    parser = argparse.ArgumentParser("python3 -m soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="default: 15")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--mpi", choices=stacks, default="ompi4", help="default: ompi4")
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 10_000:
        parser.error("--minutes must be above 0, and at most 10000")
    try:
        seconds = 60 * arguments.minutes
        soak(stacks[arguments.mpi], arguments.seed, seconds, lambda line: print(line, flush=True))
    except (AssertionError, TimeoutError, Unavailable) as error:
        print(f"soak: seed {arguments.seed}: {error}", file=sys.stderr)
        return 1
    print("passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
