"""Memory stays within the stated caps under a flood, and no correct program deadlocks on one."""

import re

import pytest

from bed import rails, read_stats
from bed.programs import KIB, MIB, start

UNEXPECTED_CAP = 8 * MIB + 512 * KIB  # for each peer: payload, and headers
REORDER_CAP = 4 * MIB
REPLAY_CAP = 4 * MIB
RAIL_BUFFERS = 16 * MIB  # allocated at start, but resident only once they are used


def memory_growth(result, rank):
    before, after = re.findall(rf"rank {rank}: peak memory (\d+) KiB", result.stdout)
    return (int(after) - int(before)) * KIB


@pytest.mark.parametrize("seconds", [3, pytest.param(30, marks=pytest.mark.long)])
def test_a_flooded_receiver_stays_within_its_caps_and_gets_everything(make_bed, tmp_path, seconds):
    # Ranks 1 to 3 share the receiver's node. Each sender has several times the cap to send.
    sizes = [100, 4000, 8000, 100, 4000, 8000, 60_000]
    floods = {
        rank: f"size={size} count={50 * MIB // (size + 128)}"
        for rank, size in enumerate(sizes, start=1)
    }
    story = [
        "0-7 barrier",
        "0-7 memory",
        *(f"{rank} send to=0 {flood}" for rank, flood in floods.items()),
        f"0 sleep ms={seconds * 1000}",
        *(f"0 recv from={rank} {flood}" for rank, flood in floods.items()),
        "0-7 memory",
    ]
    result = start(make_bed(rails(4)), "steps", *story, ranks=4, stats=tmp_path).wait().check()

    receiver = read_stats(tmp_path)[0]
    assert MIB < receiver["peak_unexpected_bytes"] <= 7 * UNEXPECTED_CAP
    assert receiver["deepest_reorder_bytes"] <= REORDER_CAP
    assert memory_growth(result, 0) <= 7 * (UNEXPECTED_CAP + REORDER_CAP) + RAIL_BUFFERS
    for sender in floods:
        assert memory_growth(result, sender) <= REPLAY_CAP + RAIL_BUFFERS


@pytest.mark.parametrize("size", [8, 8000])
@pytest.mark.parametrize("ranks", [[1, 1], [2, 0]], ids=["two-nodes", "one-node"])
def test_the_last_of_ten_caps_of_sends_can_be_received_first(make_bed, ranks, size):
    cap = UNEXPECTED_CAP if size > KIB else 512 * KIB
    backlog = f"size={size} tag=1 count={10 * cap // max(size, 128)}"
    story = [
        f"0 isend to=1 {backlog}",
        "0 isend to=1 tag=2",
        "0 waitall",
        "1 recv from=0 tag=2",
        f"1 recv from=0 {backlog}",
        "1 say got all",
    ]
    job = start(make_bed(rails(4)), "steps", *story, ranks=ranks, bound=60)
    assert "got all" in job.wait().check().stdout


def test_an_unexpected_large_message_costs_the_receiver_only_a_header(make_bed):
    bed = make_bed(rails(4))
    large = f"size={64 * MIB} tag=1"
    story = [
        "0-1 barrier",
        "1 memory",
        f"0 isend to=1 {large}",
        "0 send to=1 tag=2",
        "1 recv from=0 tag=2",
        "1 memory",
        f"1 recv from=0 {large}",
        "0 waitall",
    ]
    assert memory_growth(start(bed, "steps", *story).wait().check(), 1) < 4 * MIB
