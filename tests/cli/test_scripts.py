import json
import subprocess
import sys

import pytest

from support import fake_gpu

# Steps are counted, not timed, so that a busy machine gives more samples and never fewer.
LOOP = """
import collections, os, signal, sys, time
import tensorflow as tf

def steps(count=250):
    for step in range(count):
        yield step
        time.sleep(0.003)
"""


@pytest.fixture
def script(write):
    return lambda body: write("train.py", LOOP + write("body", body).read_text()).name


def test_growth_is_told_from_a_plateau_and_from_what_is_merely_alive(report, script, tmp_path):
    name = script("""
        TABLE, SMALL = tf.fill([512, 512], 7654321.0), tf.ones([2])
        HISTORY, RECENT, EPOCH = [], collections.deque(maxlen=150), []
        ALL = tf.zeros([0])
        for step in steps(500):
            HISTORY.append(tf.fill([16, 16], 7654321.0))
            RECENT.append(tf.ones([4]) * 2)
            EPOCH = [*EPOCH[: step % 40], tf.ones([4]) * 3]
            ALL = tf.concat([ALL, tf.ones([8])], 0)
        os.chdir("..")
    """)
    result = report("--html", "page.html", name)
    assert result.returncode == 1, result.stdout + result.stderr
    assert [h for h, kind in result.kinds.items() if kind != "live"] == ["__main__.HISTORY", "__main__.ALL"]
    history, swelling, largest, *rest = result.report.findings
    assert (history.count, history.nbytes, history.rate.per) == (500, 500 * 1024, "second")
    assert history.rate.nbytes == pytest.approx(1024 * history.rate.count) and history.rate.count < 334
    assert "tf.concat" in swelling.hint
    assert largest.holder == "__main__.TABLE"
    assert "stopped growing" in next(f for f in rest if f.holder == "__main__.RECENT").notes[0]
    assert "7654321" not in result.stdout + (tmp_path / "saved.json").read_text()
    assert "__main__.HISTORY" in (tmp_path / "page.html").read_text()


def test_a_clean_script_exits_with_0(report, script):
    result = report(script("HISTORY = [float(tf.reduce_sum(tf.ones([4]))) for step in steps()]"))
    assert (result.returncode, result.report.unmeasured) == (0, ())
    assert set(result.kinds.values()) <= {"live"}


