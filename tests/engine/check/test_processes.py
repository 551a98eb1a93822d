"""Checks that need a process of their own: graph mode, several devices, a broken extension, no TensorFlow."""

import subprocess
import sys
import textwrap

import pytest

EXTENSION = """
#include <Python.h>

static PyObject* careless(PyObject* module, PyObject* items) {
    PyObject* first = PySequence_GetItem(items, 0);
    return first ? PyBool_FromLong(first != Py_None) : NULL;
}

static PyObject* careful(PyObject* module, PyObject* items) {
    PyObject* first = PySequence_GetItem(items, 0);
    PyObject* result = first ? PyBool_FromLong(first != Py_None) : NULL;
    Py_XDECREF(first);
    return result;
}

static PyMethodDef methods[] = {{"careless", careless, METH_O}, {"careful", careful, METH_O}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "peek", NULL, -1, methods};
PyMODINIT_FUNC PyInit_peek(void) { return PyModule_Create(&definition); }
"""

PRELUDE = """
import tensorflow as tf, leakcheck
KEPT = []
def show(function, **options):
    try:
        leakcheck.assert_no_new_tensors(**{"fail_on": "leak,library,unmeasured", **options})(function)()
        print("clean")
    except leakcheck.LeakError as error:
        print(*(f"{f.kind} {f.holder.rpartition('.')[2]} {f.count} {f.nbytes}" for f in error.report.failures))
"""


@pytest.fixture
def run(python, write, tmp_path):
    def run_script(body):
        done = python(write("script.py", PRELUDE + textwrap.dedent(body)), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run_script


def test_a_missing_decref_in_a_real_extension(run, write, tmp_path):
    write("peek.c", EXTENSION)
    build = "from setuptools import *; setup(ext_modules=[Extension('peek', ['peek.c'])])"
    subprocess.run(
        [sys.executable, "-c", build, "build_ext", "-i"], cwd=tmp_path, check=True, capture_output=True
    )
    assert run("""
        import peek
        show(lambda: peek.careful([tf.ones([2]), tf.TensorShape([2])]))
        show(lambda: peek.careless([tf.TensorShape([2])]))
        show(lambda: [x := tf.ones([2]), peek.careless([x])])
        try:
            with leakcheck.assert_no_new_tensors():
                peek.careless([tf.ones([4])])
        except leakcheck.LeakError as error:
            print(error)
    """) == [
        "clean",
        "leak <native TensorShape> 1 0",
        "leak <native EagerTensor> 1 8",
        "the block left 1 tensor alive (16 B on CPU:0)",
        "",
        "leak f92876ad: 1 tensor, 16 B",
        "  <native EagerTensor>       EagerTensor float32[4] on CPU:0, 1 reference unaccounted for",
        "  No Python object refers to it: native code took a reference and never gave it back. Look for a missing "
        'Py_DECREF in an extension that the test calls. To accept this: ignore="<native EagerTensor>*"',
    ]


def test_graph_mode(run):
    assert run("""
        v1 = tf.compat.v1
        v1.disable_eager_execution()
        def step():
            with v1.Session() as session:
                session.run(tf.constant(1.0) + 1)
        v1.get_default_graph()
        show(step)
        print(v1.get_default_graph().version)
        show(lambda: KEPT.append(tf.constant(1.0)))
        session = v1.Session()  # on the default graph, which is still empty
        show(lambda: print(session.run(tf.constant(2.0))))
        given = tf.constant(3.0)
        show(lambda: print(session.run(given + 1)))
    """) == ["clean", "0", "leak KEPT 2 0", "2.0", "clean", "4.0", "clean"]


def test_mirrored_variables_and_strategies(run):
    lines = run("""
        cpu = tf.config.list_physical_devices("CPU")[0]
        show(lambda: tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2))
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        with strategy.scope():
            show(lambda: print(type(tf.Variable(1.0)).__name__))
            show(lambda: KEPT.append(tf.Variable([1.0, 2.0])))
        show(lambda: tf.function(lambda: strategy.run(lambda: tf.ones([2])))() and None)
        show(lambda: strategy.run(tf.function(lambda: tf.ones([2]))) and None)
    """)
    assert lines[:5] == ["clean", "MirroredVariable", "clean", "leak KEPT 1 16", "clean"]
    assert lines[5].startswith("library _cfer_fn_cache")


def test_singletons_are_first_use(run):
    assert run("""
        import keras
        def jvp():
            with tf.autodiff.ForwardAccumulator(x := tf.ones([2]), tf.ones([2])):
                tf.cos(x)
        for use in (jvp, lambda: keras.random.uniform([1]) is None, lambda: tf.random.get_global_generator() is None):
            try:
                leakcheck.assert_no_new_tensors(fail_on="first-use")(use)()
            except leakcheck.LeakError as error:
                print(*(f"{f.kind} {f.holder.rpartition('.')[2]}" for f in error.report.findings))
    """) == ["first-use _jvp_function_cache", "first-use global_seed_generator", "first-use global_generator"]


def test_an_in_process_cluster(run):
    assert run("""
        import socket
        def free_port():
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                return probe.getsockname()[1]
        cluster = tf.train.ClusterSpec({"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]})
        servers = [tf.distribute.Server(cluster, "worker", index, protocol="grpc") for index in range(2)]
        tf.config.experimental_connect_to_cluster(cluster, make_master_device_default=False)
        def remote():
            with tf.device("/job:worker/task:1/device:CPU:0"):
                return tf.random.normal([4]) + 1
        show(lambda: float(remote()[0]))
        show(lambda: KEPT.append(remote()))
    """) == ["clean", "leak KEPT 1 16"]


def fresh(code):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True)


def test_neither_the_import_nor_a_check_imports_tensorflow():
    done = fresh("""
        import sys, leakcheck
        [getattr(leakcheck, name) for name in leakcheck.__all__]
        leakcheck.assert_no_new_tensors(lambda: None)()
        print(sorted({"tensorflow", "keras", "numpy", "objgraph"} & set(sys.modules)))
    """)
    assert done.stdout == "[]\n", done.stderr


def test_without_tensorflow_a_check_says_what_to_install():
    done = fresh("""
        import sys, leakcheck
        sys.modules["tensorflow"] = None
        leakcheck.assert_no_new_tensors(lambda: None)()
    """)
    assert (
        "ImportError: leakcheck needs TensorFlow, which is not installed. Run `pip install tensorflow`"
        in done.stderr
    )


def test_a_check_while_the_interpreter_shuts_down():
    code = """
class Late:
    def __del__(self, check=leakcheck.assert_no_new_tensors):
        with check():
            print("ran")
import sys
sys.modules["late"] = Late()  # freed when imports have ended, but before the globals of modules are wiped
"""
    result = subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
    assert "the interpreter is shutting down" in result.stderr
