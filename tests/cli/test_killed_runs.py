"""Real signals, limits and sudden ends."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from datetime import datetime

import psutil
import pytest

from leakcheck import Report
from leakcheck.cli import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")

PRELUDE = """
import ctypes, json, os, signal, sys, threading, time

KEPT = []

def step(keeps=True):
    import tensorflow as tf
    tensor = tf.ones([16]) * 2
    if keeps:
        KEPT.append(tensor)
    time.sleep(0.003)

def saved():
    return json.load(open("saved.json")) if os.path.exists("saved.json") else {}
"""


@pytest.fixture
def script(write):
    return lambda body: write("train.py", PRELUDE + textwrap.dedent(body)).name


def failing(report):
    return [finding.holder for finding in report.failures]


def test_sigterm_gives_the_full_report_while_the_main_thread_is_in_native_code(report, script):
    name = script("""
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        assert signal.signal(signal.SIGTERM, print) == signal.SIG_DFL
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for _ in range(250):
            step()
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):  # the second waits for ever, whatever signal comes
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
    """)
    result = report(name)
    assert result.returncode == -signal.SIGTERM, result.stdout + result.stderr
    assert failing(result.report) == ["__main__.KEPT"] and "__main__.KEPT" in result.stdout
    assert not result.report.is_partial and "SIGTERM" in result.report.notes[0]
    assert result.report.command == "leakcheck report --json saved.json train.py"
    assert datetime.fromisoformat(result.report.started).tzinfo and result.report.seconds > 0.75


def test_a_clean_program_passes_on_sigterm_and_runs_no_further(report, script):
    name = script("""
        for _ in range(250):
            step(keeps=False)
        os.kill(os.getpid(), signal.SIGTERM)
        print("went on")
    """)
    result = report(name)
    assert (result.returncode, result.report.failed) == (-signal.SIGTERM, False)
    assert "went on" not in result.stdout


def test_a_program_that_handles_the_signals_keeps_them(report, script):
    name = script("""
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda *_: print("handled"))
            time.sleep(0.2)
            os.kill(os.getpid(), number)
        time.sleep(0.2)
    """)
    result = report(name)
    assert (result.returncode, result.stdout.count("handled")) == (0, 2)
    assert "still running" not in result.stdout


def test_sigkill_leaves_current_files_that_fail(report, script, tmp_path):
    name = script("""
        started = time.time()
        while not saved().get("failed") and time.time() < started + 30:
            for _ in range(50):
                step()
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    (tmp_path / "temp").mkdir()
    result = report("--html", "page.html", name, env={"TMPDIR": str(tmp_path / "temp")})
    assert result.returncode == -signal.SIGKILL
    assert result.report.is_partial and failing(result.report) == ["__main__.KEPT"]
    assert "__main__.KEPT" in (tmp_path / "page.html").read_text()
    assert not os.listdir(tmp_path / "temp")


def test_sigusr1_reports_on_a_program_that_goes_on_and_os_exit_keeps_its_status(report, script):
    name = script("""
        for _ in range(250):
            step()
        os.kill(os.getpid(), signal.SIGUSR1)
        while not os.fstat(1).st_size:  # the output goes to a file
            time.sleep(0.01)
        print("went on", flush=True)
        os._exit(7)
    """)
    result = report(name)
    assert result.returncode == 7, result.stderr
    assert all(words in result.stdout for words in ("went on", "still running", "__main__.KEPT"))
    assert result.report.is_partial and failing(result.report) == ["__main__.KEPT"]


def test_duration_stops_a_program_with_its_verdict_and_writes_to_a_pipe_once(python, script, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    name = script("while True: step()")
    result = python("-m", "leakcheck", "report", "--json", pipe, "--duration", "2.5s", name, cwd=tmp_path)
    with open(reader) as stream:
        assert json.load(stream)["failed"]
    assert result.returncode == 1 and "stopped after 2.5 s" in result.stdout


def test_duration_ends_the_calls_of_a_function(report, script):
    script("def idle(): step(keeps=False); time.sleep(0.1)")
    result = report("--duration", "1", "--repeat", "10000", "train.py:idle")
    assert result.returncode == 0 and "stopped by --duration" in result.report.notes[0]


@pytest.mark.parametrize(("size", "code"), [(400, 3), (1, 0)])
def test_max_memory_counts_the_children_and_ends_them(write, tmp_path, size, code):
    write(
        "train.py",
        f"""
        import subprocess, sys
        code = "import time; kept = b'x' * {size} * 2**20; time.sleep({60 if code else 0.6})"
        child = subprocess.Popen([sys.executable, "-I", "-c", code])
        print(child.pid, flush=True)
        child.wait()
        """,
    )
    command = [
        sys.executable,
        "-m",
        "leakcheck",
        "report",
        "--json=r.json",
        "--max-memory=300MiB",
        "train.py",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=50)
    assert result.returncode == code, result.stdout + result.stderr
    assert ("--max-memory of 300.0 MiB" in " ".join(Report.load(tmp_path / "r.json").notes)) == bool(code)
    pid = int(result.stdout.split()[0])
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--duration", "soon", "m:f"], "'soon' is not a time"),
        (["--duration", "0", "m:f"], "above zero"),
        (["--max-memory", "lots", "m:f"], "'lots' is not a size"),
        (["--max-memory", "8", "m:f"], "less than any program needs"),
        (["--duration", "5", "a.json"], "--duration needs a program or a function"),
    ],
)
def test_a_wrong_limit_is_a_usage_error(words, said, capsys):
    assert main(["report", *words]) == 2
    assert said in capsys.readouterr().err
