"""The summary, the settings and the baseline, and that neither order nor workers change them."""

import json

import pytest

SUITE = """
import gc
import pytest, tensorflow as tf
import app

@tf.function
def step(x):
    return x + 1

@pytest.mark.parametrize("size", [256, 512])
def test_appends(size):
    app.leak(size=size)

def test_other():
    app.leak(app.OTHER)

def test_library():
    with tf.GradientTape() as tape:
        tape.watch(x := tf.ones([2]))
        tf.py_function(tf.exp, [x], tf.float32)

@pytest.mark.parametrize("size", [1, 2, 3])
def test_retraces(size):
    step(tf.ones([size]))

def test_device():
    tf.device("CPU:0").__enter__()

def test_freezes():
    gc.freeze()
"""

SUMMARY = """\
Checked 9 tests: 2 leaks, 1 library finding, 1 test not measured.

leak 643afeec: 2 tensors, 3.0 KiB
  app.KEPT                   list of 2  <- grew
    [n]                      EagerTensor float32[512] on CPU:0
  Keep only the number that you need, such as float(tf.reduce_mean(x)), or remove it after use. \
To accept this: ignore="app.KEPT*"
  From test_suite.py::test_appends[256], test_suite.py::test_appends[512]

leak 31a271fa: 1 tensor, 8 B"""


@pytest.mark.slow
def test_the_summary_and_json_are_the_same_in_any_order_and_under_xdist(session, write):
    write("test_suite.py", SUITE)
    serial = session("--leakcheck", "-W", "ignore")
    assert serial.summary.startswith(SUMMARY), serial.text
    titles = [
        "Held by libraries:",
        "Built again in test after test:",
        "Left changed for later tests:",
        "not measured:",
    ]
    assert [
        line.split(" gc.")[0] for line in serial.summary.splitlines() if line.startswith(tuple(titles))
    ] == titles
    assert serial.blamed("first-use") == {"test_suite.step": [f"test_retraces[{n}]" for n in (1, 2, 3)]}
    assert serial.blamed("state") == {"tf.device": ["test_device"]}
    for other in (session("--leakcheck", "--randomly-seed=5", shuffle=True), session("--leakcheck", "-n2")):
        assert (other.outcomes, other.summary, other.timeless_report) == (
            serial.outcomes,
            serial.summary,
            serial.timeless_report,
        )


def test_process_wide_state_is_listed_with_its_test(session, write):
    write(
        "test_state.py",
        """
        import keras, pytest, tensorflow as tf
        SCOPE = tf.distribute.OneDeviceStrategy("CPU:0").scope()
        SESSION = tf.compat.v1.Session(graph=tf.Graph()).as_default()

        @pytest.fixture
        def restores():
            yield
            keras.config.set_dtype_policy("float32")

        def test_tidy(restores):
            keras.config.set_dtype_policy("float64")

        def test_policy():
            keras.config.set_dtype_policy("float16")

        def test_eagerly():
            tf.config.run_functions_eagerly(True)

        def test_session():
            SESSION.__enter__()

        def test_strategy():
            SCOPE.__enter__()

        def test_innocent():
            pass
        """,
    )
    done = session("--leakcheck")
    assert done.code == 0, done.text
    assert done.blamed("state") == {
        "keras.config.dtype_policy": ["test_policy"],
        "tf.config.run_functions_eagerly": ["test_eagerly"],
        "tf.compat.v1.get_default_session": ["test_session"],
        "strategy.scope": ["test_strategy"],
    }


