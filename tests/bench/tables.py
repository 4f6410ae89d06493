"""A run's figures as Markdown tables, aligned so that they read well in a terminal too."""

import math
from collections import defaultdict
from collections.abc import Sequence

from .plan import BEDS
from .results import Cell, Results
from .stacks import FAMILIES, LNX, STACKS
from .targets import TARGETS, Verdict, judge

_UNITS = {
    "mbit": "Mbit/s",
    "per_second": "messages/s",
    "one_per_second": "messages/s, one",
    "two_per_second": "messages/s, two",
    "us": "µs",
    "ms": "ms",
    "later_ms": "ms, later",
    "first_mbit": "Mbit/s at first",
    "probe_percent": "% of data packets",
    "alarms": "alarms",
    "gbs": "GB/s",
    "gbs_at_most": "GB/s at most",
    "misses": "misses on a rail",
    "megabytes": "MB",
    "pause_ms": "pause, ms",
    "after_mbit": "Mbit/s after",
    "evenness": "evenness",
    "few_us": "µs, few",
    "many_us": "µs, many",
    "bytes_each": "B each",
    "idle_connections": "idle connections",
}
_REORDERS = "†"
_FOOTNOTE = f"{_REORDERS} delivered messages out of order."
_LNX_SELECTION = "FI_LNX_MULTI_RAIL_SELECTION"
_HEADLINES = [
    ("4 MiB stream, equal rails", "equal", "stream-4m", "mbit"),
    ("8 KiB stream, equal rails", "equal", "stream-8k", "mbit"),
    ("4 MiB stream, unequal rails", "unequal", "stream-4m", "mbit"),
    ("8 KiB stream, unequal rails", "unequal", "stream-8k", "mbit"),
    ("8 B message rate", "equal", "stream-8", "per_second"),
    ("8 B latency", "equal", "latency-8", "us"),
    ("4 MiB exchange beside 20 ms of work", "together", "overlap-4m", "ms"),
    ("one of four rails is cut for 1 s", "faults", "outage", "pause_ms"),
]


def number(value: float) -> str:
    """Three significant digits, or all before the point."""
    digits = max(2 - math.floor(math.log10(abs(value))), 0) if value else 0
    return f"{value:,.{digits}f}"


def table(rows: Sequence[Sequence[str]]) -> str:
    rows = [[text.replace("|", "\\|") for text in row] for row in rows]
    # Padding stops where one long cell would stretch a whole column.
    widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _with_footnote(text: str) -> str:
    return f"{text}\n\n{_FOOTNOTE}" if _REORDERS in text else text


def _figure(cell: Cell | None, metric: str, *, spread: bool = True) -> str:
    if cell is None:
        return ""
    if not cell.values(metric):
        return "fails" if cell.problem else ""
    words = [number(cell.median(metric))]
    words += [f"±{cell.spread(metric):.0%}"] if spread and len(cell.samples) > 1 else []
    words += [_REORDERS] if cell.misordered else []
    words += ["corrupt"] if cell.corrupt else []
    words += ["then fails"] if cell.problem else []
    return " ".join(words)


def _bed_tables(results: Results, bed: str) -> list[str]:
    """One table for each set of stacks that did the same works, the longer side downwards."""
    by_work: dict[str, list[Cell]] = defaultdict(list)
    for cell in results.cells:
        if cell.bed == bed:
            by_work[cell.work].append(cell)
    groups: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for work, cells in by_work.items():
        metrics = [metric for metric in _UNITS if any(cell.values(metric) for cell in cells)]
        if {"per_second", "mbit"} <= set(metrics):
            metrics.remove("mbit")
        groups[tuple(cell.stack for cell in cells)] += [
            [f"{work}, {_UNITS[metric]}", *(_figure(cell, metric) for cell in cells)]
            for metric in metrics
        ]
    grids = [[["", *stacks], *rows] for stacks, rows in groups.items() if rows]
    return [
        table(grid if len(grid[0]) <= max(len(grid), 5) else list(zip(*grid, strict=True)))
        for grid in grids
    ]


def figures(results: Results) -> str:
    sections = [
        _with_footnote("\n\n".join([f"### {plan.name}: {plan.summary}", *tables]))
        for plan in BEDS
        if (tables := _bed_tables(results, plan.name))
    ]
    return "\n\n".join(sections)


def _verdict_row(verdict: Verdict) -> list[str]:
    target = verdict.target

    def bound(limit: float | None) -> str:
        outcome = "met" if verdict.meets(limit) else "**missed**"
        return "" if limit is None else f"{target.relation} {limit:g}: {outcome}"

    if verdict.value is None or math.isinf(verdict.value):
        reached = "no figure" if verdict.value is None else "never"
    else:
        reached = f"{number(verdict.value)} {target.unit}"
    return [target.name, target.work, bound(target.must), bound(target.aim), reached]


def targets(results: Results) -> str:
    verdicts = judge(results)
    rows = [["target", "work", "must", "aim", "reached"], *map(_verdict_row, verdicts)]
    left_out = len(TARGETS) - len(verdicts)
    note = [f"This run left out {left_out} targets."] if left_out else []
    return "\n\n".join(([table(rows)] if verdicts else []) + note)


def problems(results: Results) -> str:
    works: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for cell in results.cells:
        if cell.problem:
            works[cell.stack, cell.bed, cell.problem].append(cell.work)
    rows = [
        [stack, bed, ", ".join(names) if len(names) < 4 else f"{len(names)} works", f"`{why}`"]
        for (stack, bed, why), names in works.items()
    ]
    return table([["stack", "bed", "work", "reason"], *rows]) if rows else "Every stack ran."


def _when_lnx_reorders(results: Results) -> list[str]:
    sentences = []
    for stack in LNX:
        if selection := results.settings.get(stack, {}).get(_LNX_SELECTION):
            reorders = any(cell.misordered for cell in results.cells if cell.stack == stack)
            verb = "reorders" if reorders else "keeps the order"
            sentences.append(f"LNX {verb} under `{_LNX_SELECTION}={selection}`.")
    return sentences


def headline(results: Results) -> str:
    """Each peer is shown in whichever of its settings did best."""
    rows = [["", *FAMILIES]]
    for title, bed, work, metric in _HEADLINES:
        row = [f"{title}, {_UNITS[metric]}"]
        for stacks in FAMILIES.values():
            cell = results.best(bed, work, stacks, metric) or results.cell(bed, work, stacks[0])
            row.append(_figure(cell, metric, spread=False))
        rows.append(row)
    text = _with_footnote(table(rows))
    return " ".join([text, *_when_lnx_reorders(results)]) if _REORDERS in text else text


def settings(results: Results) -> str:
    rows = [["stack", "what", "variables"]]
    for name, stack in STACKS.items():
        if name in results.settings:
            variables = [
                f"`{variable}={value}`"
                for variable, value in results.settings[name].items()
                if not variable.endswith("_PATH")
                and (stack.level == "mpi" or not variable.startswith("OMPI_"))
            ]
            rows.append([name, stack.summary, " ".join(variables)])
    return table(rows)


def about(results: Results) -> str:
    return "\n".join(f"- {name}: {value}" for name, value in results.about.items())
