import contextlib
import gc
import importlib
import os
import sys
import threading
import traceback
import warnings
import weakref

import pytest

from leakcheck.heap import collector, imports
from leakcheck.heap.collector import UnmeasurableError
from leakcheck.heap.marks import CensusMark, WatermarkMark, open_mark

needs_watermark = pytest.mark.skipif(
    collector.scanner() == "census", reason="this interpreter has no watermark"
)


class Token:
    pass


@pytest.fixture(params=[pytest.param(WatermarkMark, marks=needs_watermark), CensusMark])
def mark_now(request):
    with contextlib.ExitStack() as stack:
        arguments = [(Token,)] if request.param is CensusMark else []
        yield lambda: stack.enter_context(contextlib.closing(request.param(*arguments)))


def full_collections():
    return gc.get_stats()[2]["collections"]


def test_the_watermark_is_the_default_wherever_the_collector_is_generational():
    has_other_lists = (3, 14) <= sys.version_info < (3, 14, 5) or sys.version_info >= (3, 15)
    asked_for_census = os.environ.get("LEAKCHECK_SCANNER") == "census"
    assert collector.scanner() == ("census" if has_other_lists or asked_for_census else "watermark")


def test_new_objects_are_told_from_old_ones_across_a_full_collection(mark_now):
    old = Token()
    mark = mark_now()
    before = Token()
    gc.collect()
    after = Token()
    assert {id(token) for token in mark.new_objects((Token,))} == {id(before), id(after)}
    assert old not in mark.new_objects((Token,))


def test_an_object_at_a_freed_address_is_new(mark_now):
    old = [Token() for _ in range(100)]
    addresses = set(map(id, old))
    mark = mark_now()
    old.clear()
    new = [Token() for _ in range(1000)]
    if addresses.isdisjoint(map(id, new)):
        pytest.skip("this allocator, such as a sanitizer's, does not reuse addresses soon")
    assert len(mark.new_objects((Token,))) == 1000


@needs_watermark
def test_promoted_garbage_is_freed_without_a_full_collection():
    with contextlib.closing(WatermarkMark()) as mark:
        token = Token()
        token.me = token
        gc.collect(1)
        del token
        before = full_collections()
        mark.collect_new()
        assert not mark.new_objects((Token,))
        assert full_collections() == before


def test_garbage_made_between_marks_does_not_pile_up():
    references = []
    for _ in range(50):
        token = Token()
        token.me = token
        references.append(weakref.ref(token))
        del token
        with contextlib.closing(open_mark(lambda: (Token,))) as mark:
            mark.watermark or mark.collect_new()
    assert not any(reference() for reference in references)


@pytest.mark.parametrize("frozen_before", [False, True])
def test_freezing_or_unfreezing_during_a_mark_is_unmeasurable(mark_now, frozen_before):
    try:
        if frozen_before:
            gc.freeze()
        mark = mark_now()
        token = Token()
        assert mark.new_objects((Token,)) == [token]
        gc.unfreeze() if frozen_before else gc.freeze()
        with pytest.raises(UnmeasurableError, match=r"gc\.freeze"):
            mark.new_objects((Token,))
        later = mark_now()
        other = Token()
        assert later.new_objects((Token,)) == [other]
    finally:
        gc.unfreeze()


@needs_watermark
def test_a_full_collection_behind_our_back_is_unmeasurable():
    callbacks = gc.callbacks[:]
    with contextlib.closing(WatermarkMark()) as mark:
        gc.callbacks.clear()
        gc.collect()
        gc.callbacks[:] = callbacks
        with pytest.raises(UnmeasurableError, match=r"gc\.callbacks"):
            mark.new_objects((Token,))


def test_a_mark_leaves_the_collector_as_it_found_it(mark_now):
    def settings():
        return gc.callbacks[:], gc.isenabled(), gc.get_debug(), gc.get_threshold(), gc.garbage[:]

    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        before = settings()
        mark = mark_now()
        token = Token()
        token.me = token
        del token
        mark.collect_new()
        assert not mark.new_objects((Token,))
        mark.close()
        assert settings() == before
    finally:
        gc.set_debug(0)
        gc.enable()


@contextlib.contextmanager
def another_thread_collecting(seconds):
    started, release = threading.Event(), threading.Event()

    class Slow:
        def __del__(self):
            started.set()
            release.wait(seconds)

    def collect():
        slow = Slow()
        slow.me = slow
        del slow
        gc.collect()

    thread = threading.Thread(target=collect)
    thread.start()
    started.wait()
    try:
        yield
    finally:
        release.set()
        thread.join()


def test_a_collection_in_another_thread_is_waited_for(mark_now):
    mark = mark_now()
    with another_thread_collecting(0.05):
        token = Token()
        token.me = token
        del token
        for _ in range(2):  # the other thread's collection may be counted as our first
            mark.collect_new()
        assert not mark.new_objects((Token,))


def test_a_collection_that_never_ends_is_unmeasurable(monkeypatch):
    monkeypatch.setattr(collector, "_PATIENCE_SECONDS", 0.02)
    with another_thread_collecting(60), pytest.raises(UnmeasurableError, match="did not end"):
        collector.collect()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_mark_works_on_both_sides_of_a_fork(mark_now):
    mark = mark_now()
    tokens = [Token()]
    if (pid := os.fork()) == 0:
        tokens.append(Token())
        os._exit(len(mark.new_objects((Token,))))
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 2
    assert len(mark.new_objects((Token,))) == 1


def test_watching_imports_changes_neither_tracebacks_nor_warnings(write, tmp_path, monkeypatch):
    write("lazy_outer.py", "import warnings, lazy_inner\nwarnings.warn('old', stacklevel=2)\n1 / 0")
    write("lazy_inner.py", "")
    monkeypatch.syspath_prepend(tmp_path)
    load, events = importlib._bootstrap._load_unlocked, []

    def listener(name):
        events.append(name)
        return lambda: events.append("end")

    def attempt():
        with warnings.catch_warnings(record=True) as caught, pytest.raises(ZeroDivisionError) as error:
            warnings.simplefilter("always")
            import lazy_outer  # noqa: F401
        del sys.modules["lazy_inner"]
        return [frame.name for frame in traceback.extract_tb(error.tb)], caught[0].filename

    expected = attempt()
    imports.listen(listener)
    try:
        assert attempt() == expected
    finally:
        imports.stop_listening(listener)
    assert events == ["lazy_outer", "end"]
    assert importlib._bootstrap._load_unlocked is load
