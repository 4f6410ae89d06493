"""Builds the C client of libfabric, and runs its cases with one process for each rank.

A case is selected as TOPIC.CASE, or with its whole TOPIC: the name of its file in cases/.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from bed import Node, Process, Result, compile_c

_HERE = Path(__file__).parent
# Some cases stop a rank for a moment. As its parent, nsenter would stop too, and for good.
_PARENT = ["sh", "-c", '"$@"; exit', "sh"]

SUPPRESSIONS = _HERE / "valgrind.supp"

MESSAGE_TOPICS = ("forms", "matching", "completion", "probe", "cancel", "waiting")
OBJECT_TOPICS = ("addresses", "objects", "threads")
ONE_SIDED_TOPICS = ("rma", "regions", "atomics", "tally", "order")
TOPICS = (*MESSAGE_TOPICS, *OBJECT_TOPICS, *ONE_SIDED_TOPICS)


@cache
def client() -> Path:
    return compile_c(*sorted(_HERE.rglob("*.c")), flags=["-lfabric", "-lm"], name="client")


def run_ranks(
    places: Sequence[Node],
    words: Sequence[object],
    env: Mapping[str, str],
    *,
    under: Sequence[str] = (),
    meanwhile: Callable[[Sequence[Process]], None] = lambda _: None,
    timeout: float = 300,
) -> list[Result]:
    """Runs a rank on each of `places`, under a command such as valgrind if one is given."""
    with tempfile.TemporaryDirectory(dir="/tmp") as meeting:
        command = [*_PARENT, *under, client(), "--meet", meeting, "--ranks", len(places)]
        ranks = [
            node.spawn([*command, "--rank", rank, *words], env, timeout)
            for rank, node in enumerate(places)
        ]
        meanwhile(ranks)
        return [rank.wait() for rank in ranks]


def passed(results: Sequence[Result]) -> str:
    """Fails with every rank's output unless all passed. Gives what rank 0 printed."""
    if not all(result.returncode == 0 and "ok " in result.stdout for result in results):
        raise AssertionError("\n".join(map(str, results)))
    return results[0].stdout
