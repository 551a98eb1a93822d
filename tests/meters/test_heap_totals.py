import os

import pytest

from leakcheck.meters.heap_totals import heap_in_use

pytestmark = pytest.mark.skipif(
    heap_in_use() is None or "PYTHONMALLOC" in os.environ, reason="the allocator gives no totals"
)


@pytest.mark.parametrize("size", [95, 4063])
def test_in_use_and_free_follow_small_and_large_objects_without_hooks(run, size):
    code = f"""
        from leakcheck.meters.heap_totals import *
        kept = [None] * (20_000_000 // {size + 33})
        before = heap_in_use()
        for index in range(len(kept)):
            kept[index] = bytes({size})
        full, free = heap_in_use(), heap_free()
        for index in range(0, len(kept), 2):
            kept[index] = None
        print(*(round(n / 1e6) for n in (full - before, heap_in_use() - before, heap_free() - free)))
    """
    assert run(code, LEAKCHECK_HOOKS="off") == "20 10 10"


def test_the_total_does_not_jump_when_the_hooks_come_on(record):
    before = heap_in_use()
    record(1 << 16)
    assert heap_in_use() == pytest.approx(before, abs=500_000)
