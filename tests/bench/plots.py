"""A run's plots: bandwidth against size, and bandwidth over time through a fault."""

import math
from collections.abc import Sequence
from pathlib import Path

from .faults import OUTAGE_SECONDS
from .formulas import quickest_sweep
from .plan import MODELS, SIZES, SWEEP_SIZES, size_name
from .results import Cell, Results
from .stacks import BARE, FAMILIES, MODELLED
from .svg import Chart, Line, render
from .timeline import Timeline

# Colours that stay apart for colour-blind readers.
_COLOURS = dict(zip(FAMILIES, ["#0072b2", "#666666", "#d55e00", "#009e73", "#cc79a7"], strict=True))
_SIZE_TICKS = {0.0: "1 B", 6: "64 B", 10: "1 KiB", 13: "8 KiB", 16: "64 KiB", 20: "1 MiB"}
_SIZE_TICKS |= {23: "8 MiB", 26: "64 MiB"}


def _line(family: str, cells: Sequence[Cell], points: Sequence[tuple[float, float]]) -> Line:
    name = family + (" (reorders)" if any(cell.misordered for cell in cells) else "")
    return Line(name, _COLOURS[family], points, 3 if family == "plait" else 1.5)


def _by_size(results: Results, bed: str, title: str) -> Chart:
    """Shows each peer, and the one rail, at its best for each size."""
    lines = []
    for family, stacks in FAMILIES.items():
        found = {n: results.best(bed, f"stream-{size_name(n)}", stacks, "mbit") for n in SIZES}
        cells = {size: cell for size, cell in found.items() if cell}
        if len(cells) > len(SIZES) / 2:
            points = [(math.log2(size), cell.median("mbit")) for size, cell in cells.items()]
            lines.append(_line(family, list(cells.values()), points))
    rails = [cell for rail in BARE if (cell := results.cell(bed, "stream-4m", rail))]
    if lines and len(rails) == len(BARE) and all(rail.samples for rail in rails):
        total = sum(rail.median("mbit") for rail in rails)
        ends = [(min(_SIZE_TICKS), total), (max(_SIZE_TICKS), total)]
        lines.append(Line("sum of the rails", "#000000", ends, 1, dashed=True))
    return Chart(title, "message size", "Mbit/s", _SIZE_TICKS, lines)


def _modelled(results: Results) -> Chart:
    lines = []
    for model, colour in zip(MODELS, _COLOURS.values(), strict=False):
        cells = [results.cell(model.name, "sweep", stack) for stack in MODELLED]
        sweeps = [quickest_sweep(cell) for cell in cells if cell and cell.samples]
        if len(sweeps) == len(MODELLED):
            rows = zip(SWEEP_SIZES, *sweeps, strict=True)
            points = [(math.log2(size), 100 * plait / bare) for size, plait, bare in rows]
            name = f"{model.nics} x {model.gbs} GB/s, {model.latency_us} µs"
            lines.append(Line(name, colour, points, 2))
    ticks = {
        3.0: "8 B",
        7: "128 B",
        10: "1 KiB",
        13: "8 KiB",
        16: "64 KiB",
        19: "512 KiB",
        22: "4 MiB",
    }
    title = "Modelled NICs: plait's latency beside one bare NIC's"
    return Chart(title, "message size", "% of the bare NIC's time", ticks, lines)


def _over_time(
    results: Results, work: str, title: str, end: float, events: dict[float, str]
) -> Chart:
    """Shows each stack's first round."""
    lines = []
    for family, stacks in FAMILIES.items():
        if (cell := results.cell("faults", work, stacks[0])) and cell.samples:
            first = cell.samples[0]
            points = first["curve"] if "curve" in first else Timeline(*first["timeline"]).curve()
            lines.append(_line(family, [cell], points))
    ticks = {tenths / 10: f"{tenths / 10:g}" for tenths in range(-2, round(end * 10) + 1, 2)}
    return Chart(title, "seconds", "Mbit/s", ticks, lines, events)


def charts(results: Results) -> dict[str, Chart]:
    """Each plot that the run has figures for, by the name of its file."""
    outage = {0: "cut", OUTAGE_SECONDS: "restored"}
    every = {
        "equal": _by_size(results, "equal", "Four rails of 1000 Mbit/s"),
        "unequal": _by_size(results, "unequal", "Rails of 2000, 1000, 500 and 100 Mbit/s"),
        "modelled": _modelled(results),
        "cut": _over_time(results, "outage", "One of four rails drops everything", 2.2, outage),
        "slowdown": _over_time(
            results, "slowdown", "One of four rails slows down tenfold", 1.2, {0: "slows"}
        ),
    }
    return {name: chart for name, chart in every.items() if chart.lines}


def write(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, chart in charts(results).items():
        (folder / f"{name}.svg").write_text(render(chart))
