"""A process per test.

    parent ── server ── host ── child

The parent is the test runner. The server imports TensorFlow and nothing of the user's. A host is a fork of it
that imports one test module. A child is a fork of a host that runs one test.
"""

from leakcheck.isolation.decorator import isolated
from leakcheck.isolation.options import IsolationError

__all__ = ["IsolationError", "isolated"]
