"""Names tests for the baseline. A node id depends on pytest's rootdir, and some plugins add to it."""

from pathlib import Path

import pytest
from _pytest.nodes import Node

from leakcheck.reports.baseline import Baseline
from leakcheck.reports.model import Finding
from leakcheck.unpatched import SEPARATOR


def name_in_file(node: Node) -> str:
    outer = pytest.Session | pytest.Directory | pytest.File
    return "::".join(each.name for each in node.listchain() if not isinstance(each, outer))


class SessionBaseline:
    """A baseline that is asked by node id."""

    def __init__(self, baseline: Baseline, rootdir: Path) -> None:
        self.content = baseline
        self._rootdir, self._real_rootdir = f"{rootdir}{SEPARATOR}", f"{rootdir.resolve()}{SEPARATOR}"
        self._nodeid = self._name = ""
        self._paths: dict[str, str] = {}

    def begin(self, item: pytest.Item) -> None:
        self._nodeid, self._name = item.nodeid, f"{self.path_of(item)}::{name_in_file(item)}"
        self._paths = {node.nodeid.partition("::")[0]: self.path_of(node) for node in item.listchain()}

    def path_of(self, node: Node) -> str:
        """This calls nothing in `os`, which a wide fixture may have patched."""
        path = f"{node.path}{SEPARATOR}"
        return (self._real_rootdir + path[len(self._rootdir) :] if path.startswith(self._rootdir) else path)[
            :-1
        ]

    def name_of(self, subject: str) -> str:
        """Name the running test, or a fixture."""
        return self._name if subject == self._nodeid else self._with_path(subject)

    def _with_path(self, subject: str) -> str:
        file, joint, rest = subject.partition("::")
        if not joint:
            return subject
        return f"{self._paths.get(file) or self._real_rootdir + file}::{rest}"

    def excuses(self, finding: Finding, subject: str) -> bool:
        names = (self.name_of(subject), self._with_path(subject))
        return any(self.content.excuses(finding, name) for name in names)
