import pickle
import sys
import threading
import traceback
from pathlib import Path

import pytest

from leakcheck.isolation.pickling import PackedError, plain


def carried(error):
    return pickle.loads(pickle.dumps(PackedError.of(error))).unpack()


def test_an_error_that_cannot_be_pickled_is_still_caught_and_printed_alike():
    class Local(KeyError):
        def __str__(self):
            return "its own words"

    error = carried(Local(threading.Lock()))
    assert isinstance(error, KeyError) and str(error) == "its own words"
    assert type(error).__qualname__ == Local.__qualname__


def test_a_traceback_keeps_its_lines():
    with pytest.raises(ZeroDivisionError) as caught:
        divmod(1, 0)
    (frame,) = traceback.extract_tb(carried(caught.value).__traceback__)
    assert (frame.filename, frame.line) == (__file__, "divmod(1, 0)")


def test_a_cycle_of_causes_ends():
    first, second = ValueError(1), ValueError(2)
    first.__cause__, second.__cause__ = second, first
    assert carried(first).__cause__.args == (2,)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="groups and notes came with Python 3.11")
@pytest.mark.parametrize("argument", [1, threading.Lock()], ids=["picklable", "not"])
def test_a_group_keeps_its_members_and_notes(argument):
    group = ExceptionGroup("both", [ValueError(argument), KeyError("k")])  # noqa: F821
    group.add_note("a note")
    assert traceback.format_exception(carried(group)) == traceback.format_exception(group)


def test_plain_data_is_kept_and_the_rest_is_text():
    cycle = []
    cycle.append(cycle)
    assert plain({"a": [(1, 2.5, None, b"x", Path("p"))], "b": int}) == {
        "a": [(1, 2.5, None, b"x", Path("p"))],
        "b": "<class 'int'>",
    }
    assert "[[...]]" in repr(plain(cycle))
