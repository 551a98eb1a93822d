"""A suite's account, and a suite that dies."""

import json

import pytest

MIB = 2**20

GROWS = """
import numpy as np, pytest, tensorflow as tf
import app
ARRAYS, SHARED, CRUMBS = [], [], []

@pytest.fixture(scope="module")
def data():
    SHARED.append(np.ones(2**20))
    yield
    SHARED.clear()

def test_tensor():
    app.leak(size=2**22)

@pytest.mark.parametrize("n", [1, 2])
def test_arrays(n):
    ARRAYS.append(np.ones(n * 2**20))

def test_tidy(data):
    ring = [np.ones(2**23)]
    ring.append(ring)
    import big_module

def test_table():
    keys = tf.range(500_000, dtype=tf.int64)
    tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys), -1)

@pytest.mark.parametrize("n", range(4))
def test_crumbs(n):
    CRUMBS.append(np.ones(2**16))
"""
LEAKING = {"test_tensor": "FAILED", "test_arrays[1]": "FAILED", "test_arrays[2]": "FAILED"}


@pytest.fixture
def grows(write):
    write("test_grows.py", GROWS)
    write("big_module.py", "TABLE = b'x' * 2**22")


def shares(done):
    for account in done.report["accounts"]:
        assert sum(share["nbytes"] for share in account["shares"]) == max(
            account["end"] - account["start"], 0
        )
    return {s["name"]: s["nbytes"] / MIB for account in done.report["accounts"] for s in account["shares"]}


def by_test(done, holder):
    (found,) = (f for f in done.report["findings"] if f["holder"] == holder)
    return {test.partition("::")[2]: round(nbytes / MIB) for test, nbytes in found["by_test"]}


def test_the_plain_account_fails_nothing_new_and_says_what_is_not_explained(session, grows):
    done = session("--leakcheck")
    assert done.not_passed == {"test_tensor": "FAILED"}, done.text
    (account,) = done.report["accounts"]
    assert account["peak"] >= account["end"] > account["start"] + 50 * MIB
    assert "test_grows.py::test_arrays[2]" in dict(account["largest_tests"])
    assert (len(account["levels"]), account["labels"][1]) == (10, "test_grows.py::test_tensor")
    assert shares(done)["app.KEPT"] == pytest.approx(16, abs=1)
    assert shares(done)["not explained"] > 32
    assert "that is not explained" in done.text
    assert "Add --leakcheck-host" in done.text
    assert (done.report["is_partial"], done.report["running"]) == (False, [])


def test_host_shares_the_growth_out_by_holder_cause_and_test(session, grows):
    done = session("--leakcheck-host")
    assert done.not_passed == LEAKING, done.text
    assert by_test(done, "test_grows.ARRAYS") == {"test_arrays[2]": 16, "test_arrays[1]": 8}
    assert "2 arrays, 24.0 MiB retained" in done.summary
    assert next(iter(by_test(done, "<lookup tables>"))) == "test_table"
    assert set(done.blamed("live")) - {"<CPU allocator's pool>"} == {"test_grows.CRUMBS"}
    assert set(done.blamed("leak")) == {"app.KEPT", "test_grows.ARRAYS"}
    assert shares(done)["app.KEPT"] > 12
    assert shares(done)["not explained"] < 8


def test_without_hooks_python_holders_still_fail_and_enter_a_baseline(session, grows, write, tmp_path):
    write("conftest.py", "import os; os.environ['LEAKCHECK_HOOKS'] = 'off'")
    write("pytest.ini", "[pytest]\nleakcheck_host = true\nleakcheck_baseline = leaks.json")
    done = session("--leakcheck-update-baseline", "-k", "arrays or tidy")
    assert done.code == 0, done.text
    assert "are missing: LEAKCHECK_HOOKS=off is set" in done.text
    assert shares(done)["test_grows.ARRAYS"] > 20
    (entry,) = json.loads((tmp_path / "leaks.json").read_text())["entries"]
    assert (entry["holder"], entry["host"], len(entry["tests"])) == ("test_grows.ARRAYS", True, 2)
    plain = session("--leakcheck", "-o", "leakcheck_host=false", "-k", "arrays")
    assert "Stale" not in plain.summary


