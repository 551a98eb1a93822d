"""Runs a unittest class in this process."""

import unittest


class _Result(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.raised = {}

    def addFailure(self, test, error):
        self.raised[getattr(test, "_testMethodName", str(test))] = error[0].__name__

    addError = addFailure

    def addSubTest(self, test, subtest, error):
        if error is not None:
            self.addFailure(test, error)


def outcomes(case):
    """Return the name of the exception of each test that did not pass."""
    result = _Result()
    unittest.defaultTestLoader.loadTestsFromTestCase(case).run(result)
    assert result.testsRun
    return result.raised
