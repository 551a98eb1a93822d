"""Bytes from before the check that were freed during it, where the test cannot be run again.

They would cover up a leak. A test that can be run again needs none of this: a drop happens only once.
"""

from collections import Counter

from leakcheck.engine.gauge import Gauge
from leakcheck.engine.ledger import CHUNK, Ledger
from leakcheck.sizes import format_size
from leakcheck.tf.memory import resizable
from leakcheck.tf.memory.footprints import Footprint, footprints
from leakcheck.tf.memory.reading import Change

_WAY_OUT = "or use the decorator, which can run the test again."


def without_old_garbage(gauge: Gauge, device: str) -> Change:
    """Return the change as if garbage from before the check had been collected before the baseline."""
    change = gauge.changes[device]
    if device not in gauge.old_garbage or _may_be_replaced(gauge, device):
        return change
    garbage, freed = gauge.old_garbage[device].copy(), []
    nbytes = change.nbytes + sum(garbage.elements())
    for address, size in change.freed:
        garbage[size] -= 1
        if garbage[size] < 0:
            freed.append((address, size))
    return Change(nbytes, change.exact, change.made, freed)


def doubt(gauge: Gauge, device: str, *, had_grown: bool) -> str | None:
    """Return why a device that did not grow may have leaked all the same."""
    change = gauge.changes[device]
    if _may_be_replaced(gauge, device) or (had_grown and not change.exact and change.nbytes < 0):
        nbytes = sum(gauge.old_garbage[device].elements()) if change.exact else -change.nbytes
        return (
            f"{format_size(nbytes)} on {device} from before the check was freed as garbage, which could hide "
            f"a leak of that size. Call gc.collect() before the check, {_WAY_OUT}"
        )
    if not (change.made and gauge.may_hide_growth(device)):
        return None
    ledger, survivors = Ledger(device, change), footprints(gauge.survey.survivors())
    ledger.claim(survivors.known)
    if survivors.has_more or _unclaimed(ledger) <= gauge.tolerance:
        return None
    ledger.claim(Footprint(size.device, size.nbytes) for size in resizable.sizes().values())
    if _unclaimed(ledger) <= gauge.tolerance:
        return None
    return (
        f"Older bytes on {device} were freed during the check, which hides whether it grew. "
        f"{ledger.describe()} Free them before the check, {_WAY_OUT}"
    )


def _may_be_replaced(gauge: Gauge, device: str) -> bool:
    """A test that replaces a model also leaves old garbage, with a new allocation for each one in it."""
    made = Counter(size for _, size in gauge.changes[device].made)
    return device in gauge.old_garbage and gauge.old_garbage[device] <= made


def _unclaimed(ledger: Ledger) -> int:
    """Scalars are left out. `set_seed` empties the kernel cache, and theirs then come back in other sizes."""
    return sum(size for size in ledger.more.elements() if size > CHUNK)