@pytest.mark.parametrize("pool", ["false", "true"])
def test_the_tensors_of_a_test_that_is_not_judged_have_their_holder(session, write, pool):
    write("conftest.py", f"import os; os.environ['TF_CPU_ALLOCATOR_USE_BFC'] = {pool!r}")
    write(
        "test_unjudged.py",
        """
        import pytest, tensorflow as tf
        OLDER, KEPT = [tf.fill([2**22], 1.5)], []

        @pytest.mark.no_leakcheck
        def test_keeps():
            KEPT.extend(tf.fill([2**20], 1.5) for _ in range(4))
        """,
    )
    done = session("--leakcheck-host")
    assert by_test(done, "test_unjudged.KEPT") == {"test_keeps": 16}, done.text
    assert "OLDER" not in done.text and shares(done).get("<tensors>", 0) < 1


REGISTRIES = """
import atexit, linecache, logging, logging.handlers, numpy as np, pytest, _pydecimal, _pyio, argparse, inspect

@pytest.mark.parametrize("leaks", [True, False])
def test_at_exit(leaks):
    rows = np.ones(2**20)
    atexit.register(flush := lambda: rows.sum())
    if not leaks:
        atexit.unregister(flush)

@pytest.mark.parametrize("leaks", [True, False])
def test_handler(leaks):
    log = logging.getLogger(f"app{leaks}")
    log.propagate = False
    log.addHandler(handler := logging.handlers.BufferingHandler(100))
    log.error("batch", extra={"rows": np.ones(2**20)})
    if not leaks:
        handler.flush()

def test_fills_a_cache_of_python():
    for module in (_pydecimal, _pyio, argparse, inspect, logging, np.ma.core):
        linecache.getlines(module.__file__)

def test_prints():
    print("x" * 2**21)
"""


def test_large_data_in_a_registry_of_python_fails_and_its_caches_do_not(session, write):
    write("test_registries.py", REGISTRIES)
    done = session("--leakcheck-host", "-rfE", "--show-capture=no")
    assert set(done.not_passed) == {"test_at_exit[True]", "test_handler[True]"}, done.text
    assert sorted(tests for tests in done.blamed("leak").values()) == [
        ["test_at_exit[True]"],
        ["test_handler[True]"],
    ]
    assert "Flush or remove the handler" in done.text and "Unregister the callback" in done.text
    assert by_test(done, "<pytest's record of the tests>")["test_prints"] == 2


@pytest.mark.slow
def test_a_baseline_accepts_one_tests_leak_in_a_registry_and_not_anothers(session, write):
    write(
        "test_logs.py",
        """
        import logging, pytest

        @pytest.mark.parametrize("name", ["old", "new"])
        def test_logs(name):
            logging.getLogger(name).rows = bytes(2**22)
        """,
    )
    flags = ("--leakcheck-host", "--leakcheck-baseline=leaks.json")
    assert session(*flags, "--leakcheck-update-baseline", "-k", "old").code == 0
    assert session(*flags).not_passed == {"test_logs[new]": "FAILED"}


@pytest.mark.slow
def test_a_baseline_accepts_a_holder_under_the_shorter_name_that_a_tensor_check_gave_it(session, write):
    write(
        "test_state.py",
        """
        import numpy as np, pytest, tensorflow as tf
        STATE = {"rows": []}
        OTHER = {"rows": []}

        def test_tensor():
            STATE["rows"].append(tf.ones([3]))

        @pytest.mark.leakcheck(host=True)
        @pytest.mark.parametrize("name", ["STATE", "OTHER"])
        def test_array(name):
            globals()[name]["rows"].append(np.ones(2**20))
        """,
    )
    baseline = "--leakcheck-baseline=leaks.json"
    assert session("--leakcheck", baseline, "--leakcheck-update-baseline", "-k", "test_tensor").code == 0
    assert session("--leakcheck", baseline).not_passed == {"test_array[OTHER]": "FAILED"}


NO_TENSORFLOW = """
import json, os, time, pytest
KEPT = []

@pytest.mark.parametrize("n", [1, 2])
def test_keeps(n):
    KEPT.append(b"x" * 2**23)

@pytest.mark.leakcheck_isolate
@pytest.mark.parametrize("keeps", [True, False])
def test_isolated(keeps):
    KEPT.append(b"x" * 2**23 * keeps)

def test_long():
    deadline = time.time() + 5
    while not any("test_long" in test for test in json.load(open("report.json"))["running"]):
        assert time.time() < deadline
        time.sleep(0.05)
"""


