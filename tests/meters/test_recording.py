import collections
import ctypes
import struct
import sys
import threading

import pytest

from leakcheck.meters import _hooks
from leakcheck.meters.hooks import HooksUnavailable, Recording, paused

KIB = 1024


def made_by(recording, function):
    """Return the live bytes, by label, that have this native function on their stack."""
    labels = collections.Counter()
    for total in recording.blocks().totals():
        if any(frame.function == function for frame in recording.site(total.site).frames):
            labels[total.label] += total.nbytes
    return labels


def repeat(function, times):
    for _ in range(times):
        function()


def largest_site(recording):
    levels = recording.levels()
    return recording.site(max(levels, key=levels.get))


def test_forgotten_bytes_are_counted_exactly_and_placed(record, forgetful):
    recording = record()
    for _ in range(500):
        forgetful.forget_bytes()
        forgetful.free_bytes()
    line = sys._getframe().f_lineno - 2
    assert made_by(recording, "forget_bytes") == {0: 50_000}
    assert made_by(recording, "free_bytes") == {}
    site = largest_site(recording)
    assert site.frames[0].library.startswith("forgetful.")
    assert (site.line, site.is_python) == (f"{__file__}:{line}", False)
    assert site.function == "test_forgotten_bytes_are_counted_exactly_and_placed"


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "_dl_find_object"), reason="needs glibc 2.35")
def test_a_missing_decref_is_put_down_to_the_extension(record, forgetful):
    recording = record()
    repeat(forgetful.forget_decref, 100)
    repeat(forgetful.do_decref, 100)
    assert made_by(recording, "forget_decref") == {0: 100 * sys.getsizeof(bytes(100))}
    assert made_by(recording, "do_decref") == {}
    assert largest_site(recording).is_python


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_python_object_is_one_block_at_its_address(record, size):
    recording = record()
    kept = bytes(size)
    blocks = recording.blocks()
    rows = list(struct.iter_unpack("QQQII", blocks.packed))
    assert rows == sorted(rows) and len(rows) == len(blocks)
    assert [row[:3] for row in rows if abs(row[0] - id(kept)) < 32] == [
        (id(kept), *[sys.getsizeof(kept)] * 2)
    ]
    claimed = bytes(row[0] == id(kept) for row in rows)
    assert sum(t.nbytes for t in blocks.totals()) - sum(
        t.nbytes for t in blocks.totals(claimed)
    ) == sys.getsizeof(kept)
    with pytest.raises(ValueError, match="one byte for each block"):
        blocks.totals(claimed + b"\0")


def test_a_buffer_that_is_resized_or_replaced_nets_out(record):
    recording = record()
    buffer = bytearray(100 * KIB)
    buffer.extend(bytes(900 * KIB))
    assert recording.live_bytes() == pytest.approx(buffer.__alloc__(), abs=50 * KIB)
    with pytest.raises(MemoryError):
        buffer *= 1 << 36
    assert recording.live_bytes() == pytest.approx(buffer.__alloc__(), abs=50 * KIB)
    buffer = None
    assert recording.live_bytes() < 50 * KIB


def test_reading_records_nothing(record):
    recording = record()
    kept = [str(number) for number in range(1000)]
    readings = [None] * 4
    for index in range(4):
        readings[index] = recording.levels(), recording.blocks(), recording.blocks().totals()
    before, after = (sum(reading[0].values()) for reading in readings[2:])
    assert before > 40 * len(kept) and after - before <= sys.getsizeof(readings[0])


def test_a_pause_hides_this_threads_allocations_and_no_frees(record, forgetful):
    recording = record()
    kept = bytes(1000 * KIB)
    with paused():
        with paused():
            del kept
        forgetful.forget_bytes()
        thread = threading.Thread(target=repeat, args=(forgetful.forget_bytes, 2))
        thread.start()
        thread.join()
    repeat(forgetful.forget_bytes, 4)
    assert made_by(recording, "forget_bytes") == {0: 600}
    assert recording.live_bytes() < 100 * KIB


def test_the_users_line_is_outside_the_library_folders(record, forgetful):
    scope = {}
    exec(
        compile("def helper(leak):\n for _ in range(99): leak()", "/bibliothèque/字/helper.py", "exec"), scope
    )
    recording = record(0, ["/bibliothèque/字/"])
    scope["helper"](forgetful.forget_bytes)
    line = sys._getframe().f_lineno - 1
    site = largest_site(recording)
    assert (site.function, site.line) == ("helper", f"{__file__}:{line}")
    recording = record()
    scope["helper"](forgetful.forget_bytes)
    assert largest_site(recording).line == "/bibliothèque/字/helper.py:2"


