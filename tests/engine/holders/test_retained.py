"""`retained` against what freeing the holder gives back, and the chain against where the bytes are."""

import json
from pathlib import Path

import pytest
import tensorflow as tf

from support import true_heap
from support.verdicts import failure

SUPPORT = Path(true_heap.__file__).parent

EACH_SORT = ("slices", "arrays beside tensors", "mock", "lru_cache", "graph: constants", "graph: registry")


def is_close(name, retained, freed):
    if name.startswith("unknown"):
        return retained is None
    low, high = (0.5, 2) if name.startswith("graph") else (0.75, 1.25)
    return retained is not None and low * freed <= retained <= high * freed


@pytest.mark.skipif(not true_heap.IS_READABLE, reason="it needs glibc")
@pytest.mark.parametrize(("scanner", "warmup"), [("watermark", 0), ("watermark", 1), ("census", 1)])
def test_retained_is_what_freeing_the_holder_gives_back(python, scanner, warmup):
    env = {"LEAKCHECK_SCANNER": scanner, "PYTHONPATH": str(SUPPORT.parent)}
    done = python(SUPPORT / "holder_sizes.py", warmup, *(EACH_SORT if warmup else ()), env=env)
    assert done.returncode == 0, done.stderr
    sizes = json.loads(done.stdout)
    assert len(sizes) >= (len(EACH_SORT) if warmup else 10)
    assert {name: pair for name, pair in sizes.items() if not is_close(name, *pair)} == {}


def test_the_chain_takes_the_branch_with_the_most_bytes(app):
    def leak(count):
        app.KEPT.append({"one": tf.fill([4000], 1.5), "many": [tf.fill([1000], 1.5) for _ in range(count)]})

    assert "['many']" in failure(lambda: leak(20)).findings[0].chain.line
    assert "['one']" in failure(lambda: leak(2)).findings[0].chain.line


def test_the_chain_goes_to_a_slice_that_keeps_a_large_buffer(app):
    def leak():
        app.KEPT.append({"whole": tf.fill([4000], 1.5), "slice": tf.fill([1000, 64], 1.5)[:1]})

    assert failure(leak).findings[0].chain.line.endswith("['slice']")
