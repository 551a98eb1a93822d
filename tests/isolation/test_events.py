import io
import sys
from importlib import import_module

import pytest

from leakcheck.isolation.events import Ended, Event, Output, class_named
from leakcheck.isolation.spool import Reader, Spool


def test_no_two_events_share_a_name():
    import_module("leakcheck.pytest_plugin.isolation.replay")
    assert all(class_named(each.__name__) is each for each in Event.__subclasses__())


def test_an_unknown_event_is_an_error():
    with pytest.raises(TypeError, match="does not know the event 'Endid'"):
        class_named("Endid")


def test_an_event_is_posted_while_imports_are_patched(tmp_path, monkeypatch):
    spool = Spool.create(str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr("builtins.__import__", None)
        spool.post(Ended(["keras"]))
    assert list(Reader(spool).news()) == [Ended(["keras"])]


def test_output_that_the_parent_cannot_encode_is_spelt_out(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    Output("stdout", "é").show()
    assert stream.buffer.getvalue() == rb"\xe9"
