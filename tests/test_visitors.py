"""A server keeps next to nothing of the clients that have left; see clients/cases/visitors.c."""

import itertools

import pytest

from bed import OMPI4, OMPI5, plait_env, rails
from clients import passed, run_ranks

LIBFABRICS = {"libfabric1": OMPI4, "libfabric2": OMPI5}
FEW, MANY = 200, 10_000
# Killed clients linger until they are found, so a warm-up must last as long to reach the same peak.
LONGEST_WARM_UP = 2000
# Over rails, chance may add a packet buffer or a provider's block, which shows among few clients.
POOLS = 150_000
# The tcp provider of libfabric 1.17 leaks an fi_info for each connection that it accepts.
UPSTREAM_LEAK = 900
VARIANTS = list(
    itertools.product(["network", "node"], ["closed", "killed"], ["removed", "unremoved"])
)


def quick(where, leaving, address):
    """Each variant runs once, and the two of a place and a way to leave differ in libfabric."""
    newer = (leaving == "closed") == (address == "removed")
    return (where, leaving, address, "libfabric2" if newer else "libfabric1", FEW)


@pytest.mark.parametrize(
    ("where", "leaving", "address", "libfabric", "visitors"),
    [
        *(quick(*variant) for variant in VARIANTS),
        *(
            pytest.param(*variant, libfabric, MANY, marks=pytest.mark.long)
            for variant in VARIANTS
            for libfabric in LIBFABRICS
        ),
    ],
)
def test_a_server_forgets_clients_that_have_left(
    make_bed, where, leaving, address, libfabric, visitors
):
    server, other = make_bed(rails(2)).nodes
    allowance = 0
    if where == "network":
        allowance += POOLS if visitors == FEW else 0
        allowance += 2 * UPSTREAM_LEAK * visitors if libfabric == "libfabric1" else 0
    env = {
        "ALLOWANCE": str(allowance),
        **plait_env(rails=server.rails if where == "network" else "shm"),
        **LIBFABRICS[libfabric].libfabric_env,
        "VISITORS": str(visitors),
        "WARM_UP": str(min(visitors, LONGEST_WARM_UP)),
    }
    seconds = 120 + visitors // 20
    words = ["--seconds", seconds, f"visitors.{leaving}_and_{address}_clients_are_forgotten"]
    places = [server, other if where == "network" else server]
    output = passed(run_ranks(places, words, env, timeout=seconds + 30))
    print(output)
    assert f"{visitors} visitors left" in output
