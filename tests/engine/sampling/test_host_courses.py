"""Made-up histories pin what a real run shows only when its samples fall in a certain way."""

from collections import Counter
from dataclasses import replace

import pytest

from leakcheck.engine.host.native_causes import Origin, Origins
from leakcheck.engine.host.python_holders import PythonHolder
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.history import Moment, Track
from leakcheck.engine.sampling.host_history import HeldBytes, HostHistory
from leakcheck.engine.sampling.host_verdict import HostRunVerdict
from leakcheck.engine.sampling.phases import Phases
from leakcheck.tf.host.causes import GRAPHS, Cause
from support.reports import finding

MIB = 2**20
CANVAS = Cause("<native canvas>", "native", "")


def track(mebibytes):
    made = Track()
    for second, value in enumerate(mebibytes):
        made.add(Moment(second, second), int(value * MIB))
    return made


def history_of(cause, mebibytes):
    history = HostHistory(Options(host=True), is_exact=False)
    history.origins = Origins(None)
    history.resident = history.mapped = history.heap = history.causes[cause.holder] = track(mebibytes)
    history.freed = history.pooled = history.full_collections = track([0] * len(mebibytes))
    history.largest[cause.holder] = Counter({Origin(cause, "", ""): int(max(mebibytes) * MIB)})
    return history


def blamed(history, tensors=()):
    verdict = HostRunVerdict(history, "second", Options(), Phases(), tensors, history.heap.moments[-1])
    return [each.holder for each in verdict.findings if each.kind == "growth"]


@pytest.mark.parametrize(
    ("last", "collected", "leaks"), [(4, 3, False), (10, 9, False), (4, 0, True), (0.5, 0.5, True)]
)
def test_a_last_fall_was_young_garbage_if_the_rest_is_garbage_too(last, collected, leaks):
    history = history_of(CANVAS, [*range(0, 24, 2), last])
    history.collected[CANVAS.holder] = int(collected * MIB)
    assert blamed(history) == [CANVAS.holder] * leaks


@pytest.mark.parametrize(("weighed", "leaks"), [(22, False), (1, True)])
def test_the_graphs_of_a_holder_that_was_seldom_weighed_are_not_blamed_again(weighed, leaks):
    history, registry = (
        history_of(GRAPHS, range(13)),
        replace(finding("registry"), nbytes=0, is_estimate=True),
    )
    holder = PythonHolder(registry, weighed * MIB, 0, 0, False, False, False, "runtime", True, False, set())
    history.holders["registry"] = HeldBytes(holder, track([0, weighed / 2, weighed]), in_user_code=False)
    assert blamed(history, [registry]) == [GRAPHS.holder] * leaks
