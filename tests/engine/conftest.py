import gc
import sys
import types

import pytest

from leakcheck.engine.check.supervision import supervised_by


@pytest.fixture
def app():
    """A module named `app`, for long-lived things."""
    module = sys.modules["app"] = types.ModuleType("app")
    module.KEPT = []
    yield module
    del sys.modules["app"]
    vars(module).clear()


@pytest.fixture
def reports():
    """The verdict of every check that ends, also those that neither fail nor warn."""

    class Recorder(list):
        def adjust(self, options):
            return options

        def review(self, report):
            self.append(report)
            return report

        @property
        def kinds(self):
            return sorted({finding.kind for finding in self[-1].findings})

    with supervised_by(recorder := Recorder()):
        yield recorder


@pytest.fixture
def full_collections():
    """Returns the number of full collections since the test began."""
    gc.collect()
    start = gc.get_stats()[2]["collections"]
    return lambda: gc.get_stats()[2]["collections"] - start
