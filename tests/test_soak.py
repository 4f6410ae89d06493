"""A short `make soak`."""

import pytest

from bed import OMPI4, OMPI5
from soak import check_level, soak


@pytest.mark.parametrize(
    ("stack", "seed"), [pytest.param(OMPI4, 1, marks=pytest.mark.long), (OMPI5, 2)], ids=str
)
def test_sixteen_ranks_outlast_a_string_of_faults(stack, seed):
    soak(stack, seed, seconds=30)


def test_a_leak_fails_a_soak_and_a_warm_up_does_not():
    assert "60 in the second quarter, 60" in check_level("descriptors", [10, 30] + [60] * 10)
    with pytest.raises(AssertionError):
        check_level("descriptors", range(60, 100))
