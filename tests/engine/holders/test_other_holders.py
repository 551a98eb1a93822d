"""Every independent holder is named, since fixing one alone frees nothing."""

import types

import pytest
import tensorflow as tf

from leakcheck import register_holder
from leakcheck.heap.holder_table import unregister_holder
from support.verdicts import failure


@pytest.fixture
def cache(app):
    app.CACHE = {}
    row = register_holder("app.CACHE")
    yield app.CACHE
    unregister_holder(row)


def test_all_holders_of_a_leak_are_named(app, cache):
    app.BEST, app.STATE = {}, types.SimpleNamespace(seen=[], last=None)

    def leak():
        value = app.BEST["x"] = app.STATE.last = cache["x"] = tf.ones([3]) * 2
        app.KEPT.append(value)
        app.STATE.seen.append(value)

    (finding,) = failure(leak).findings
    lines = {"app.KEPT[0]", "app.BEST['x']", "app.STATE.last", "app.STATE.seen[0]", "app.CACHE['x']"}
    assert sorted((finding.chain.line, *finding.other_holders)) == sorted(lines)
    assert finding.notes == tuple(f"Also held by {line}" for line in finding.other_holders)


@pytest.mark.parametrize("is_cached", [True, False])
def test_two_known_holders_of_one_graph(cache, is_cached):
    def body(x):
        cache["x"] = x if is_cached else None
        return tf.nn.silu(x)

    (finding,) = failure(lambda: tf.function(body)(tf.ones([2])) is None, fail_on="library").findings
    lines = " ".join((finding.holder, *finding.other_holders))
    assert ("app.CACHE" in lines, "gradient_registry" in lines) == (is_cached, True)
    assert len(finding.other_holders) == is_cached


def test_the_bookkeeping_of_a_module_is_no_second_holder(app):
    app.MODULE = tf.Module()
    (finding,) = failure(lambda: setattr(app.MODULE, "weight", tf.Variable(1.0))).findings
    assert finding.other_holders == ()
