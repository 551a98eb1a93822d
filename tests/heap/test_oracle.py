"""The native core against exact oracles, on seeded random heaps with collections, finalizers and threads."""

import os
import subprocess
import sys

import pytest

from leakcheck.heap import collector
from support import random_heaps


@pytest.mark.parametrize("scanner", ["watermark", "census"])
@pytest.mark.parametrize(("subject", "seeds"), [("marks", 400), ("search", 100), ("near", 40)])
def test_no_wrong_answer(scanner, subject, seeds):
    if scanner == "watermark" and collector.scanner() == "census":
        pytest.skip("this interpreter has no watermark")
    if (scanner, subject) == ("census", "near"):
        pytest.skip("a NEAR search needs the watermark")
    command = [sys.executable, random_heaps.__file__, subject, "0", str(seeds)]
    done = subprocess.run(
        command, env={**os.environ, "LEAKCHECK_SCANNER": scanner}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, f"{scanner}: 0 wrong of {seeds}\n"), done.stderr


def test_the_oracle_notices_a_mark_that_sees_nothing():
    class Blind:
        def new_objects(self, types):
            return []

        collect_new = close = staticmethod(lambda: None)

    assert random_heaps.run(Blind, random_heaps.mark_mismatches, range(3))
