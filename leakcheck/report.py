"""Where pickles of release 0.1 look for the parts of a report."""

from leakcheck.reports.model import *  # noqa: F403
