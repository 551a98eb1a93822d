"""Where pickles of release 0.1 look for `Report`."""

from leakcheck.reports.report import Report

__all__ = ["Report"]
