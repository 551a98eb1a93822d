"""Runs an installed package's own tests with and without leakcheck, and compares outcomes and CPU time.

usage: suites.py {flag,mixin,plant} PYTEST_ARGUMENTS

  flag   with --leakcheck
  mixin  with LeakCheckMixin added to every TestCase
  plant  with --leakcheck, and ten kinds of leak planted in tests that pass

For example: pip install dm-sonnet && python benchmarks/suites.py flag --pyargs sonnet
The two runs of `flag` and `mixin` go side by side, so that they meet the same noise.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from suite_plugin import PLANTS


def start(folder, name, arguments):
    """Start a session, and return a function that waits for its record."""
    work = Path(folder, name)
    work.mkdir()
    path = os.pathsep.join(
        [str(Path(__file__).resolve().parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "suite_plugin",
        "-p",
        "no:randomly",
        "-p",
        "no:cacheprovider",
    ]
    command += ["-q", "--tb=short", "-W", "ignore", "--record=record.json", *arguments]
    environment = {**os.environ, "PYTHONPATH": path, "PYTHONHASHSEED": "0", "TMPDIR": str(work)}
    with open(work / "log", "w") as log:
        process = subprocess.Popen(command, cwd=work, env=environment, stdout=log, stderr=log)

    def finish():
        process.wait()
        text = (work / "log").read_text(errors="replace")
        if not (work / "record.json").exists():
            sys.exit(text[-3000:])
        record = json.loads((work / "record.json").read_text())
        if not record["outcomes"]:
            sys.exit(f"No test ran:\n{text[-3000:]}")
        print(f"{name}: {dict(Counter(record['outcomes'].values()))}, {record['cpu']:.1f} s of CPU")
        print(text.partition("= leakcheck =")[2].partition("\n")[2].partition("\n=")[0][:6000])
        return record

    return finish


def compare(mode, arguments, folder):
    flags = {"flag": ["--leakcheck"], "mixin": ["--mixin"]}[mode]
    waits = [start(folder, "plain", arguments), start(folder, mode, flags + arguments)]
    plain, checked = (wait() for wait in waits)
    changed = [
        test for test, outcome in plain["outcomes"].items() if checked["outcomes"].get(test) != outcome
    ]
    for test in changed:
        print(
            f"{test}: {plain['outcomes'][test]} -> {checked['outcomes'].get(test)}\n{checked['errors'].get(test, '')}"
        )
    print(
        f"{len(changed)} outcomes changed; CPU time {checked['cpu'] / plain['cpu'] - 1:+.1%} (target: at most +3%)"
    )
    if checked["checking"]:
        print(
            f"timed from inside, checking took {checked['checking']:.2f} s: {checked['checking'] / plain['cpu']:.2%}"
        )
    return bool(changed)


def plant(arguments, folder):
    before = start(folder, "unplanted", ["--leakcheck", *arguments])()["outcomes"]
    passing = [test for test, outcome in before.items() if outcome == "passed"]
    plants = dict(zip(passing[:: len(passing) // len(PLANTS)], PLANTS, strict=False))
    after = start(
        folder,
        "planted",
        ["--leakcheck", "--leakcheck-no-summary", f"--plant={json.dumps(plants)}", *arguments],
    )()
    right = [test for test, holder in plants.items() if holder in after["errors"].get(test, "")]
    others = [test for test in before if test not in plants and after["outcomes"][test] != before[test]]
    print(
        f"{len(right)} of {len(plants)} planted leaks blamed on the right test and holder; {len(others)} others changed"
    )
    return len(right) != len(plants) or bool(others)


def main():
    if len(sys.argv) < 3 or sys.argv[1] not in ("flag", "mixin", "plant"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        return (
            plant(sys.argv[2:], folder)
            if sys.argv[1] == "plant"
            else compare(sys.argv[1], sys.argv[2:], folder)
        )


if __name__ == "__main__":
    sys.exit(main())
