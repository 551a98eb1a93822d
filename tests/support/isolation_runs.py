"""Real pytest and unittest runs for the tests of isolation. Without TensorFlow they are quick."""

import json
import os
import subprocess
import sys
import uuid

from support import leftovers

RECORDER = """
import json

def pytest_runtest_logreport(report):
    with open("reports.jsonl", "a") as file:
        row = [report.nodeid, report.when, report.outcome, report.longreprtext, report.capstdout]
        print(json.dumps(row), file=file)
"""


class Runs:
    """Runs commands in one folder, and checks after each that it left no process and no folder."""

    def __init__(self, folder):
        self.folder = folder
        self.tag = uuid.uuid4().hex
        self.scratch = folder / ".scratch"
        self.scratch.mkdir()
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("PYTEST_", "COV"))}
        self.env |= {leftovers.TAG: self.tag, "TMPDIR": str(self.scratch), "COLUMNS": "200"}
        self.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "leakcheck.pytest_plugin"}
        (folder / "pytest.ini").write_text("[pytest]\n")

    def start(self, *args):
        return subprocess.Popen(
            [sys.executable, *map(str, args)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )

    def python(self, *args):
        with self.start(*args) as process:
            try:
                output, _ = process.communicate(timeout=300)
            finally:
                process.kill()
        self.assert_nothing_left()
        return subprocess.CompletedProcess(args, process.returncode, output, "")

    def pytest(self, *args, python=None):
        """`python` is the fixture of that name, for a run whose tests import TensorFlow."""
        (self.folder / "reports.jsonl").unlink(missing_ok=True)
        if python is None:
            return self.python("-m", "pytest", *args)
        run = python("-m", "pytest", *args, cwd=self.folder, env=self.env, timeout=600)
        self.assert_nothing_left()
        return run

    def reports(self):
        """What a conftest.py that holds RECORDER saw: (name, when, outcome, failure, output)."""
        rows = map(json.loads, (self.folder / "reports.jsonl").read_text().splitlines())
        return [(nodeid.partition("::")[2], *rest) for nodeid, *rest in rows]

    def failures(self):
        """The text of each failed phase, by (name, when)."""
        return {(name, when): text for name, when, outcome, text, _ in self.reports() if outcome == "failed"}

    def assert_nothing_left(self):
        assert leftovers.eventually(lambda: not leftovers.processes(self.tag)), leftovers.processes(self.tag)
        assert not list(self.scratch.glob("leakcheck-*"))


def assert_passed(run, count):
    assert run.returncode == 0, run.stdout + run.stderr
    assert f" {count} passed" in f" {run.stdout.splitlines()[-1]}", run.stdout
