"""Shorthands for running a function under `assert_no_new_tensors`."""

import warnings

import pytest

from leakcheck import LeakError, LibraryLeakWarning, NotMeasuredWarning, assert_no_new_tensors


def failure(function, **options):
    """Return the report of a check that must fail."""
    with pytest.raises(LeakError) as caught:
        assert_no_new_tensors(**options)(function)()
    return caught.value.report


def verdict(function, **options):
    """Return "leak", "library", "unmeasured" or "clean"."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            assert_no_new_tensors(**options)(function)()
        except LeakError:
            return "leak"
    categories = {warning.category for warning in caught}
    if NotMeasuredWarning in categories:
        return "unmeasured"
    return "library" if LibraryLeakWarning in categories else "clean"


def holders(report):
    return sorted(finding.holder for finding in report.findings if finding.kind == "leak")
