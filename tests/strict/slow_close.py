"""Cuts a rail under a large transfer, so that plait closes an endpoint that is slow to close."""

import contextlib
import re
from collections.abc import Mapping, Sequence

from bed import Bed, Process, wait_until
from clients import passed, run_ranks


def small_messages_during_a_slow_close(bed: Bed, env: Mapping[str, str]) -> int:
    """Gives the longest gap between two small messages, in ms, from the cut to the close's end."""
    sender = bed.nodes[0]

    def stall_a_rail(ranks: Sequence[Process]) -> None:
        def closes(verb: str) -> int:
            return sum(rank.stderr.count(f"a slow close {verb}") for rank in ranks)

        def cut_in_mid_transfer() -> None:
            before = sender.traffic()
            ranks[0].until(lambda: sender.traffic(before)["r0"].sent > 4_000_000, "traffic on r0")
            bed.cut("r0")

        # A cut that falls between two chunks leaves the rail with no buffer to give back.
        for _ in range(4):
            cut_in_mid_transfer()
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: closes("begins"), "a reopening", timeout=5)
                break
            bed.restore("r0")
        ranks[0].until(lambda: 0 < closes("ends") == closes("begins"), "the end of a slow close")
        ranks[0].write("stop\n")

    case = "hardship.small_messages_go_on_while_a_rail_is_slow_to_close"
    output = passed(run_ranks(bed.nodes, [case], env, meanwhile=stall_a_rail))
    return int(re.findall(r"small messages was (\d+) ms", output)[0])
