"""assert_no_host_growth. Each body runs in a process of its own, whose frozen heap makes full collections cheap."""

import collections
import ctypes
import functools
import io
import itertools
import logging
import mmap
import os
import queue
import sys
import tempfile
import types
import unittest
import weakref
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import leakcheck
from leakcheck import LeakError, NotMeasuredWarning
from leakcheck import assert_no_host_growth as check
from support import forgetful
from support.allocations import caught, counted
from support.own_runtime import own_runtime

KEPT, STATE, ROUTES = [], types.SimpleNamespace(), {"a": {"seen": []}, "b": {"cache": {}}}
NUMBERS = itertools.count(1)
in_a_process = own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
with_hooks = pytest.mark.skipif(sys.platform != "linux", reason="the hooks need Linux")


def array():
    return tf.random.normal([256, 256]).numpy()


def holders(checked):
    return [finding.holder.removeprefix(f"{__name__}.") for finding in caught(checked).failures]


@pytest.mark.slow
@in_a_process
def test_arrays_and_small_objects_have_their_container_and_its_size():
    (finding,) = caught(check(lambda: KEPT.append(array()))).findings
    assert (finding.kind, finding.holder, finding.length) == ("leak", f"{__name__}.KEPT", len(KEPT))
    assert finding.retained == pytest.approx(sum(each.nbytes for each in KEPT), rel=0.02)
    assert finding.rate.nbytes == pytest.approx(2**18, rel=0.02)
    assert finding.chain[-1].target == "ndarray float32[256,256]"

    def two_behind_one_table():
        ROUTES["a"]["seen"].extend({"text": f"step {next(NUMBERS)}"} for _ in range(200))
        ROUTES["b"]["cache"][next(NUMBERS)] = bytes(200_000)

    assert holders(check(two_behind_one_table)) == ["ROUTES['b']['cache']", "ROUTES['a']['seen']"]
    assert holders(check(ignore="*'cache'*")(two_behind_one_table)) == ["ROUTES['a']['seen']"]


