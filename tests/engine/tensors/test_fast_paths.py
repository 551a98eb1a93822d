"""A search near the program gives the verdict of a search of the whole heap, or gives none."""

import gc
import random
import sys
import types
import warnings
import weakref
from unittest import mock

import pytest
import tensorflow as tf

from leakcheck import assert_no_new_tensors, register_holder
from leakcheck.engine.tensors import near_search
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap import collector
from support.own_runtime import own_runtime
from support.verdicts import verdict

pytestmark = pytest.mark.skipif(collector.scanner() == "census", reason="the fast paths need the watermark")


def tensor():
    return tf.ones([3]) * 2


def summary(found):
    findings = (*found.findings, *found.excused)
    return sorted(
        (f.kind, f.holder, f.excused_by, f.count, f.chain.line, f.hint, f.other_holders) for f in findings
    )


def both_verdicts():
    """For each check that gets past its new objects, the list gets the fast verdict or None, and the full one."""
    found, judge_nearby = [], Survivors._judge_nearby

    def both(self, is_wide):
        if (fast := judge_nearby(self, is_wide=is_wide)) is None and not is_wide:
            return None
        again, near_search.NearSearch.again = near_search.NearSearch.again, lambda *arguments: None
        full = self._judge_whole_heap()
        near_search.NearSearch.again = again
        found.append((fast and summary(fast), summary(full)))
        return full

    Survivors._judge_nearby = both
    return found


@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_random_leaks_get_the_same_verdict():
    """It has a process of its own, since the finalizers that other tests leave would force the full search."""
    app = sys.modules["app"] = types.ModuleType("app")
    app.KEPT, pairs = [], both_verdicts()
    rng, sizes = random.Random(0), iter(range(1, 99))
    far = sys.modules["keras.far"] = types.ModuleType("keras.far")  # it passes for a library's
    far.STATE, app.CACHE, app.MODULE = types.SimpleNamespace(seen=[]), {}, tf.Module()
    far.step = tf.function(lambda x: x * 2, autograph=False)
    register_holder("app.CACHE")
    leaks = [
        lambda value: app.KEPT.append({"loss": value}),
        lambda value: far.STATE.seen.append(value),
        lambda value: app.CACHE.update({len(app.CACHE): value}),
        lambda value: setattr(app.MODULE, "weight", tf.Variable(value)),
        lambda value: far.step(tf.ones([next(sizes)])),
    ]

    def body(chosen):
        value = tensor()
        for leak in chosen:
            leak(value)

    for turn in range(10):
        if turn == 7:  # a shorter way to a holder whose old way still stands
            app.SEEN = far.STATE.seen
        chosen = [leaks[(1, 4, 0)[turn % 3]], *rng.sample(leaks, rng.randrange(2))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert_no_new_tensors(fail_on="none", ignore=rng.choice([(), "app.KEPT*"]))(body)(chosen)
    proved = [(fast, full) for fast, full in pairs if fast is not None]
    assert [fast for fast, _ in proved] == [full for _, full in proved]
    assert len(proved) >= 4


class Registered:
    def __init__(self, table):
        self.me, self.name = self, table

    def __del__(self):
        getattr(sys.modules["app"], self.name).clear()


class Key:
    def __init__(self):
        self.me = self


def test_a_known_way_does_not_hide_what_a_collection_would_free(app):
    app.WEAK, app.OWNERS = weakref.WeakKeyDictionary(), [Key(), Key(), Registered("KEPT")]
    gc.collect()
    assert verdict(lambda: app.KEPT.append(tensor())) == "leak"
    assert verdict(lambda: app.KEPT.append(tensor()) or app.OWNERS.pop() is None) == "clean"
    weakref.finalize(app.OWNERS[-1], lambda: sys.modules["app"].KEPT.clear())
    assert verdict(lambda: app.KEPT.append(tensor()) or app.OWNERS.pop() is None) == "clean"
    assert verdict(lambda: app.WEAK.update({app.OWNERS[0]: tensor()})) == "leak"
    assert verdict(lambda: app.WEAK.update({app.OWNERS.pop(): tensor()})) == "clean"


def test_a_known_way_does_not_hide_a_patch_that_will_be_undone(app):
    assert verdict(lambda: app.KEPT.append(tensor())) == "leak"
    with mock.patch.object(app, "KEPT", []):
        assert verdict(lambda: app.KEPT.append(tensor())) == "clean"


def test_an_old_object_in_a_cycle_with_new_ones_costs_no_full_collection(app, full_collections):
    app.KEPT += [types.SimpleNamespace(), types.SimpleNamespace()]

    def set_up(case):
        case.value, case.step = tensor(), lambda: case

    assert verdict(lambda: set_up(app.KEPT.pop())) == "clean"
    assert full_collections() == 0
    assert verdict(lambda: set_up(app.KEPT[0])) == "leak"
