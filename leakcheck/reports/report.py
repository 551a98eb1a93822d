"""The public `Report`: report data with the ways to show and save it."""

import json
import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any

from leakcheck.reports import json_format
from leakcheck.reports.files import StrPath, load, write_atomically
from leakcheck.reports.model import ReportData
from leakcheck.reports.render.series_table import render_series
from leakcheck.reports.render.text import render_report

_FIELDS = tuple(field.name for field in fields(ReportData))


class Report(ReportData):
    """What a check found. It is frozen, holds no live object and pickles."""

    __module__ = "leakcheck"

    @classmethod
    def of(cls, data: ReportData) -> "Report":
        """Return `data` as a `Report`."""
        return data if isinstance(data, cls) else cls(*[getattr(data, name) for name in _FIELDS])

    @classmethod
    def load(cls, path: StrPath) -> "Report":
        """Read a report that `save_json` wrote, or raise a `ValueError` that names the file and the cause."""
        return cls.of(load(path, json_format.from_dict))

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `save_json` writes."""
        return json_format.to_dict(self)

    def save_json(self, path: StrPath) -> None:
        """Write the report as JSON, atomically."""
        write_atomically(path, json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n")

    def to_html(self, *, drawings: bool = True) -> str:
        """Return the page that `save_html` writes. Without `drawings` it is quick, and starts no program."""
        from leakcheck.reports.render.html import render_page

        return render_page(self, drawings=drawings)

    def save_html(self, path: StrPath) -> None:
        """Write the report as one HTML file that works offline."""
        write_atomically(path, self.to_html())

    def to_dot(self) -> str:
        """Return the chains as Graphviz source."""
        from leakcheck.reports.render.dot import report_to_dot

        return report_to_dot(self)

    def save_graph(self, path: StrPath) -> Path:
        """Draw the chains to a .svg, .png or .dot file, and return the file that was written.

        If Graphviz cannot make the picture, write DOT beside it and warn with the way to get one.
        """
        from leakcheck.reports.render.graphviz import GraphvizError, draw, graph_format

        picture_format = graph_format(path)
        source = self.to_dot()
        try:
            write_atomically(path, source if picture_format == "dot" else draw(source, picture_format))
        except GraphvizError as error:
            fallback = Path(f"{Path(path)}.dot")
            write_atomically(fallback, source)
            command = f"dot -T{picture_format} {fallback} -o {Path(path)}"
            warnings.warn(f"{error}. Wrote {fallback} instead; `{command}` draws it.", stacklevel=2)
            return fallback
        return Path(path)

    def to_text(self, *, color: bool = False) -> str:
        """Return the findings, and for a run that was followed over time a table of its totals."""
        table = render_series(self.series)
        text = render_report(self, color=color)
        return f"{text.rstrip()}\n\n{table}" if table else text

    def __str__(self) -> str:
        return self.to_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from leakcheck.reports.render.html import render_fragment

        return render_fragment(self)