@in_a_process
def test_growth_in_place_and_by_handing_on_is_seen():
    def grow():
        STATE.rows = np.concatenate([STATE.rows, np.ones(40_000)])
        STATE.log.write(bytes(4 * len(STATE.log.getbuffer()) // 3 + 20_000))
        KEPT.append(STATE.latest)  # it is older than this run
        STATE.latest = array()

    STATE.rows, STATE.log, STATE.latest = np.ones(1), io.BytesIO(), array()
    assert sorted(holders(check(grow))) == ["KEPT", "STATE.log", "STATE.rows"]


@with_hooks
@in_a_process
def test_what_is_replaced_built_once_or_bounded_passes():
    def small():  # larger ones can make the allocator map more in each run, and the check then adds runs
        return tf.random.normal([64, 64]).numpy()

    once, recent = functools.cache(array), collections.deque(maxlen=100)
    array()
    assert counted(check, lambda: setattr(STATE, "latest", small()) or once()) == 4
    assert counted(check(warmup=2, repeat=5), small) == 7
    check(lambda: setattr(STATE, "latest", array()))()
    assert check(array)().shape == (256, 256)
    check(tolerance="1MiB")(lambda: KEPT.append(array()))()
    STATE.recent = recent
    check(lambda: recent.append(array()))()
    (finding,) = caught(
        check(fail_on="leak")(lambda: (recent.append(array()), KEPT.append(array())))
    ).findings[1:]
    assert (finding.kind, "maxlen=100" in finding.notes[0]) == ("live", True)


@pytest.mark.slow
@in_a_process
def test_a_leak_on_every_other_call_fails_and_a_late_cache_does_not():
    assert holders(check(lambda: next(NUMBERS) % 2 or KEPT.append(array()))) == ["KEPT"]
    calls = itertools.count()
    check(lambda: next(calls) < 3 and KEPT.append(array()))()


@pytest.mark.slow
@with_hooks
@in_a_process
def test_with_no_tolerance_a_broken_extension_and_a_kept_float_fail():
    folder = tempfile.TemporaryDirectory()  # the names of its functions are read from the file
    extension = forgetful.load(forgetful.build(folder.name))
    strict = check(tolerance=0)
    (finding,) = caught(strict(extension.forget_bytes)).findings
    assert (finding.kind, finding.holder, finding.nbytes) == (
        "growth",
        "<native forgetful: forget_bytes>",
        100,
    )
    named = holders(strict(extension.forget_decref))
    assert named == ["<native forgetful: forget_decref>"]
    folder.cleanup()
    assert holders(strict(lambda: KEPT.append(next(NUMBERS) / 7))) == ["KEPT"]
    strict(lambda: len([extension.free_bytes(), extension.do_decref(), tf.ones([2, 2]) @ tf.ones([2, 2])]))()


@pytest.mark.parametrize("scanner", ["watermark", "census"])
@in_a_process
def test_a_container_that_native_code_keeps_is_not_taken_for_an_argument_in_flight(scanner):
    def strand(make):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(make([[bytes(2**16)]])))

    os.environ["LEAKCHECK_SCANNER"] = scanner
    for make in (list, tuple):
        assert holders(functools.partial(check(strand), make)) == [f"<native {make.__name__}>"]


@with_hooks
@in_a_process
def test_a_native_cause_has_its_op_line_and_way_out_and_changes_no_seeded_result():
    def build(**name):
        keras.Sequential([keras.Input((8,)), keras.layers.Dense(8, **name)], **name)

    (finding,) = caught(check(build)).findings
    assert (finding.kind, finding.holder) == ("growth", "<kernel cache>")
    assert finding.sites[0][0].endswith(f"py:{build.__code__.co_firstlineno + 1}")
    assert "var_handle_op" in finding.notes[0] and "name=" in finding.hint
    check(build)(name="fixed")
    drawn = []
    check(lambda: drawn.append(float(tf.random.uniform([], seed=5))))()
    assert len(set(drawn)) == len(drawn)


@in_a_process
def test_kept_functions_are_one_finding_and_retracing_shows_its_arguments():
    def keep_a_function():
        KEPT.append(tf.function(lambda x: x * x, autograph=False))
        KEPT[-1](tf.ones([2]))

    assert holders(check(keep_a_function)) == ["KEPT"]
    STATE.step = tf.function(lambda x: x * 2, autograph=False)
    (finding,) = caught(check(lambda: STATE.step(next(NUMBERS)))).findings
    assert (finding.holder, finding.notes[0][:12]) == (f"{__name__}.STATE.step", "Traced for (")


@pytest.mark.slow
@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None, LEAKCHECK_HOOKS="off")
def test_without_hooks_totals_and_python_holders_work_and_the_report_says_what_is_missing():
    report = caught(check(lambda: KEPT.append(array())))
    assert [f.holder for f in report.findings] == [
        f"{__name__}.KEPT"
    ] and "LEAKCHECK_HOOKS=off" in report.notes[0]
    new_kernels = check(lambda: len([tf.nn.leaky_relu([1.0], alpha=next(NUMBERS) / 7) for _ in range(20)]))
    assert holders(new_kernels) == ["<kernel cache>"]
    check(array)()
    with pytest.warns(NotMeasuredWarning, match="cannot be told from noise"):
        check(tolerance=0, repeat=2)(lambda: None)()
    with pytest.raises(LeakError, match="KEPT"), check():
        KEPT.append(array())


@in_a_process
def test_the_block_the_mixin_and_stacking():
    with check():
        bound = array()
        import this  # noqa: F401
    with pytest.raises(LeakError, match="KEPT"), check():
        KEPT.append(bound.copy())
    with pytest.raises(TypeError, match="takes no repeat"), check(repeat=2):
        pass
    with pytest.raises(ValueError, match="repeat must be at least 1"):
        check(repeat=0)
    assert holders(leakcheck.assert_no_new_tensors(check(lambda: KEPT.append(array())))) == ["KEPT"]
    check(leakcheck.assert_no_new_tensors(lambda: array() is None))()

    class Case(leakcheck.LeakCheckMixin, unittest.TestCase):
        leakcheck_host = True

        def test_clean(self):
            self.rows = array()
            with mock.patch.object(np, "save") as save:
                save(self.rows)

        def test_leaks(self):
            KEPT.append(array())

    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(Case).run(result)
    assert ([case._testMethodName for case, _ in result.failures], result.errors) == (["test_leaks"], [])


