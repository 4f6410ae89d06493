"""A cancelled MPI receive wakes its waiter, and a cancel that races a match loses nothing."""

import re

import pytest

from bed import STACKS, rails
from bed.programs import start


@pytest.mark.parametrize("waiting", ["wait", "probe"])
@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_a_cancel_from_another_thread_wakes_the_waiter(make_bed, stack, waiting):
    job = start(make_bed(rails(2, hosts=["node-a"])), "cancel", waiting, stack=stack, bound=60)
    assert "the waiter woke" in job.wait().check().stdout


@pytest.mark.parametrize("ranks", [[1, 1], [2, 0]], ids=["two-nodes", "one-node"])
@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_a_race_gives_the_message_or_the_cancellation(make_bed, stack, ranks):
    result = start(make_bed(rails(4)), "cancel", "race", stack=stack, ranks=ranks).wait().check()
    cancelled, matched = map(int, re.search(r"(\d+) cancelled, (\d+) m", result.stdout).groups())
    assert cancelled + matched == 100_000
    assert cancelled > 0
    assert matched > 0
