import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from leakcheck.meters.hooks import HooksUnavailable, Recording
from support import forgetful as extension

PRELUDE = """
import os, sys
import forgetful
from leakcheck.meters.hooks import *

def leaked(recording, function="forget_bytes"):
    return sum(n for id, n in recording.levels().items() if recording.site(id).frames[0].function == function)
"""


@pytest.fixture
def record():
    """Starts recordings, and closes them after the test."""
    try:
        Recording().close()
    except HooksUnavailable as error:
        if sys.platform == "linux" and "need" not in str(error):
            raise
        pytest.skip(str(error))
    started = []

    def start(*args, **kwargs):
        started.append(Recording(*args, **kwargs))
        return started[-1]

    yield start
    for recording in started:
        recording.close()


@pytest.fixture(scope="session")
def forgetful_path(tmp_path_factory):
    return extension.build(tmp_path_factory.mktemp("forgetful"))


@pytest.fixture(scope="session")
def forgetful(forgetful_path):
    return extension.load(forgetful_path)


@pytest.fixture
def run(record, forgetful_path):
    """Runs code after PRELUDE in a new Python, and returns what it printed. Keywords add to its environment."""

    def run_code(code, **variables):
        path = os.pathsep.join(
            [str(forgetful_path.parent), str(Path(sys.modules["leakcheck"].__path__[0]).parent)]
        )
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
            env={**os.environ, "PYTHONPATH": path, **variables},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run_code
