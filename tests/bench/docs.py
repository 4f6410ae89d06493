"""Puts a run's tables and plots into the manual, between `<!-- bench:NAME -->` and
`<!-- /bench:NAME -->`. Text outside those markers is never touched."""

import re
from collections.abc import Mapping
from pathlib import Path

from . import plots, tables
from .results import Results

_PAGES = {
    "docs/performance.md": ("about", "targets", "figures", "problems", "settings"),
    "README.md": ("headline",),
}


def fill(text: str, blocks: Mapping[str, str]) -> str:
    """Raises ValueError if a block has no markers."""
    for name, block in blocks.items():
        opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
        found = re.search(f"{opening}(.*?){closing}", text, re.DOTALL)
        if not found:
            raise ValueError(f"the markers {opening} and {closing} are missing")
        text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
    return text


def refresh(results: Results, root: Path) -> None:
    pages = {}
    for page, names in _PAGES.items():
        blocks = {name: getattr(tables, name)(results) for name in names}
        try:
            pages[page] = fill((root / page).read_text(), blocks)
        except ValueError as error:
            raise ValueError(f"{page}: {error}") from None
    for page, text in pages.items():
        (root / page).write_text(text)
    plots.write(results, root / "docs" / "plots")
