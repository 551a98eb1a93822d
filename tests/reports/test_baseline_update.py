"""What an update may drop, on made-up sessions. tests/pytest_plugin/test_baseline_updates.py has real ones."""

import threading
import time
from dataclasses import replace

import pytest

from leakcheck.reports.baseline import Baseline, Entry
from leakcheck.reports.baseline_file import BaselineFile
from leakcheck.reports.baseline_update import BaselineUpdate
from leakcheck.reports.model import Finding

A, B, C = (f"{__file__}::{name}" for name in "abc")
LAZY = Entry("0123abcd", "leak", "app.LAZY", ())


def after(baseline, judged, unjudged=(), devices=(), found=(), start=None, varying=False):
    update = BaselineUpdate(start or baseline)
    update.defined[__file__] = [*judged, *unjudged]
    update.varying.update([__file__] * varying)
    for test in (*judged, *unjudged):
        update.saw_test(test, judged=test in judged, devices=frozenset(devices))
    for entry in found:
        update.saw_finding(Finding(entry.kind, entry.holder, entry.fingerprint), judged[0])
    return update.applied_to(baseline)


def holding(entry):
    return Baseline({entry.fingerprint: entry}, {__file__: 2})


@pytest.mark.parametrize(("devices", "stays"), [((), True), (("CPU:0",), True), (("GPU:0",), False)])
def test_growth_is_disproved_only_on_its_device(devices, stays):
    baseline = holding(Entry("0123abcd", "growth", "<allocator of GPU:0>", (A,)))
    assert bool(after(baseline, [A, B], devices=devices).entries) == stays


def test_an_entry_without_tests_waits_for_every_test_that_was_ever_judged():
    baseline = after(Baseline(), [A], [B], found=[LAZY])
    assert not after(baseline, [A], [B]).entries
    swapped = after(baseline, [B, C], [A])
    assert swapped.entries and after(swapped, [B, C], [A]).entries


@pytest.mark.parametrize("varying", [False, True])
def test_fewer_tests_suffice_only_if_the_others_cannot_come_back(varying):
    assert bool(after(holding(LAZY), [A], varying=varying).entries) == varying


@pytest.mark.parametrize("entry", [LAZY, LAZY._replace(tests=(A,))])
def test_what_another_run_added_meanwhile_stays(entry):
    assert after(holding(entry), [A, B], start=Baseline(files={__file__: 2})).entries
    assert not after(holding(entry), [A, B]).entries


def test_updates_at_once_take_turns(tmp_path):
    def add(key):
        def change(baseline):
            time.sleep(0.05)
            return replace(baseline, entries={**baseline.entries, key: LAZY._replace(fingerprint=key)})

        BaselineFile(tmp_path / "leaks.json", tmp_path, has_ini=True).update(change)

    threads = [threading.Thread(target=add, args=[digit * 8]) for digit in "1234"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(Baseline.load(tmp_path / "leaks.json").entries) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["leaks.json"]


def test_a_baseline_that_states_no_root_finds_its_files(tmp_path, write):
    test = write("tests/test_a.py", "")
    Baseline(files={"tests/test_a.py": 1}).save(path := tmp_path / "ci" / "leaks.json")
    assert BaselineFile(path, test.parent, has_ini=False).load().files == {str(test): 1}


@pytest.mark.parametrize(("is_appended", "tests"), [(True, (A,)), (False, ())])
def test_an_entry_lists_its_tests_only_if_each_adds_to_the_holder(is_appended, tests):
    update = BaselineUpdate(Baseline())
    update.saw_finding(Finding("leak", "app.KEPT", "0123abcd", is_appended=is_appended), A)
    assert update.applied_to(Baseline()).entries["0123abcd"].tests == tests
