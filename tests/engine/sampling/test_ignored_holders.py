import pickle

import pytest
import tensorflow as tf

import leakcheck

ACCEPTED, SECOND = [], []


@pytest.mark.slow
@pytest.mark.parametrize("second", [None, "near", "in a library"])
def test_an_ignored_holder_does_not_hide_a_second_one(monkeypatch, second):
    monkeypatch.setattr(pickle, "far", [], raising=False)
    monitor = leakcheck.Monitor(ignore="*.ACCEPTED*")
    for _ in range(150):
        ACCEPTED.append(tf.ones([2]) * 2)
        if second:
            (SECOND if second == "near" else pickle.far).append({"loss": ACCEPTED[-1]})
        monitor.step()
    report = monitor.report()
    ACCEPTED.clear(), SECOND.clear()
    expected = {None: [], "near": [f"{__name__}.SECOND"], "in a library": ["pickle.far"]}[second]
    assert [finding.holder for finding in report.failures] == expected
    assert second or [finding.holder for finding in report.excused] == [f"{__name__}.ACCEPTED"]
