"""A run's plots: bandwidth against size, and bandwidth over time through a fault."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from .faults import OUTAGE_SECONDS
from .plan import SIZES, size_name
from .results import Cell, Results
from .stacks import BARE
from .svg import Chart, Line, render
from .timeline import Timeline

# Colours that stay apart for colour-blind readers.
_COLOURS = {
    "plait": "#0072b2",
    "lnx-per-msg": "#d55e00",
    "ob1": "#009e73",
    "ob1-told": "#009e73",
    "ucx": "#cc79a7",
    "tcp-r0": "#666666",
}
_SIZE_TICKS = {0.0: "1 B", 6: "64 B", 10: "1 KiB", 13: "8 KiB", 16: "64 KiB", 20: "1 MiB"}
_SIZE_TICKS |= {23: "8 MiB", 26: "64 MiB"}


def _line(cells: Sequence[Cell], points: Sequence[tuple[float, float]]) -> Line:
    stack = cells[0].stack
    name = "best rail alone" if stack == "tcp-r0" else stack
    name += " (reorders)" if any(cell.misordered for cell in cells) else ""
    return Line(name, _COLOURS[stack], points, 3 if stack == "plait" else 1.5)


def _by_size(results: Results, bed: str, title: str) -> Chart:
    lines = []
    for stack in _COLOURS:
        found = {size: results.cell(bed, f"stream-{size_name(size)}", stack) for size in SIZES}
        cells = {size: cell for size, cell in found.items() if cell and cell.samples}
        if len(cells) > len(SIZES) / 2:
            points = [(math.log2(size), cell.median("mbit")) for size, cell in cells.items()]
            lines.append(_line(list(cells.values()), points))
    rails = [cell for rail in BARE if (cell := results.cell(bed, "stream-4m", rail))]
    if lines and len(rails) == len(BARE) and all(rail.samples for rail in rails):
        total = sum(rail.median("mbit") for rail in rails)
        ends = [(min(_SIZE_TICKS), total), (max(_SIZE_TICKS), total)]
        lines.append(Line("sum of the rails", "#000000", ends, 1, dashed=True))
    return Chart(title, "message size", "Mbit/s", _SIZE_TICKS, lines)


def _over_time(
    results: Results, work: str, title: str, end: float, events: dict[float, str]
) -> Chart:
    """Shows each stack's first round."""
    lines = []
    for stack in _COLOURS:
        if (cell := results.cell("faults", work, stack)) and cell.samples:
            first = cell.samples[0]
            points = first["curve"] if "curve" in first else Timeline(*first["timeline"]).curve()
            lines.append(_line([cell], points))
    ticks = {tenths / 10: f"{tenths / 10:g}" for tenths in range(-2, round(end * 10) + 1, 2)}
    return Chart(title, "seconds", "Mbit/s", ticks, lines, events)


def _charts(results: Results) -> Iterator[tuple[str, Chart]]:
    yield "equal", _by_size(results, "equal", "Four rails of 1000 Mbit/s")
    yield "unequal", _by_size(results, "unequal", "Rails of 2000, 1000, 500 and 100 Mbit/s")
    events = {0: "cut", OUTAGE_SECONDS: "restored"}
    yield "cut", _over_time(results, "outage", "One of four rails drops everything", 2.2, events)
    title = "One of four rails slows down tenfold"
    yield "slowdown", _over_time(results, "slowdown", title, 1.2, {0: "slows"})


def write(results: Results, folder: Path) -> None:
    """Writes each plot that the run has figures for."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, chart in _charts(results):
        if chart.lines:
            (folder / f"{name}.svg").write_text(render(chart))
