"""Puts a run's tables and plots into the manual, between `<!-- bench:NAME -->` and
`<!-- /bench:NAME -->`. Text outside those markers is never touched."""

import re
from collections.abc import Callable
from pathlib import Path

from . import plots, tables
from .plan import BEDS
from .results import Results


def _images(results: Results) -> str:
    charts = plots.charts(results).items()
    return "\n\n".join(f"![{chart.title}](plots/{name}.svg)" for name, chart in charts)


_PAGES: dict[str, dict[str, Callable[[Results], str]]] = {
    "docs/performance.md": {
        "about": tables.about,
        "targets": tables.targets,
        "plots": _images,
        "figures": tables.figures,
        "problems": tables.problems,
        "settings": tables.settings,
    },
    "README.md": {"headline": tables.headline},
}


def _between_markers(text: str, page: str, name: str) -> tuple[int, int]:
    opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
    found = re.search(f"{opening}(.*?){closing}", text, re.DOTALL)
    if not found:
        raise ValueError(f"{page} lacks the markers {opening} and {closing}")
    return found.span(1)


def check(root: Path) -> None:
    """Raises ValueError if a page lacks a marker."""
    for page, blocks in _PAGES.items():
        for name in blocks:
            _between_markers((root / page).read_text(), page, name)


def refresh(results: Results, root: Path) -> None:
    check(root)
    if missing := {plan.name for plan in BEDS} - {cell.bed for cell in results.cells}:
        raise ValueError(f"the docs need every bed; this run lacks {', '.join(sorted(missing))}")
    for page, blocks in _PAGES.items():
        text = (root / page).read_text()
        for name, block in blocks.items():
            start, end = _between_markers(text, page, name)
            text = f"{text[:start]}\n\n{block(results)}\n\n{text[end:]}"
        (root / page).write_text(text)
    plots.write(results, root / "docs" / "plots")
