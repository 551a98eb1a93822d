import os
import textwrap

import pytest

from support.warm_python import WarmPython

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(scope="session")
def python():
    """Runs a real Python process that already has TensorFlow imported. See support/warm_python.py."""
    runner = WarmPython()
    yield runner
    runner.close()


@pytest.fixture
def write(tmp_path):
    """Writes a dedented file under `tmp_path` and returns its path."""

    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return write_file
