"""A process per test.

    parent ── server ── module process ── child

The parent is the test runner. The server imports TensorFlow and nothing of the user's. A module process is a
fork of it that imports one test module. A child is a fork of a module process that runs one test.
"""

from leakcheck.isolation.decorator import isolated
from leakcheck.isolation.options import IsolationError

__all__ = ["IsolationError", "isolated"]
