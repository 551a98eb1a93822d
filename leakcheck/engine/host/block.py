"""The check that a `with` block leaves no bytes with a Python holder."""

import contextlib
import sys
from collections.abc import Callable, Collection

from leakcheck.engine.holders.naming import is_users_instance
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host import readings
from leakcheck.engine.host.probe import HostProbe
from leakcheck.engine.host.python_holders import PythonHolder
from leakcheck.engine.host.weighing import NO_HOLDERS, Weighing, weigh_holders
from leakcheck.engine.tensors.runners import is_runner_frame
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap import imports, safe_read
from leakcheck.heap.search import Level
from leakcheck.heap.sizes import HeapImage
from leakcheck.heap.stacks import local_variables, module_of, outward
from leakcheck.heap.weakset import WeakObjects
from leakcheck.meters.hooks import paused
from leakcheck.reports.model import ReportData


class HostBlockProbe(HostProbe):
    """Fails a block that leaves bytes with a Python holder. One run cannot tell a native cache from a leak."""

    _image: HeapImage | None = None

    def start(self, *, is_warm_up: bool) -> None:
        self._subjects = _objects_in_use()
        self._before = self._weigh_user_code()
        self._record()
        imports.listen(_leave_out_import)
        if self._recording is None:
            self._image = weigh_holders(KnownQuery(), self.options, least=NO_HOLDERS).image

    def cancel(self) -> None:
        imports.stop_listening(_leave_out_import)

    def _with_subjects(self, query: KnownQuery) -> KnownQuery:
        for name, subject in self._subjects.items():
            for item in subject.alive():
                query.add_root(item, Level.HELD, name)
        return query

    def _weigh_user_code(self, watched: Collection[int] = (), earlier: HeapImage | None = None) -> Weighing:
        query = self._with_subjects(KnownQuery())
        query.frame_level = lambda frame: Level.NEVER
        return weigh_holders(
            query, self.options, least=NO_HOLDERS, earlier=earlier, watched=watched, user_code_only=True
        )

    def _that_gained(self, holders: list[PythonHolder]) -> list[PythonHolder]:
        """Leave out the user's holders that weigh no more than before. A value has then replaced another.

        A new object has no earlier weight, so it is judged by all of the user's objects together.
        """
        tolerance, watched = self.options.host_tolerance, [a for holder in holders for a in holder.addresses]
        now = self._weigh_user_code(watched, self._before.image)
        if now.total - self._before.total > tolerance:
            return holders
        level = (holder for holder in now.holders.values() if holder.is_new or holder.gain <= tolerance)
        addresses = {address for holder in level for address in holder.addresses}
        return [holder for holder in holders if not holder.addresses <= addresses]

    def finish(self, survivors: Survivors) -> ReportData | None:
        tolerance, recording = self.options.host_tolerance, self._recording
        with paused():
            survivors.collect()
            readings.clear_interpreter_caches()
            readings.join_captured_logs()
            if recording is not None and recording.live_bytes() <= tolerance and not survivors.alive():
                return None
            weighing = weigh_holders(
                self._with_subjects(readings.exempt_streams(survivors.holder_search.query())),
                self.options,
                least=max(tolerance // 8, 1),
                earlier=self._image,
                blocks=recording.blocks() if recording else None,
                is_new=survivors.holder_search.is_new,
                mark=survivors.mark,
            )
            holders = self._that_gained(
                [holder for holder in weighing.holders.values() if not holder.is_exempt]
            )
        findings = [holder.after_one_run() for holder in holders]
        leaked = sum(f.nbytes for f in findings if f.kind == "leak" and not f.excused_by)
        shown = (
            f for f in findings if (leaked if f.kind == "leak" else f.nbytes) > tolerance and f.nbytes > 0
        )
        return ReportData("", tuple(shown)).accepting(lambda finding: bool(finding.excused_by), "ignore")


def _objects_in_use() -> dict[str, WeakObjects]:
    """Return the instances of the user's classes among the locals around the block, by name.

    Locals are exempt, but a block around `server.handle()` asks whether that server grows.
    """
    frame = next((each for each in outward(sys._getframe(1)) if not is_runner_frame(each)), None)
    if frame is None:
        return {}
    values = {name: safe_read.unwrap_cell(value) for name, value in local_variables(frame).items()}
    function = f"{module_of(frame)}.{frame.f_code.co_name}()"
    return {
        f"{function}.<local {name}>": WeakObjects([value])
        for name, value in values.items()
        if is_users_instance(value)
    }


def _leave_out_import(module: str) -> Callable[[], None]:
    stack = contextlib.ExitStack()
    stack.enter_context(paused())
    return stack.close
