"""The public `Report`: report data with the ways to show and save it."""

import json
from dataclasses import fields
from typing import Any

from leakcheck.render import jsonform
from leakcheck.render.files import FileFormatError, StrPath, read_json, write_atomically
from leakcheck.render.text import render_report
from leakcheck.report import ReportData

_FIELDS = tuple(field.name for field in fields(ReportData))


class Report(ReportData):
    """What a check found. It is frozen, holds no live object and pickles."""

    @classmethod
    def of(cls, data: ReportData) -> "Report":
        """Return `data` as a `Report`."""
        return data if isinstance(data, cls) else cls(*[getattr(data, name) for name in _FIELDS])

    @classmethod
    def load(cls, path: StrPath) -> "Report":
        """Read a report that `save_json` wrote, or raise a `ValueError` that names the file and the cause."""
        data = read_json(path)
        try:
            return cls.of(jsonform.from_dict(data))
        except ValueError as error:
            raise FileFormatError(path, str(error)) from None

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `save_json` writes."""
        return jsonform.to_dict(self)

    def save_json(self, path: StrPath) -> None:
        """Write the report as JSON, atomically."""
        write_atomically(path, json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n")

    def __str__(self) -> str:
        return render_report(self)

    __repr__ = __str__
