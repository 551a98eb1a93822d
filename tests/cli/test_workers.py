"""Child processes. A fork of the warm Python has TensorFlow already, so only one test pays for its import."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap

import pytest

from leakcheck import Report
from leakcheck.cli.running.names import command_name

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks with TensorFlow imported")

PRELUDE = """
import concurrent.futures, multiprocessing, os, subprocess, sys, time

KEPT = []

def work(keeps=True):
    import tensorflow as tf
    for _ in range(400):
        tensor = tf.ones([16]) * 2
        if keeps:
            KEPT.append(tensor)
        time.sleep(0.004)
"""


@pytest.fixture
def script(write):
    return lambda body: write("train.py", PRELUDE + textwrap.dedent(body)).name


@pytest.fixture
def cold(tmp_path):
    """Runs `leakcheck report` in a new Python, and checks that it leaves no temporary file."""

    def run(*arguments, **env):
        temp = tempfile.mkdtemp()  # under tmp_path, the path of a forkserver's socket can be too long
        command = [sys.executable, "-m", "leakcheck", "report", "--json", "saved.json", *arguments]
        env = {**os.environ, "TMPDIR": str(temp), **env}
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=170)
        result.report = Report.load(tmp_path / "saved.json")
        assert not [name for name in os.listdir(temp) if name.startswith("leakcheck")]
        shutil.rmtree(temp)
        return result

    return run


def failing(report):
    return [(finding.process, finding.holder) for finding in report.failures]


@pytest.mark.slow
def test_a_spawned_worker_of_a_parent_without_tensorflow_is_blamed(cold, script):
    name = script("""
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=work).start()  # Python joins it at exit
    """)
    result = cold(name)
    assert result.returncode == 1, result.stdout + result.stderr
    assert (failing(result.report), result.report.unmeasured) == ([("work()", "__main__.KEPT")], ())


@pytest.mark.slow
def test_the_workers_of_a_pool_that_terminates_them_have_one_finding(report, script):
    name = script("""
        def task(_):
            work()
            DONE.release()
            time.sleep(100)
        fork = multiprocessing.get_context("fork")
        DONE = fork.Semaphore(0)
        with fork.Pool(2) as pool:
            pool.map_async(task, range(2), chunksize=1)
            DONE.acquire(), DONE.acquire()
            workers = multiprocessing.active_children()
        print([worker.exitcode for worker in workers])
    """)
    result = report(name)
    assert failing(result.report) == [("pool worker", "__main__.KEPT")], result.stdout + result.stderr
    (leak,) = result.report.failures
    assert leak.count == 800 and "pool worker 2 has" in leak.notes[0]
    assert result.stdout.startswith("[-15, -15]") and not result.report.unmeasured


def test_a_clean_pool_and_an_idle_parent_pass(report, script):
    name = script("""
        fork = multiprocessing.get_context("fork")
        with concurrent.futures.ProcessPoolExecutor(2, mp_context=fork) as pool:
            pool.submit(work, False).result()
    """)
    result = report(name)
    assert (result.returncode, result.report.unmeasured) == (0, ()), result.stdout + result.stderr
    assert "Followed 2 workers: pool worker (2)." in result.report.notes


def test_a_grandchild_that_still_runs_at_the_end_is_asked_for_its_report(report, script):
    name = script("""
        (done, tell), (ended, alive) = os.pipe(), os.pipe()
        if os.fork() == 0:
            os.close(alive)
            if os.fork() == 0:
                work()
                os.write(tell, b".")
                os.read(ended, 1)
            os._exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        os.read(done, 1)
    """)
    result = report(name)
    assert [(f.holder, f.count) for f in result.report.failures] == [("__main__.KEPT", 400)], result.stdout
    assert result.stdout.startswith("5\n")


@pytest.mark.slow
def test_a_killed_worker_leaves_its_finding(report, script):
    name = script("""
        def job():
            work(), work()
            os.kill(os.getpid(), 9)
        worker = multiprocessing.get_context("fork").Process(target=job, name="loader")
        worker.start()
        worker.join()
    """)
    result = report(name)
    assert failing(result.report) == [("loader", "__main__.KEPT")], result.stdout
    assert "In loader: It was killed" in " ".join(result.report.notes)


def test_children_behave_as_ever_and_those_not_followed_are_named(cold, script, write, tmp_path):
    write("site/sitecustomize.py", "MARK = 'mine'")
    write("helper.py", "import sitecustomize, sys; print(sitecustomize.MARK, sys.path[1]); sys.exit(4)")
    write("hog.py", "import time\nkept = []\nfor _ in range(30): kept.append(b'x' * 2**23); time.sleep(0.05)")
    name = script("""
        def rest():
            pass
        if __name__ == "__main__":
            print(subprocess.run([sys.executable, "helper.py"]).returncode, flush=True)
            worker = multiprocessing.get_context("forkserver").Process(target=rest)
            worker.start()
            others = [subprocess.Popen(words) for words in (["sleep", "1.5"], [sys.executable, "-I", "hog.py"])]
            for other in others:
                other.wait()
    """)
    result = cold(name, PYTHONPATH=str(tmp_path / "site"))
    assert result.stdout.splitlines()[:2] == [f"mine {tmp_path / 'site'}", "4"], result.stderr
    assert result.stderr == "leakcheck: wrote saved.json\n"
    followed, sleep = result.report.notes
    assert followed == "Followed 2 workers: helper.py, rest()." and "sleep was not followed" in sleep
    reasons = {gap.subject: gap.reason for gap in result.report.unmeasured}
    assert reasons.keys() == {"train.py", "hog.py"} and "its memory grew" in reasons["hog.py"]
    assert "never imported TensorFlow" in reasons["train.py"]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("python -u -W ignore jobs/a.py --port 1234", "a.py"),
        ("python -Bm pkg.job 7", "python -m pkg.job"),
        ("python -c pass", "python -c"),
        ("python - 7", "python"),
    ],
)
def test_a_name_leaves_out_the_arguments(words, name):
    assert command_name(words.split()) == name


@pytest.mark.parametrize(("keep", "expected"), [(True, [("loader", "__main__.CACHE")]), (False, [])])
def test_a_worker_without_tensorflow_is_judged_by_its_host_memory(cold, write, keep, expected):
    write(
        "load.py",
        f"""
        import multiprocessing, time
        CACHE = {{}}
        def load():
            for number in range(150):
                CACHE[number if {keep} else 0] = b"x" * (2**20 + number)
                time.sleep(0.01)
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=load, name="loader")
            worker.start()
            worker.join()
        """,
    )
    result = cold("load.py")
    assert (failing(result.report), result.returncode) == (expected, keep), result.stdout
