import sys

import pytest

from support.isolation_runs import Runs


@pytest.fixture
def runs(tmp_path):
    if sys.platform != "linux":
        pytest.skip("these tests look for leftover processes in /proc")
    return Runs(tmp_path)