def test_overlapping_recordings_keep_their_own_labels(record, forgetful):
    first = record()
    first.label(7)
    repeat(forgetful.forget_bytes, 1)
    second = record()
    repeat(forgetful.forget_bytes, 2)
    second.label(1_000_000)
    first.label(8)
    repeat(forgetful.forget_bytes, 4)
    first.label(7)
    repeat(forgetful.forget_bytes, 8)
    assert made_by(first, "forget_bytes") == {7: 1100, 8: 400}
    first.close()
    first.close()
    repeat(forgetful.forget_bytes, 16)
    assert made_by(second, "forget_bytes") == {0: 200, 1_000_000: 2800}
    assert (first.is_open, first.levels(), first.live_bytes(), second.is_open) == (False, {}, 0, True)


def test_a_labels_bytes_fall_when_they_are_freed_later(record):
    recording = record(64 * KIB)
    recording.label(1)
    kept = [bytes(4000 * KIB), bytes(2000 * KIB)]
    recording.label(2)
    assert recording.live_bytes(1) == pytest.approx(6000 * KIB, abs=200 * KIB)
    kept.pop(0)
    assert recording.live_bytes(1) == pytest.approx(2000 * KIB, abs=200 * KIB)
    assert recording.live_bytes(3) == 0


@pytest.mark.parametrize("size", [40, 1000, 4000])
def test_sampling_is_unbiased(record, size):
    """Two sizes alternate with a period that divides the interval. The margin is six standard deviations."""
    count = 20_000_000 // (size + 33)
    with paused():
        kept = [None] * count
    recording = record(4 * KIB)
    for index in range(count):
        kept[index] = bytes(size)
        bytes(4 * KIB - size - 66 if size < 4000 else 1)
    on_heap = -(-sys.getsizeof(kept[0]) // 16) * 16
    assert recording.live_bytes() == pytest.approx(count * on_heap, rel=0.086)
    assert len(recording.blocks()) < 6000


def test_an_exact_recording_inside_a_sampled_one(record, forgetful):
    outer = record(4 * KIB)
    repeat(forgetful.forget_bytes, 50_000)
    inner = record()
    repeat(forgetful.forget_bytes, 100_000)
    assert made_by(inner, "forget_bytes") == {0: 10_000_000}
    inner.close()
    repeat(forgetful.forget_bytes, 50_000)
    assert made_by(outer, "forget_bytes")[0] == pytest.approx(100_000 * (100 + 112), rel=0.086)
    with paused():
        assert outer.live_bytes() == outer.live_bytes(0) == sum(outer.levels().values())
    assert len(outer.blocks()) < 8000


def test_tables_stay_level_over_a_long_run(record):
    recording = record()
    code = compile("bytes(1000)", "generated", "exec")
    for number in range(30_000):
        exec(code.replace(co_firstlineno=number + 1), {})
        if number % 10 == 0:
            recording.label(number)
    blocks, sites, epochs = _hooks.table_sizes()
    assert blocks < 500 and sites < 10_000 and epochs < 100
    recording.close()
    assert list(_hooks.table_sizes()) == [0, 0, 0]


def test_sites_can_be_described_after_closing(record, forgetful):
    recording = record()
    repeat(forgetful.forget_bytes, 100)
    levels = recording.levels()
    recording.close()
    assert recording.site(max(levels, key=levels.get)).frames[0].function == "forget_bytes"
    with pytest.raises(KeyError):
        recording.site(max(levels) + 1)


def test_the_switch(monkeypatch):
    monkeypatch.setenv("LEAKCHECK_HOOKS", "off")
    with pytest.raises(HooksUnavailable, match="LEAKCHECK_HOOKS=off"):
        Recording()
    monkeypatch.setenv("LEAKCHECK_HOOKS", "never")
    with pytest.raises(ValueError, match="'on' or 'off', not 'never'"):
        Recording()


def test_bad_arguments(record):
    with pytest.raises(ValueError, match="sample_every"):
        record(-1)
    with pytest.raises(TypeError, match="not one string"):
        record(0, "/usr")
    with pytest.raises(ValueError, match="a label"):
        record().label(-1)
