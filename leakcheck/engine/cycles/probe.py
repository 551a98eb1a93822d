"""The check that no tensor has to wait for the garbage collector."""

import contextlib
from collections.abc import Iterator

from leakcheck.engine.cycles.findings import findings_in
from leakcheck.engine.errors import reason_for
from leakcheck.engine.options import Options
from leakcheck.engine.probe import Probe, not_measured
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap import collector, imports, safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.sizes import garbage_among
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.merge import combined
from leakcheck.reports.model import Finding, ReportData
from leakcheck.tf import hidden_members, tracked
from leakcheck.unpatched import gc

_watching: list["CycleProbe"] = []
"""The innermost is last, and it alone judges."""


class CycleProbe(Probe):
    """Looks at what each collection is about to free. The collections that settle the check show it the rest."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._is_paused = False

    def start(self, *, is_warm_up: bool) -> None:
        super().start(is_warm_up=is_warm_up)
        self._findings: tuple[Finding, ...] = ()
        self._error: BaseException | None = None
        self._new, self._older = WeakObjects(), WeakObjects(_youngest())
        if not is_warm_up:
            _watching.append(self)
            gc.callbacks.append(self._on_collection)

    def cancel(self) -> None:
        if self in _watching:
            _watching.remove(self)
        if self._on_collection in gc.callbacks:
            gc.callbacks.remove(self._on_collection)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._note_new()
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._note_new()
            self._is_paused = was_paused

    def _note_new(self) -> None:
        """Every object is in the youngest generation when its first collection starts."""
        if self._is_paused or imports.is_importing() or _watching[-1:] != [self]:
            self._older.update(item for item in _youngest() if item not in self._new)
        else:
            self._new.update(item for item in _youngest() if item not in self._older)

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase != "start" or self._error is not None:
            return
        try:
            self._note_new()
            self._new = WeakObjects(self._new.alive())
            if self._new:
                garbage = garbage_among(collector.up_to_generation(info["generation"]), hidden_members())
                if found := tuple(findings_in(garbage, self._new)):
                    self._findings = combined((*self._findings, *found))
        except BaseException as error:  # the collector would print it and go on, even after Ctrl-C
            self._error = error

    def finish(self, survivors: Survivors) -> ReportData | None:
        if self.is_warm_up:
            return None
        if self._on_collection not in gc.callbacks:
            return not_measured("leakcheck's entry was removed from gc.callbacks, so cycles went unseen")
        self._new.update(item for item in survivors.alive() if safe_read.is_a(item, _with_buffers()))
        survivors.verdict()
        self.cancel()
        if (error := self._error) is not None:
            self._error = None
            if not isinstance(error, Exception):
                raise error
            return not_measured(reason_for(error))
        if not self._findings:
            return None
        return ReportData("", self._findings).accepting(self.options.ignores_finding, "ignore")


def _with_buffers() -> tuple[type, ...]:
    """Eager tensors and variables. Every graph is a cycle, and that is nobody's mistake."""
    return tracked().sampled[:2]


def _youngest() -> Objects:
    return collector.youngest_instances(_with_buffers())
