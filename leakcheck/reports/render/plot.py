"""A series as an inline SVG plot."""

import math
from collections.abc import Sequence
from html import escape

from leakcheck.reports.model import Series
from leakcheck.reports.render.numbers import format_number, format_quantity, shorten

_WIDTH, _HEIGHT = 440, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 424, 10, 132
_MAX_POINTS = 400
_MAX_DOTS = 40


def plot(series: Series) -> str:
    """Return an <svg> element. Hovering over a point shows its value and label."""
    shown = thinned([y for _, y in series.points])
    xs = [series.points[index][0] for index in shown]
    ys = [series.points[index][1] for index in shown]
    x_low, x_high = min(xs), max(xs)
    # Process memory rises by a sliver of its level, so an axis from zero would hide the rise.
    y_floor = min(ys) if min(ys) < 0 or 0 < max(ys) - min(ys) < max(ys) / 4 else 0
    y_step = round_step(max(ys) - y_floor, 3, binary=series.unit == "bytes")
    y_step = max(y_step, 2 ** math.ceil(math.log2(max(abs(y_floor), 1) / 1024)))
    y_ticks = range(math.floor(y_floor / y_step), max(math.ceil(max(ys) / y_step), 1) + 1)
    y_low, y_high = y_ticks[0] * y_step, y_ticks[-1] * y_step

    def across(x: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * ((x - x_low) / (x_high - x_low) if x_high > x_low else 0.5)

    def up(y: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (y - y_low) / (y_high - y_low or 1)

    name = escape(shorten(series.name, 200))
    parts = [f'<svg class="plot" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{name}">']
    for tick in y_ticks:
        y = up(tick * y_step)
        parts.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
        text = format_quantity(tick * y_step, series.unit)
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{text}</text>')
    x_step = round_step(x_high - x_low, 5, binary=False)
    for tick in range(math.ceil(x_low / x_step), math.floor(x_high / x_step) + 1)[:8]:
        x, text = across(tick * x_step), format_number(tick * x_step)
        parts.append(f'<text x="{x:.1f}" y="{_BOTTOM + 16}" text-anchor="middle">{text}</text>')
    middle = (_LEFT + _RIGHT) // 2
    parts.append(f'<text x="{middle}" y="{_HEIGHT - 5}" text-anchor="middle">{escape(series.axis)}s</text>')
    corners = [f"{across(x):.1f},{up(y):.1f}" for x, y in zip(xs, ys, strict=True)]
    base = f"{across(xs[-1]):.1f},{_BOTTOM} {across(xs[0]):.1f},{_BOTTOM}"
    parts.append(f'<polygon class="area" points="{" ".join(corners)} {base}"/>')
    parts.append(f'<polyline class="line" points="{" ".join(corners)}"/>')
    style = "dot" if len(shown) <= _MAX_DOTS else "dot quiet"
    for index, x, y in zip(shown, xs, ys, strict=True):
        where = shorten(series.labels[index], 200) if series.labels else f"{series.axis} {format_number(x)}"
        tip = escape(f"{where}: {format_quantity(y, series.unit)}")
        place = f'cx="{across(x):.1f}" cy="{up(y):.1f}"'
        parts.append(f'<circle class="{style}" {place} r="2.5"><title>{tip}</title></circle>')
    return "".join([*parts, "</svg>"])


def thinned(values: Sequence[float]) -> list[int]:
    """Return the indices to draw: the ends, and the lowest and highest point of each stretch."""
    count = len(values)
    if count <= _MAX_POINTS:
        return list(range(count))
    size = math.ceil(2 * count / _MAX_POINTS)
    stretches = [range(start, min(start + size, count)) for start in range(0, count, size)]
    extremes = {pick(stretch, key=values.__getitem__) for stretch in stretches for pick in (min, max)}
    return sorted({0, count - 1, *extremes})


def round_step(span: float, intervals: int, *, binary: bool) -> int:
    """Return a round whole step that cuts `span` into at most `intervals` parts."""
    least = max(span / intervals, 1)
    if binary:
        return int(2 ** math.ceil(math.log2(least)))
    power = 10 ** math.floor(math.log10(least))
    return next(int(factor * power) for factor in (1, 2, 5, 10, 20) if factor * power >= least)
