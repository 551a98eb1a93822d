"""Starts to follow a child process, and then makes way for the `sitecustomize` that Python would have run.

Any Python that the program starts may run this, also one of another version or without leakcheck.
"""

import os
import sys


def _follow() -> None:
    python, _, settings = os.environ.get("LEAKCHECK_RUN", "").partition("\n")
    if python != repr((sys.prefix, sys.hexversion)):
        return
    try:
        from leakcheck.cli.running.worker import follow_this_child

        follow_this_child(settings)
    except Exception:  # the report lists it as a child that was not followed
        pass


def _make_way() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    del sys.modules[__name__]
    try:
        __import__(__name__)  # `site` treats its errors, and its absence, as it always does
    finally:
        _follow()


if __name__ == "sitecustomize":
    _make_way()
