"""Runs an installed package's own tests with and without leakcheck, and compares outcomes and CPU time.

usage: suites.py {flag,mixin,plant,host,plant-host} PYTEST_ARGUMENTS

  flag   with --leakcheck
  mixin  with LeakCheckMixin added to every TestCase
  plant  with --leakcheck, and ten kinds of leak planted in tests that pass
  host   with --leakcheck-host, beside --leakcheck: how much of the heap's growth is accounted for, and at what cost
  plant-host  with --leakcheck-host, and ten leaks of host memory, Python and native

For example: pip install dm-sonnet && python benchmarks/suites.py flag --pyargs sonnet
The two runs of `flag`, `mixin` and `host` go side by side, so that they meet the same noise.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from suite_plugin import HOST_PLANTS, PLANTS

MIB = 2**20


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
        if (work / "report.json").exists():
            print(
                text.partition("= leakcheck: memory =")[2]
                .partition("\n")[2]
                .partition("These grew")[0][:3000]
            )
            record["report"] = json.loads((work / "report.json").read_text())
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


def host(arguments, folder):
    runs = {"tensors": ["--leakcheck"], "host": ["--leakcheck-host", "--leakcheck-json=report.json"]}
    waits = [start(folder, name, flags + arguments) for name, flags in runs.items()]
    plain, checked = (wait() for wait in waits)
    changed = [
        test for test, outcome in plain["outcomes"].items() if checked["outcomes"].get(test) != outcome
    ]
    for test in changed:
        print(f"{test}: now {checked['outcomes'].get(test)}\n{checked['errors'].get(test, '')}")
    (account,) = checked["report"]["accounts"]
    heap, gained = account["heap_gained"], account["end"] - account["start"]
    # Freed heap is no part of what the heap gained, and the rest has no name. Shares never exceed the process's growth.
    named = sum(s["nbytes"] for s in account["shares"] if s["name"] not in ("freed heap", "not explained"))
    print(f"{len(changed)} outcomes changed")
    print(
        f"timed from inside, plain --leakcheck took {plain['checking'] / (plain['cpu'] - plain['checking']):.1%}"
    )
    print(f"the process gained {gained / MIB:.1f} MiB and its heap {heap / MIB:.1f} MiB")
    print(
        f"holders and causes have {named / MIB:.1f} MiB: {named / heap:.1%} of the heap's (target: at least 90%)"
    )
    print(f"CPU time {checked['cpu'] / plain['cpu'] - 1:+.1%} (target: under +10%)")
    print(f"peak memory {(checked['peak'] - plain['peak']) / MIB:+.1f} MiB (target: under +50 MiB)")
    (cpu, peak), more = checked["at_end"], checked["peak"]
    print(f"of these, the last weighing took {checked['cpu'] - cpu:.1f} s and {(more - peak) / MIB:.1f} MiB")
    return bool(changed) or named < 0.9 * heap


def plant_host(arguments, folder):
    before = start(folder, "unplanted", ["--leakcheck", "--leakcheck-no-summary", *arguments])()["outcomes"]
    passing = [test for test, outcome in before.items() if outcome == "passed"]
    plants = dict(zip(passing[1 :: len(passing) // len(HOST_PLANTS)], HOST_PLANTS, strict=False))
    flags = ["--leakcheck-host", "--leakcheck-no-summary", "--leakcheck-json=report.json"]
    after = start(folder, "planted", [*flags, f"--plant={json.dumps(plants)}", *arguments])()
    right = 0
    for test, holder in plants.items():
        parts = (part for f in after["report"]["findings"] if holder in f["holder"] for part in f["by_test"])
        blamed = [(name, nbytes) for name, nbytes in parts if nbytes > 4 * MIB]
        fails = after["outcomes"][test] == "failed"
        is_right = [name for name, _ in blamed] == [test] and fails != holder.startswith("<")
        right += is_right
        print(f"{'right' if is_right else 'WRONG'} {holder}: {after['outcomes'][test]}, put down to {blamed}")
    others = [test for test in before if test not in plants and after["outcomes"][test] != before[test]]
    print(
        f"{right} of {len(plants)} planted leaks put down to the right test; {len(others)} other outcomes changed"
    )
    return right != len(HOST_PLANTS) or bool(others)


def main():
    modes = {"plant": plant, "host": host, "plant-host": plant_host}
    modes.update({name: functools.partial(compare, name) for name in ("flag", "mixin")})
    if len(sys.argv) < 3 or sys.argv[1] not in modes:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        return modes[sys.argv[1]](sys.argv[2:], folder)


if __name__ == "__main__":
    sys.exit(main())
