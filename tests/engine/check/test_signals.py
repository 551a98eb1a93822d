"""What a signal handler raises is the program's own, wherever in a check it lands."""

import functools
import signal

import pytest
import tensorflow as tf

import leakcheck
from leakcheck.heap import _native


def forgets_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


def uninstalls_itself(*arguments):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError


class Deadline:
    def __call__(self, error, number, frame):
        raise error


def monitored(body):
    with leakcheck.Monitor(warmup=0) as monitor:
        body()
        monitor.step()


CHECKS = {
    "check": lambda body: leakcheck.assert_no_new_tensors(body)(),
    "sample": monitored,
    "report": lambda body: (body(), leakcheck.Monitor().check()),
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    "handler", [forgets_its_arguments, uninstalls_itself, functools.partial(Deadline(), TimeoutError)]
)
def test_the_handlers_exception_propagates(app, monkeypatch, check, handler):
    def search(*args, **kwargs):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, handler)
    monkeypatch.setattr(_native, "search", search)
    try:
        with pytest.raises(TimeoutError):
            CHECKS[check](lambda: app.KEPT.append(tf.ones([2])))
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_the_same_exception_from_elsewhere_is_a_fault_of_ours(app, monkeypatch):
    def search(*args, **kwargs):
        raise TimeoutError

    monkeypatch.setattr(_native, "search", search)
    with pytest.warns(leakcheck.NotMeasuredWarning, match="TimeoutError"):
        CHECKS["check"](lambda: app.KEPT.append(tf.ones([2])))
