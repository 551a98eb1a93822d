"""Every way to apply a check, and what it must leave as it was."""

import asyncio
import contextlib
import functools
import inspect
import logging
import unittest
import warnings
from unittest import mock

import keras
import pytest
import tensorflow as tf
from absl.testing import parameterized
from tensorflow.python.eager import context
from tensorflow.python.framework import combinations, test_util

from leakcheck import LeakError, NotMeasuredWarning, assert_no_new_tensors, no_leakcheck
from support.cases import outcomes
from support.verdicts import failure, verdict


def test_arguments_results_and_metadata_pass_through():
    @assert_no_new_tensors
    def scale(x, /, factor=2, *rest, shift, **more):
        """Scales."""
        return {"y": [tf.constant([x]) * factor + shift], "rest": (rest, more)}

    result = scale(1, 3, 0, shift=1, k=2)
    assert (int(result["y"][0][0]), result["rest"]) == (4, ((0,), {"k": 2}))
    assert (scale.__name__, scale.__doc__) == ("scale", "Scales.")
    assert str(inspect.signature(scale)) == "(x, /, factor=2, *rest, shift, **more)"


def test_a_returned_tensor_that_is_also_kept_is_a_leak(app):
    assert verdict(lambda: app.KEPT.append(tf.ones([2])) or app.KEPT[0]) == "leak"


def test_a_callers_local_is_a_holder():
    kept = []
    assert failure(lambda: kept.append(tf.ones([2]))).findings[0].chain.line.endswith("<local kept>[0]")


def test_the_tests_own_exception_passes_untouched(app):
    error = KeyError("mine")

    @assert_no_new_tensors
    def fails():
        app.KEPT.append(tf.ones([2]))
        raise error

    with pytest.raises(KeyError) as caught:
        fails()
    assert caught.value is error
    assert error.__context__ is None


def test_a_with_block_exempts_its_frames_locals_and_nothing_else(app):
    def returns_from_the_block():
        with assert_no_new_tensors():
            return tf.ones([2])

    with assert_no_new_tensors():
        local = [tf.ones([2])]
    with contextlib.ExitStack() as stack:
        stack.enter_context(assert_no_new_tensors())
        local = tf.ones([3])
    assert returns_from_the_block().shape == [2]
    with pytest.raises(LeakError, match=r"app\.KEPT"), assert_no_new_tensors():
        local = tf.ones([2])
        app.KEPT.append(local)


def test_a_with_block_at_the_top_of_a_script(app):
    app.tf, app.check = tf, assert_no_new_tensors
    exec("with check():\n    x = tf.ones([2])\n    y = [x + 1]", vars(app))
    with pytest.raises(LeakError, match=r"the block left 1 tensor(?s:.*)app\.KEPT"):
        exec("KEPT = []\nwith check():\n    x = tf.ones([2])\n    KEPT.append(x + 1)", vars(app))


def test_coroutines(app):
    @assert_no_new_tensors
    async def work(keep):
        await asyncio.sleep(0)
        keep(result := tf.ones([2]))
        return result

    async def in_a_block():
        with assert_no_new_tensors():
            local = tf.ones([2])
            await asyncio.sleep(0)
        return local

    assert inspect.iscoroutinefunction(work)
    assert asyncio.run(work(id)).shape == asyncio.run(in_a_block()).shape == [2]
    with pytest.raises(LeakError):
        asyncio.run(work(app.KEPT.append))
    with pytest.warns(NotMeasuredWarning, match="coroutine"):
        assert_no_new_tensors(lambda: asyncio.sleep(0))().close()


def test_generators_are_refused():
    def steps():
        yield

    async def async_steps():
        yield

    for function in (steps, async_steps, functools.wraps(steps)(lambda: steps())):
        with pytest.raises(TypeError, match="generator function: calling it runs none of its body"):
            assert_no_new_tensors(function)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"warm_up": 1}, TypeError, "no option 'warm_up'. Did you mean 'warmup'?"),
        ({"tolerance": 1}, TypeError, "assert_no_device_growth has it"),
        ({"fail_on": ["leaks"]}, ValueError, "no kind 'leaks'. Did you mean 'leak'?"),
        ({"fail_on": "first_use"}, ValueError, "Did you mean 'first-use'?"),
        ({"fail_on": "none,leak"}, ValueError, "'none' beside"),
        ({"warmup": -1}, ValueError, "cannot be -1"),
        ({"warmup": "1"}, TypeError, "number of runs"),
        ({"ignore": [3]}, TypeError, "not int"),
        ({"fresh_graph": "no"}, TypeError, "True or False"),
    ],
)
def test_a_wrong_option_is_an_error_at_once(options, error, text):
    with pytest.raises(error) as caught:
        assert_no_new_tensors(**options)
    assert text in str(caught.value)


def test_wrong_uses():
    with pytest.raises(TypeError, match="by keyword"):
        assert_no_new_tensors(1)
    with pytest.raises(TypeError, match="takes no warmup"), assert_no_new_tensors(warmup=1):
        pass


@pytest.fixture
def scratch():
    return []


