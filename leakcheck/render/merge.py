"""Where release 0.1 had `merge`."""

from leakcheck.reports.merge import merge

__all__ = ["merge"]
