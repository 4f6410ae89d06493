"""What plait asks of a NIC's provider, by the counters of the test provider's personalities."""

import pytest

from bed import OMPI4, OMPI5, rails
from bed.programs import start
from strict import personality_env, read_counters


def run_story(make_bed, tmp_path, personality, *story, stack=OMPI5, **settings):
    env = personality_env(personality, counters=tmp_path, **settings)
    start(make_bed(rails(2)), "steps", *story, stack=stack, env=env, rails=None).wait().check()
    return read_counters(tmp_path)


@pytest.mark.parametrize(("personality", "size"), [("verbs", 14_000), ("cxi", 16_384)])
def test_no_packet_crosses_the_providers_eager_limit(make_bed, tmp_path, personality, size):
    """Back-to-back sends share packets, which is how one would grow too large."""
    story = f"0 isend to=1 size={size} count=200", f"1 recv from=0 size={size} count=200"
    closed = run_story(make_bed, tmp_path, personality, *story, "0 waitall")
    assert sum(entry["sends"] for entry in closed) >= 200
    assert sum(entry["sends_over_eager_limit"] for entry in closed) == 0


@pytest.mark.parametrize("stack", [OMPI4, OMPI5], ids=str)
def test_a_verbs_endpoint_pins_a_few_megabytes(make_bed, tmp_path, stack):
    closed = run_story(make_bed, tmp_path, "verbs", "0-1 barrier", stack=stack)
    assert len(closed) == 4
    assert all(1 << 20 < entry["pinned_bytes"] < 8 << 20 for entry in closed), closed


def test_of_32_rails_only_those_with_traffic_are_polled_every_time(make_bed, tmp_path):
    story = "0 ssend to=1 count=20000", "1 recv from=0 count=20000"
    closed = run_story(make_bed, tmp_path, "efa", *story, nics=32)
    for host in {entry["host"] for entry in closed}:
        polls = sorted(entry["polls"] for entry in closed if entry["host"] == host)
        assert len(polls) == 32
        assert sum(polls) < 16 * polls[-1]
