"""Brings allocators to rest, so that a reading shows what is kept and not what is about to be freed."""

from collections.abc import Callable, Sequence

from leakcheck.tf.memory import runtime
from leakcheck.tf.memory.meter import Meter
from leakcheck.tf.tracked_types import clear_caches
from leakcheck.unpatched import gc, time

_LATE_FREE = 0.0003  # seconds; a worker thread drops its inputs just after it has reported an op done


def drain(meters: Sequence[Meter]) -> None:
    """Finish queued work and empty TensorFlow's caches of small tensors."""
    clear_caches()
    runtime.finish_pending_work(meter.device for meter in meters if meter.is_proved)


def before_baseline(meters: Sequence[Meter]) -> None:
    """Free what would otherwise go during the test, where it would hide a leak of the same size."""
    drain(meters)
    if not any(meter.in_use() for meter in meters):
        return
    if gc.isenabled() and not gc.get_debug():
        gc.collect(1)
    if any(meter.at_rest != meter.pulse() for meter in meters):
        wait(meters, quiet=_LATE_FREE, limit=20 * _LATE_FREE)


def mark_at_rest(meters: Sequence[Meter]) -> None:
    """Spare the next baseline its wait, unless the allocators are used in between."""
    for meter in meters:
        meter.at_rest = meter.pulse()


def wait(
    meters: Sequence[Meter], quiet: float, limit: float, done: Callable[[], bool] = lambda: False
) -> bool:
    """Wait until `done()`, or until nothing has moved for `quiet` seconds. False if `limit` came first."""
    started = moved = time.perf_counter()
    pulse = [meter.pulse() for meter in meters]
    pause = 0.00005
    while True:
        time.sleep(pause)
        now, previous, pulse = time.perf_counter(), pulse, [meter.pulse() for meter in meters]
        if pulse != previous:
            moved = now
            if done():
                return True
        elif now - moved >= quiet:
            return True
        if now - started >= limit:
            return False
        pause = min(2 * pause, quiet / 2, 0.005)