@pytest.mark.parametrize(
    ("ending", "code", "note", "said"),
    [
        ("return", 1, None, ""),
        ("sys.exit(0)", 1, None, ""),
        ("sys.exit('gave up')", 3, "exited with status 1", "gave up"),
        ("signal.raise_signal(signal.SIGINT)", 3, "was stopped by Ctrl-C", "KeyboardInterrupt"),
        ("time.sleep(2); raise MemoryError('7654321')", 3, "ended with MemoryError", "in main"),
    ],
)
def test_a_local_that_grows_is_found_however_the_script_ends(report, script, ending, code, note, said):
    name = script(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def main():
            losses = []
            for step in steps():
                losses.append(tf.ones([4]) * 2)
            {ending}
        main()
    """)
    result = report(name)
    assert result.returncode == code, result.stdout + result.stderr
    assert [finding.holder for finding in result.report.failures] == ["__main__.main().<local losses>"]
    assert result.report.notes[:1] == ((f"The program {note}.",) if note else ())
    assert said in result.stderr and "leakcheck/cli" not in result.stderr
    assert "7654321" not in result.stdout


@pytest.mark.slow
def test_running_out_of_device_memory_gives_the_report(report, write):
    write(
        "train.py",
        fake_gpu.loader()
        + LOOP
        + "KEPT = []\nwith tf.device('GPU:0'):\n"
        + "    for step in steps(10_000):\n        KEPT.append(tf.constant([1.0] * 16384))\n",
    )
    result = report("train.py", env={"FAKE_GPU_MIB": "16"})
    assert result.returncode == 3, result.stdout + result.stderr
    (leak,) = result.report.failures
    assert (leak.holder, leak.devices[0][0]) == ("__main__.KEPT", "GPU:0") and leak.nbytes > 2**23
    assert [series.trend for series in result.report.series if series.name == "GPU:0"] == ["growing"]


def test_bytes_that_a_script_keeps_have_their_holder_and_their_share(report, script):
    result = report(
        script("""
        def main():
            kept = []
            for step in steps(600):
                kept.append((float(tf.ones([]) * 2), b'x' * (200_000 + step)))
        main()
    """)
    )
    (leak,), (account,) = result.report.failures, result.report.accounts
    assert (result.returncode, leak.holder) == (1, "__main__.main().<local kept>"), result.stdout
    assert (account.shares[0].fingerprint, account.rate > 0) == (leak.fingerprint, True)
    # The account ends at the last sample before main() returned, which can be a quarter of the run earlier.
    assert sum(share.nbytes for share in account.shares) == account.end - account.start > 80_000_000
    assert account.unexplained < account.shares[0].nbytes / 10


@pytest.mark.slow
def test_a_leak_that_only_native_code_holds_is_found(report, script):
    name = script("""
        import ctypes
        for step in steps(600):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(tf.ones([4]) * 2))
    """)
    result = report(name)
    assert [finding.holder for finding in result.report.failures] == ["<native EagerTensor>"], result.stdout


@pytest.mark.parametrize("target", [["pkg/__main__.py"], ["-m", "pkg"]])
def test_a_program_sees_what_python_would_show_it(write, tmp_path, target):
    write("pkg/__init__.py", "")
    write(
        "pkg/__main__.py",
        """
        import concurrent.futures, json, os, pickle, sys, threading, time
        class Point: pass
        pickle.dumps(Point())
        names = [__name__, __file__, __package__, __spec__ and __spec__.name, sorted(globals())]
        state = [sys.argv, sys.path[0], threading.active_count(), "tensorflow" in sys.modules]
        print(json.dumps([names, state]))
        sys.stdout.flush()
        if hasattr(os, "fork") and os.fork() == 0:
            sys.exit()
        pool = concurrent.futures.ThreadPoolExecutor()
        pool.submit(lambda: (time.sleep(0.2), print("the thread ended")))
        """,
    )
    plain, checked = (
        subprocess.run(
            [sys.executable, *how, *target, "--json", "x"], cwd=tmp_path, capture_output=True, text=True
        )
        for how in ([], ["-m", "leakcheck", "report"])
    )
    assert checked.returncode == 0, checked.stderr
    lines = checked.stdout.splitlines()
    seen, expected = json.loads(lines[0]), json.loads(plain.stdout.splitlines()[0])
    assert set(expected[0].pop()) <= set(seen[0].pop())
    assert (seen, lines[1]) == (expected, "the thread ended")
    assert checked.stdout.count("not measured: It never imported TensorFlow.") == 1
    assert "--json comes after" in checked.stderr


def test_a_script_too_short_to_judge_says_so_and_can_fail_for_it(report, write):
    write("train.py", "import tensorflow as tf\nX = tf.ones([4])")
    result = report("--fail-on", "unmeasured", "train.py")
    assert (result.returncode, result.kinds["__main__.X"]) == (1, "live")
    assert "telling growth takes 5" in result.report.unmeasured[0].reason


@pytest.mark.slow
def test_creation_sites_wait_for_the_scripts_own_import(write, tmp_path):
    write(
        "train.py",
        "import sys\nassert 'tensorflow' not in sys.modules\nimport tensorflow\nX = tensorflow.ones(4)",
    )
    command = [sys.executable, "-m", "leakcheck", "report", "--creation-sites", "train.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Made at train.py:4" in result.stdout


@pytest.mark.parametrize(
    ("target", "code", "said"),
    [
        (["broken.py"], 3, "SyntaxError"),
        (["-m", "missing.sub"], 2, "there is no module named 'missing.sub'"),
        (["-m", "needy.sub"], 3, "No module named 'absent'"),
    ],
)
def test_a_missing_target_is_told_from_a_broken_one(write, tmp_path, target, code, said):
    write("broken.py", "def (")
    write("needy/__init__.py", "import absent")
    command = [sys.executable, "-m", "leakcheck", "report", *target]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, said in result.stderr) == (code, True), result.stderr
    assert "leakcheck/cli" not in result.stderr


def test_a_local_is_followed_through_methods_and_past_the_end_of_main(report, script):
    name = script("""
        class Trainer:
            def __init__(self):
                self.outputs = []
            def step(self):
                self.outputs.append(tf.ones([4]) * 2)
                time.sleep(0.003)
        def main():
            trainer = Trainer()
            for step in steps():
                trainer.step()
        main()
        for step in steps(5):
            tf.ones([4]) * 2
    """)
    result = report(name)
    (leak,) = result.report.failures
    assert leak.holder.endswith(">.outputs")
    assert leak.hint.startswith("Keep only the number")
    assert [series.trend for series in result.report.series if series.name == "objects"] == ["growing"]


BLOCKS = """
    import ctypes, gc
    new, delete = (ctypes.CDLL("libstdc++.so.6")[name] for name in ("_Znwm", "_ZdlPv"))
    new.restype, delete.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    gc.collect()
    gc.set_threshold(2**30)  # as in a large heap, where a full collection is far off

    class Blocks:
        def __init__(self):
            self.me, self.last = self, None
        def add(self):
            ctypes.memset(block := new(2**18), 1, 2**18)
            ctypes.c_void_p.from_address(block).value, self.last = self.last, block
        def __del__(self):
            while block := self.last:
                self.last = ctypes.c_void_p.from_address(block).value
                delete(block)

    def main(is_kept, collects):
        blocks = Blocks()
        for step in steps():
            tf.ones([4]) * 2
            (blocks if is_kept else Blocks()).add()
            if step in collects:
                gc.collect()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the allocator hooks need Linux")
@pytest.mark.parametrize(
    ("call", "leaks"),
    [
        ("main(False, [])", False),
        ("main(False, [249])", False),
        ("main(True, [])", True),
        ("main(True, [100, 150]); gc.collect()", True),
    ],
)
def test_native_blocks_that_garbage_keeps_are_no_leak_but_those_of_a_local_are(report, script, call, leaks):
    result = report(script(f"{BLOCKS}\n    {call}"))
    assert [f.holder.startswith("<native") for f in result.report.failures] == [True] * leaks, result.stdout
    assert not result.report.large_unexplained, result.stdout


@pytest.mark.slow
def test_the_locals_of_main_are_not_called_garbage_once_it_has_returned(report, script):
    result = report(
        script("""
        def main():
            step = tf.function(lambda x, rate: tf.add_n([x * (rate + n) for n in range(150)]))
            step.itself = step
            for number in range(25):
                step(tf.ones([4]), number / 7)
        main()
        """)
    )
    assert [f.holder for f in result.report.failures] == ["__main__.main().<local step>"]
    garbage = sum(s.nbytes for s in result.report.accounts[0].shares if s.name == "<garbage in cycles>")
    assert garbage < result.report.failures[0].size / 2
