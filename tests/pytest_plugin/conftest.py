import json
import re
from typing import NamedTuple

import pytest

APP = """
import tensorflow as tf

KEPT, OTHER, LAZY = [], [], None

def leak(into=KEPT, size=2):
    into.append(tf.ones([size]))
"""

# pytest collects garbage when it ends, only to find unraisable exceptions. That would walk all of TensorFlow.
QUICK_END = """
import gc

def pytest_unconfigure(config):
    if not (config.getoption("pythonwarnings") or config.getini("filterwarnings")):
        gc.freeze()
"""

# Plugins that are loaded only for a session that has their flag.
ON_DEMAND = {"benchmark": "--benchmark", "pytest_cov": "--cov", "xdist": "-n", "xdist.looponfail": "-n"}


class Session(NamedTuple):
    code: int
    text: str
    outcomes: dict
    report: dict | None

    @property
    def not_passed(self):
        return {test: outcome for test, outcome in self.outcomes.items() if outcome != "PASSED"}

    @property
    def summary(self):
        return re.search(r"=+ leakcheck =+\n(.*?)\n(?:Wrote|=)", self.text, re.DOTALL)[1].strip()

    @property
    def timeless_report(self):
        """The report without its account, and without when and how it was run."""
        return {
            k: v for k, v in self.report.items() if k not in ("accounts", "command", "started", "seconds")
        }

    def blamed(self, kind):
        found = [f for f in self.report["findings"] if f["kind"] == kind]
        return {f["holder"]: [test.partition("::")[2] for test in f.get("tests", ())] for f in found}


@pytest.fixture
def session(python, write, tmp_path):
    """Runs a real pytest session in `tmp_path`, where `app.leak()` leaks."""
    write("app.py", APP)
    write("quick_end.py", QUICK_END)
    write("pytest.ini", "[pytest]")

    def run(*arguments, shuffle=False, json_flag=True):
        path = tmp_path / "report.json"
        path.unlink(missing_ok=True)
        fixed = ["-rA", "-p", "no:hypothesispytest", "-o", "asyncio_default_fixture_loop_scope=function"]
        fixed += ["-p", "no:randomly"] * (not shuffle) + ["--leakcheck-json=report.json"] * json_flag
        fixed += ["-p", "quick_end"]
        for plugin, flag in ON_DEMAND.items():
            fixed += ["-p", f"no:{plugin}"] * (not any(str(word).startswith(flag) for word in arguments))
        done = python("-m", "pytest", *fixed, *arguments, cwd=tmp_path)
        text = done.stdout + done.stderr
        outcomes = {}
        for outcome, test in re.findall(
            r"^(PASSED|FAILED|ERROR|XFAIL|XPASS) \S+?::(\S+)", text, re.MULTILINE
        ):
            outcomes[test] = f"{outcomes[test]} {outcome}" if test in outcomes else outcome
        return Session(
            done.returncode, text, outcomes, json.loads(path.read_text()) if path.exists() else None
        )

    return run