@assert_no_new_tensors
def test_what_pytest_undoes_or_drops_is_exempt(scratch, monkeypatch, caplog, recwarn, app):
    scratch.append(tf.ones([2]))
    monkeypatch.setattr(app, "KEPT", tf.ones([2]))
    logging.getLogger("app").warning("%s", tf.ones([2]))
    warnings.warn(UserWarning(tf.ones([2])), stacklevel=1)
    assert len(caplog.records) == len(recwarn) == 1


@pytest.fixture(scope="module")
def shared():
    return []


def test_a_wider_fixture_is_a_holder(request):
    request.getfixturevalue("shared")
    report = failure(lambda: request.getfixturevalue("shared").append(tf.ones([2])))
    assert report.findings[0].chain.line == "<fixture shared>[0]"


def test_on_a_class(app):
    class Base(unittest.TestCase):
        def test_inherited(self):
            app.KEPT.append(tf.ones([2]))

    @assert_no_new_tensors
    class Case(Base, tf.test.TestCase):
        test_data = [1]

        def test_instance_attribute(self):
            self.kept = tf.Variable(1.0)

        @no_leakcheck
        def test_exempt(self):
            app.KEPT.append(tf.ones([2]))

        @assert_no_new_tensors(ignore="app.*")
        def test_own_options(self):
            app.KEPT.append(tf.ones([2]))

        def test_failed_subtest(self):
            app.KEPT.append(tf.ones([2]))
            with self.subTest():
                self.fail()

        def test_skipped_subtest(self):
            app.KEPT.append(tf.ones([2]))
            with self.subTest():
                self.skipTest("no")

        def test_scopes_left_to_a_cleanup(self):
            self.enter_context(tf.device("CPU:0"))
            self.enter_context(tf.distribute.OneDeviceStrategy("CPU:0").scope())

        @mock.patch("app.KEPT")
        @assert_no_new_tensors
        def test_patched(self, kept):
            kept.append(tf.ones([2]))

    assert outcomes(Case) == {"test_inherited": "LeakError", "test_failed_subtest": "AssertionError"}
    assert outcomes(Base) == {}


STACKS = {
    "parameters": (parameterized.parameters(1, 2), 2),
    "named": (parameterized.named_parameters(("one", 1)), 1),
    "generate": (combinations.generate(combinations.combine(mode=["graph", "eager"], value=[1])), 2),
    "graph and eager": (test_util.run_in_graph_and_eager_modes, 2),
}


@pytest.mark.parametrize("above", [True, False])
@pytest.mark.parametrize("name", STACKS)
def test_stacking(app, name, above):
    other, runs = STACKS[name]
    modes = []

    def stacked(method):
        return assert_no_new_tensors(other(method)) if above else other(assert_no_new_tensors(method))

    class Case(tf.test.TestCase, parameterized.TestCase):
        @stacked
        def test_clean(self, value=1):
            modes.append(tf.executing_eagerly())
            variable = tf.Variable(float(value))
            self.evaluate(variable.initializer)
            self.assertEqual(self.evaluate(variable + 1), value + 1)

        @stacked
        def test_leaks(self, value=1):
            if tf.executing_eagerly():
                app.KEPT.append(tf.ones([value]))

    failed = outcomes(Case)
    assert len(modes) == runs
    assert set(failed.values()) == {"LeakError"}
    assert all(test.startswith("test_leaks") for test in failed)
    assert len(failed) == modes.count(True)


def test_the_fresh_graph_is_swapped_in_with_the_old_ones_settings():
    tf.compat.v1.reset_default_graph()
    outer, made = tf.compat.v1.get_default_graph(), []
    outer.seed = 7

    @assert_no_new_tensors
    def look():
        graph = tf.compat.v1.get_default_graph()
        assert graph is not outer
        assert (type(graph), graph.seed, graph._graph_key) == (tf.Graph, 7, outer._graph_key)
        assert tf.distribute.get_strategy() is strategy
        tf.Variable(1.0)

    strategy = tf.distribute.OneDeviceStrategy("CPU:0")
    with strategy.scope(), tf.variable_creator_scope(lambda create, **kw: made.append(1) or create(**kw)):
        look()
    assert made == [1]
    assert verdict(keras.backend.clear_session) == "clean"
    assert tf.compat.v1.get_default_graph() is outer
    tf.compat.v1.reset_default_graph()


def test_seeded_results_are_the_same_under_a_check():
    def draw():
        return [float(tf.random.normal([])), float(tf.function(lambda: tf.random.normal([]))())]

    tf.random.set_seed(3)
    expected = draw()
    tf.random.set_seed(3)
    assert assert_no_new_tensors(draw)() == expected
    tf.random.set_seed(None)


@pytest.mark.parametrize("fails", [False, True])
def test_a_device_scope_that_was_never_exited_is_put_back(reports, fails):
    @assert_no_new_tensors
    def enter():
        tf.device("CPU:0").__enter__()
        assert not fails

    with contextlib.suppress(AssertionError):
        enter()
    assert context.context().device_name == ""
    assert fails or [(f.kind, f.holder) for f in reports[-1].findings] == [("state", "tf.device")]
