import gc
import unittest
import weakref

import keras
import pytest
import tensorflow as tf
from absl.testing import absltest, parameterized
from tensorflow.python.framework import test_util

from leakcheck import LeakCheckMixin, no_leakcheck
from support.cases import outcomes


@pytest.mark.parametrize(
    "base", [unittest.TestCase, tf.test.TestCase, absltest.TestCase, unittest.IsolatedAsyncioTestCase]
)
def test_the_check_spans_set_up_through_cleanups(app, base):
    def leak():
        app.KEPT.append(tf.ones([2]))

    class Case(LeakCheckMixin, base):
        def setUp(self):
            super().setUp()
            self.weights = tf.Variable([1.0])
            if self._testMethodName == "test_set_up_leaks":
                leak()

        def test_clean(self):
            self.more = self.weights + 1

        def test_set_up_leaks(self):
            pass

        def test_cleanup_leaks(self):
            self.addCleanup(leak)

        def test_cleanup_frees(self):
            leak()
            self.addCleanup(app.KEPT.pop)

        def test_early_cleanups(self):
            self.doCleanups()
            leak()

        def test_fails(self):
            leak()
            raise KeyError

        def test_skips(self):
            leak()
            self.skipTest("no")

        @unittest.expectedFailure
        def test_expected_failure(self):
            leak()
            self.fail()

        def test_subtest_fails(self):
            leak()
            with self.subTest():
                raise KeyError

        @no_leakcheck
        def test_exempt(self):
            leak()

    leaks = dict.fromkeys(["test_set_up_leaks", "test_cleanup_leaks", "test_early_cleanups"], "LeakError")
    assert outcomes(Case) == {**leaks, "test_fails": "KeyError", "test_subtest_fails": "KeyError"}


def test_with_parameters_and_both_modes(app):
    class Case(LeakCheckMixin, tf.test.TestCase, parameterized.TestCase):
        @parameterized.parameters(0, 1)
        @test_util.run_in_graph_and_eager_modes
        def test_keep(self, count):
            app.KEPT.extend([tf.ones([2]) + 1] * count)

        @no_leakcheck
        @parameterized.parameters([1])
        def test_exempt(self, count):
            app.KEPT.append(tf.ones([2]))

    assert outcomes(Case) == {"test_keep1": "LeakError"}


def test_options_are_class_attributes(app):
    steps = []

    class Case(LeakCheckMixin, unittest.TestCase):
        leakcheck_warmup = 1
        leakcheck_ignore = "app.KEPT*"

        def setUp(self):
            steps.append("setUp")

        def tearDown(self):
            steps.append("tearDown")

        def test_built_once(self):
            app.TABLE = getattr(app, "TABLE", None) or [tf.ones([2])]
            app.KEPT.append(tf.ones([2]))

        def test_rebuilt(self):
            app.LAST = tf.ones([2])

    assert outcomes(Case) == {"test_rebuilt": "LeakError"}
    assert steps == ["setUp", "tearDown"] * 4


def test_mistakes_are_errors_when_the_class_is_defined():
    with pytest.raises(TypeError, match="Did you mean 'leakcheck_warmup'"):
        type("Case", (LeakCheckMixin, unittest.TestCase), {"leakcheck_warm_up": 1})
    with pytest.raises(ValueError, match="Did you mean 'leak'"):
        type("Case", (LeakCheckMixin, unittest.TestCase), {"leakcheck_fail_on": "leek"})
    with pytest.raises(TypeError, match="before its TestCase"):
        type("Case", (tf.test.TestCase, LeakCheckMixin), {})


@pytest.mark.parametrize(("cleanup", "freed"), [(True, [True, True]), (False, [False, False])])
def test_the_next_test_gets_the_memory_back(cleanup, freed):
    references, seen = [], []

    class Case(LeakCheckMixin, unittest.TestCase):
        leakcheck_cleanup = cleanup

        def build(self):
            self.ring = ring = [tf.ones([2])]
            ring.append(ring)
            references.append(weakref.ref(ring[0]))
            return ring

        def test_1_passes(self):
            self.build()

        def test_2_fails(self):
            seen.append(references[0]() is None)
            ring = self.build()
            self.fail(len(ring))

        def test_3_looks(self):
            seen.append(references[1]() is None)

    gc.disable()
    try:
        assert outcomes(Case) == {"test_2_fails": "AssertionError"}
    finally:
        gc.enable()
    assert seen == freed


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_what_set_up_class_did_is_kept_and_what_a_test_did_is_not(library):
    library, seen = pytest.importorskip(library), []
    strategy = tf.distribute.OneDeviceStrategy("CPU:0")

    class Case(LeakCheckMixin, unittest.TestCase):
        @classmethod
        def setUpClass(cls):
            library.backend.clear_session()
            library.mixed_precision.set_global_policy("float64")
            cls.addClassCleanup(library.mixed_precision.set_global_policy, "float32")
            cls.layer = library.layers.Dense(1)
            scope = strategy.scope()
            scope.__enter__()
            cls.addClassCleanup(scope.__exit__, None, None, None)

        def test_1(self):
            layer = library.layers.Dense(1)
            seen.append((layer.name, layer.dtype, tf.distribute.get_strategy() is strategy))
            library.mixed_precision.set_global_policy("float16")

        test_2 = test_3 = test_1

    assert outcomes(Case) == {}
    assert seen == [("dense_1", "float64", True)] * 3
    assert keras.config.dtype_policy().name == "float32"


def test_debug_runs_the_test_unchecked(app):
    class Case(LeakCheckMixin, unittest.TestCase):
        def runTest(self):
            app.KEPT.append(tf.ones([2]))

    Case().debug()
    assert len(app.KEPT) == 1
