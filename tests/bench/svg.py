"""A line chart as SVG, with a white ground so that it reads on dark pages too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape

_WIDTH, _HEIGHT = 760, 380
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 590, 45, 325


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: Sequence[tuple[float, float]]
    width: float = 1.5
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    y_title: str
    x_ticks: Mapping[float, str]  # the first and the last are the ends of the axis
    lines: Sequence[Line]
    events: Mapping[float, str] = field(default_factory=dict)


def _text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def _draw(line: Line) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in line.points)
    dashes = ' stroke-dasharray="5 4"' if line.dashed else ""
    return (
        f'<polyline points="{points}" fill="none" stroke="{line.colour}"'
        f' stroke-width="{line.width}" stroke-linejoin="round"{dashes}/>'
    )


def _round_step(top: float) -> float:
    """A step of 1, 2 or 5 times a power of ten that reaches `top` in six or fewer."""
    power = 10.0 ** math.floor(math.log10(top / 6))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= top)


def render(chart: Chart) -> str:
    first, last = min(chart.x_ticks), max(chart.x_ticks)
    top = max(1, *(y for line in chart.lines for _, y in line.points)) * 1.05
    step = _round_step(top)

    def across(x: float) -> float:
        return _LEFT + (x - first) / (last - first) * (_RIGHT - _LEFT)

    def down(y: float) -> float:
        return _BOTTOM - y / top * (_BOTTOM - _TOP)

    middle = (_TOP + _BOTTOM) / 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}"'
        f' viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="12">',
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        _text(_LEFT, 22, chart.title, 'font-size="15" font-weight="bold"'),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 14, chart.x_title),
        _text(-middle, 20, chart.y_title, 'text-anchor="middle" transform="rotate(-90)"'),
    ]
    for y in (count * step for count in range(int(top / step) + 1)):
        parts.append(
            _draw(Line("", "#ddd" if y else "#555", [(_LEFT, down(y)), (_RIGHT, down(y))], 1))
        )
        parts.append(_text(_LEFT - 8, down(y) + 4, f"{y:g}", 'text-anchor="end"'))
    for x, label in chart.x_ticks.items():
        parts.append(_draw(Line("", "#555", [(across(x), _BOTTOM), (across(x), _BOTTOM + 5)], 1)))
        parts.append(_text(across(x), _BOTTOM + 19, label))
    for x, label in chart.events.items():
        parts.append(_draw(Line("", "#555", [(across(x), _TOP), (across(x), _BOTTOM)], 1, True)))
        parts.append(_text(across(x), _TOP - 4, label))
    # Backwards, so that the first line lies on top.
    for index, line in reversed(list(enumerate(chart.lines))):
        curve = [(across(x), down(y)) for x, y in line.points if first <= x <= last]
        row = _TOP + 10 + 20 * index
        key = [(_RIGHT + 16.0, row), (_RIGHT + 40.0, row)]
        parts += [_draw(replace(line, points=points)) for points in (curve, key)]
        parts.append(_text(_RIGHT + 46, row + 4, line.name, 'text-anchor="start"'))
    return "\n".join([*parts, "</svg>\n"])