def test_the_marker(python, write):
    path = write(
        "test_it.py",
        """
        import numpy as np, pytest
        KEPT = []
        pytestmark = pytest.mark.leakcheck(host=True)
        def test_clean(tmp_path): print("x" * 50_000); np.ones(50_000)
        def test_leaks(): KEPT.append(np.ones(50_000))
        """,
    )
    result = python("-m", "pytest", "-p", "no:randomly", path, cwd=path.parent)
    assert "1 failed, 1 passed" in result.stdout and "test_it.KEPT" in result.stdout, result.stdout


@in_a_process
def test_native_queues_and_handlers_are_named_the_same_by_any_way():
    STATE.backlog = queue.SimpleQueue()
    assert holders(check(lambda: STATE.backlog.put(array()))) == ["STATE.backlog"]
    check(lambda: STATE.backlog.put(STATE.backlog.get() + 1))()

    def add_a_handler():
        logging.getLogger("app").addHandler(logging.StreamHandler(io.StringIO("x" * 2**18)))

    assert caught(check(add_a_handler)).failures

    def add_one_with_an_array():
        logging.getLogger("other").addHandler(handler := logging.Handler())
        handler.rows = array()

    (name,) = holders(check(add_one_with_an_array))
    assert name.startswith("logging.Logger.manager.loggerDict[") and name.endswith("].handlers")


class Server:
    def __init__(self):
        self.seen, self.last = [], array()

    def handle(self, keeps):
        self.last = array()
        self.seen += [self.last] * keeps


@with_hooks
@in_a_process
def test_a_block_fails_a_local_object_that_grows_and_passes_a_replaced_value():
    server, STATE.latest, ROUTES["latest"] = Server(), array(), array()
    with check():
        server.handle(keeps=False)
        STATE.latest, ROUTES["latest"], result = array(), array(), [array()]
    with pytest.raises(LeakError, match=r"<local server>.*\n +\.seen"), check():
        for _ in range(3):
            server.handle(keeps=True)
    STATE.older = np.ones(2**20)
    with pytest.raises(LeakError, match="KEPT"), check():
        del STATE.older
        KEPT.append(np.ones(2**19))
    with check():
        KEPT[-1] = np.ones(2**19)
    with pytest.raises(LeakError, match="GLOBAL_CUSTOM_OBJECTS"), check():
        keras.saving.get_custom_objects()["scale"] = functools.partial(np.multiply, np.ones(2**19))
    assert result


@with_hooks
@in_a_process
def test_growth_that_the_hooks_do_not_see_does_not_pass():
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    assert holders(check(lambda: libc.malloc(2**20) is None)) == ["<process heap>"]
    beside_ignored = check(ignore="*.KEPT*")(lambda: (KEPT.append(array()), libc.malloc(2**20)) is None)
    assert holders(beside_ignored) == ["<process heap>"]
    check(ignore="*.KEPT*")(lambda: KEPT.append(np.ones(2**18)))()
    assert counted(check, lambda: libc.free(libc.malloc(2**20))) == 4
    with pytest.warns(NotMeasuredWarning, match="maps 4.0 MiB more"):
        check(lambda: KEPT.append(mmap.mmap(-1, 2**22, flags=mmap.MAP_PRIVATE)))()


@in_a_process
def test_views_and_finalizers_have_their_own_way_out():
    def finalized():
        weakref.finalize(server := Server(), server.handle, False).atexit = False

    assert "view.copy()" in caught(check(lambda: KEPT.append(np.ones((256, 256))[0]))).findings[0].hint
    check(lambda: KEPT.append(np.ones((256, 256))[0].copy()))()
    assert "plain function" in caught(check(finalized)).findings[0].hint
    check(lambda: weakref.finalize(Server(), int) is None)()


@in_a_process
def test_an_error_of_a_later_run_says_so():
    def test(emit):
        emit()
        emit.assert_called_once()

    with pytest.raises(AssertionError) as raised:
        check(test)(mock.Mock())
    assert "this was run 2 of the test" in raised.value.__notes__[0]
    with pytest.raises(ZeroDivisionError) as first:
        check(lambda: 1 / 0)()
    assert not hasattr(first.value, "__notes__")
