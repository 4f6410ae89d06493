"""Fixtures for the test bed, and the rule for tests that cannot run.

Such a test is skipped with its reason, but fails when CI=true.
"""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

from bed import Bed, Unavailable


@pytest.fixture
def make_bed() -> Iterator[Callable[..., Bed]]:
    """Takes the arguments of `Bed`, and takes the beds down after the test."""
    with contextlib.ExitStack() as beds:
        yield lambda *args, **options: beds.enter_context(Bed(*args, **options))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if call.excinfo is not None and isinstance(call.excinfo.value, Unavailable):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], f"Skipped: {call.excinfo.value}")
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"every test must run when CI=true: {report.longrepr}"
