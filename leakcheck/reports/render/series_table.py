"""The series of a report as a table for the terminal."""

from collections.abc import Sequence

from leakcheck.reports.model import Series
from leakcheck.reports.render.numbers import format_number, format_quantity, shorten

_MAX_ROWS = 13


def render_series(all_series: Sequence[Series]) -> str:
    """Return the totals of a run side by side, a row for each call, step or second. Empty if it has none."""
    tables: dict[tuple[str, tuple[float, ...]], list[Series]] = {}
    for series in all_series:
        if len(series.points) > 1 and not series.fingerprint and series.axis != "test":
            tables.setdefault((series.axis, tuple(x for x, _ in series.points)), []).append(series)
    return "\n\n".join(_table(axis, xs, columns) for (axis, xs), columns in tables.items())


def _table(axis: str, xs: Sequence[float], all_series: Sequence[Series]) -> str:
    count = min(len(xs), _MAX_ROWS)
    rows = [round(row * (len(xs) - 1) / (count - 1)) for row in range(count)]
    columns = [[axis, *(format_number(xs[row]) for row in rows), ""]]
    for series in all_series:
        values = (format_quantity(series.points[row][1], series.unit) for row in rows)
        columns.append([shorten(series.name, 60), *values, series.trend])
    widths = [max(map(len, column)) for column in columns]
    lines = ("   ".join(map(str.rjust, row, widths)).rstrip() for row in zip(*columns, strict=True))
    return "\n".join(f"  {line}" for line in lines if line)
