"""What a check measures is a list of probes: tensors, device bytes, peaks, host memory."""

import contextlib
from typing import Any

from leakcheck.engine.options import Options
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap.checker_refs import Own
from leakcheck.reports.model import ReportData, Unmeasured


class Probe(Own):
    """Measures one thing over all the runs of a test. Each run is a `start`, and then a `finish` or `cancel`."""

    needs_survivors = False
    """Whether it has nothing to say about a run that left no tensor, variable or graph."""
    claims_bytes = False
    """Whether a check around the test must leave the bytes of these runs to it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.is_warm_up = False
        self.wants_another_run = False
        self.was_quiet = False
        """Whether the last run left nothing, so that another would only confirm it."""

    def start(self, *, is_warm_up: bool) -> None:
        self.is_warm_up = self.wants_another_run = is_warm_up

    def finish(self, survivors: Survivors) -> ReportData | None:
        raise NotImplementedError

    def cancel(self) -> None:
        """Undo what `start` did. It may be called at any point, and any number of times."""

    def close(self) -> None:
        """End what lasts from run to run. It too may be called any number of times."""

    def paused(self) -> contextlib.AbstractContextManager[Any]:
        """Count nothing that happens inside."""
        return contextlib.nullcontext()


def not_measured(*reasons: str) -> ReportData:
    """Return what a probe reports when it cannot judge. The check fills in the subject."""
    return ReportData("", unmeasured=tuple(Unmeasured("", reason) for reason in reasons))