def test_ini_keys_and_report_only(session, write):
    write("test_suite.py", SUITE)
    write(
        "pytest.ini",
        """
        [pytest]
        leakcheck = true
        leakcheck_fail_on = leak, unmeasured
        leakcheck_creation_sites = true
        leakcheck_ignore =
            app.KEPT*
        leakcheck_known_holders =
            app.OTHER library It is a registry.
        """,
    )
    done = session("-k", "appends or other or freezes")
    assert done.not_passed == {"test_freezes": "FAILED"}, done.text
    assert "It is a registry." in done.summary
    assert "Made at app.py:6." in done.summary
    assert "1 accepted" in done.summary

    write("pytest.ini", "[pytest]")
    done = session("--leakcheck", "--leakcheck-fail-on=none", "-k", "other")
    assert (done.code, done.blamed("leak")) == (0, {"app.OTHER": ["test_other"]})
    done = session("--leakcheck", "-W", "error::leakcheck.LibraryLeakWarning", "-k", "library")
    assert done.outcomes == {"test_library": "FAILED"}


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--leakcheck-fail-on=leeks", "Did you mean 'leak'?"),
        ("--leakcheck-update-baseline", "needs --leakcheck-baseline=FILE"),
        ("--leakcheck-baseline=gone.json", "add --leakcheck-update-baseline to write it"),
    ],
)
def test_wrong_settings_are_usage_errors(session, flag, text):
    done = session("--leakcheck", flag)
    assert (done.code, text in done.text, "Traceback" in done.text) == (4, True, False)


BASELINED = """
import app, leakcheck, tensorflow as tf
FIXED = open("fixed.txt").read().split()

def test_a():
    "a" in FIXED or app.leak()

@leakcheck.assert_no_new_tensors
def test_b():
    "b" in FIXED or app.leak(app.OTHER)

def build():
    if app.LAZY is None and "lazy" not in FIXED:
        app.LAZY = tf.ones([2])

def test_first_to_build():
    build()

def test_second_to_build():
    build()

def test_new():
    if "new" in FIXED:
        app.NEW = [tf.ones([2])]
"""


@pytest.mark.slow
def test_the_life_of_a_baseline(session, write, tmp_path):
    write("test_old.py", BASELINED)
    path, use = tmp_path / "baseline.json", ["--leakcheck", "--leakcheck-baseline=baseline.json"]
    update = [*use, "--leakcheck-update-baseline"]

    def entries():
        return {entry["holder"]: entry["tests"] for entry in json.loads(path.read_text())["entries"]}

    write("fixed.txt", "")
    assert session(*update).code == 0
    assert entries() == {
        "app.KEPT": ["test_old.py::test_a"],
        "app.LAZY": [],
        "app.OTHER": ["test_old.py::test_b"],
    }
    first = path.read_bytes()
    path.unlink()
    backwards = [
        f"test_old.py::test_{name}" for name in ("new", "second_to_build", "first_to_build", "b", "a")
    ]
    assert session(*update, *backwards).code == 0
    assert path.read_bytes() == first

    path.write_bytes(b"\xef\xbb\xbf" + first.replace(b"\n", b"\r\n"))
    write("fixed.txt", "new a")
    done = session(*use)
    assert done.not_passed == {"test_new": "FAILED"}
    assert done.summary.endswith(
        "Stale baseline entries (--leakcheck-update-baseline drops them):\n  643afeec app.KEPT"
    )

    write("fixed.txt", "a b lazy")
    assert session(*update, "-k", "test_a or build").code == 0
    assert list(entries()) == ["app.LAZY", "app.OTHER"]
    assert session(*update).code == 0
    assert entries() == {}

    path.write_text(damaged := first.decode()[:-20])
    done = session(*update)
    assert (done.code, "baseline.json" in done.text, path.read_text()) == (4, True, damaged)


def test_device_bytes(session, write):
    write(
        "test_bytes.py",
        """
        import numpy as np, pytest, tensorflow as tf
        VIEWS = []

        @pytest.fixture(scope="module")
        def table():
            return tf.Variable(tf.random.normal([64, 64]))

        @pytest.fixture
        def batch():
            return tf.random.normal([64, 64])

        def test_clean(table, batch):
            table.assign(table @ batch)

        def test_view(table):  # the fixture's bytes go as this test ends, and must not cover for it
            VIEWS.append(np.asarray(tf.random.normal([8, 8])))
        """,
    )
    done = session("--leakcheck-devices=CPU:0")
    assert done.not_passed == {"test_view": "FAILED"}, done.text
    assert list(done.blamed("growth").values()) == [["test_view"]]
