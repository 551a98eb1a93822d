"""What the benchmarks share."""

import os
import statistics
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def seconds(function, repeats):
    """Return the median CPU time of a call."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return statistics.median(times)


def show(name, ours, theirs, target, *, at_most=False):
    """Print a row. The ratio is theirs to ours, or with `at_most` ours to theirs."""
    ratio = ours / theirs if at_most else theirs / ours
    met = ratio <= target if at_most else ratio >= target
    goal = f"{'<=' if at_most else '>='} {target:,}"
    print(
        f"{name:<50}{ours * 1e3:>11.3f} ms{theirs * 1e3:>11.1f} ms{ratio:>11,.{2 if ratio < 10 else 0}f}x"
        f"  {goal:<10}{'met' if met else 'MISSED'}",
        flush=True,
    )


def header(peer):
    print(f"{'':<50}{'leakcheck':>14}{peer:>14}{'ratio':>12}  target")