def test_workers_and_isolated_tests(session, write):
    write("test_spread.py", NO_TENSORFLOW)
    done = session("--leakcheck-host", "-n2")
    assert set(done.not_passed) == {"test_keeps[1]", "test_keeps[2]", "test_isolated[True]"}, done.text
    assert [account["process"] for account in done.report["accounts"]] == ["gw0", "gw1"]
    (leak,) = (f for f in done.report["findings"] if f["kind"] == "leak")
    assert round(leak["retained"] / MIB) == 24


KILLED = """
import json, os, signal, threading, time
from unittest import mock
import app

def test_leaks():
    app.leak()

def test_sees_nothing():
    read = lambda: json.loads(os.read(os.open("report.json", os.O_RDONLY), 2**20))["seconds"]
    patches = [mock.patch(name) for name in ("builtins.open", "json.dumps", "os.replace", "time.perf_counter")]
    mocks, first, deadline = [patch.start() for patch in patches], read(), time.time() + 5
    while read() == first and time.time() < deadline:
        time.sleep(0.1)
    mock.patch.stopall()
    if read() == first or any(each.called for each in mocks) or threading.active_count() > 1:
        os._exit(7)

def test_killed():
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_run_leaves_a_report_that_names_its_test(session, write):
    write("test_dies.py", KILLED)
    done = session("--leakcheck")
    assert done.code not in (0, 1, 7), done.text
    assert (done.report["is_partial"], done.report["running"]) == (True, ["test_dies.py::test_killed"])
    assert done.blamed("leak") == {"app.KEPT": ["test_leaks"]}


RUNS_AWAY = """
import time, pytest

def grow(kept):
    for _ in range(100):
        kept.append(b"x" * 2**23)
        time.sleep(0.005)

def test_modest():
    b"x" * 2**22

def test_runs_away():
    try:
        grow([])
    except Exception:
        pass

def test_will_not_stop():
    try:
        grow(kept := [])
    except BaseException:
        time.sleep(60)

def test_later():
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "flags"),
    [
        ("test_runs_away", []),
        ("test_runs_away", ["-n1"]),
        ("test_runs_away", ["--leakcheck-isolate"]),
        ("test_will_not_stop", []),
    ],
)
def test_the_ceiling_stops_a_test_that_runs_away(session, write, test, flags):
    write("test_away.py", RUNS_AWAY)
    write("pytest.ini", "[pytest]\nleakcheck_max_memory = 450MiB")
    done = session("-k", f"modest or {test} or later", *flags)
    assert (done.code, "test_later" in done.outcomes) == (2, False), done.text
    assert f"leakcheck stopped the run in test_away.py::{test}." in done.text
    assert "not explained" in done.text
    assert done.report["running"] == [f"test_away.py::{test}"]
    assert done.report["accounts"][0]["peak"] < 650 * MIB


def test_a_run_under_its_ceiling_ends_as_usual(session, write):
    write("test_away.py", RUNS_AWAY)
    assert session("--leakcheck-max-memory=1GiB", "-k", "modest or later").code == 0
    assert "is not a size" in session("--leakcheck-max-memory=lots").text


def test_an_object_array_is_one_holder_and_an_old_item_of_a_full_deque_may_not_grow(session, write):
    write(
        "test_slots.py",
        """
        import collections, numpy as np, pytest
        SLOTS, RECENT = np.empty(9, object), collections.deque([[]], maxlen=1)

        @pytest.mark.parametrize("n", [0, 1])
        def test_slot(n):
            SLOTS[n] = np.ones(2**19)

        def test_grows():
            RECENT[0].append(np.ones(2**19))

        def test_replaces():
            RECENT.append([np.ones(2**19)])
        """,
    )
    done = session("--leakcheck-host")
    assert set(done.not_passed) == {"test_slot[0]", "test_slot[1]", "test_grows"}
    assert by_test(done, "test_slots.SLOTS") == {"test_slot[0]": 4, "test_slot[1]": 4}
