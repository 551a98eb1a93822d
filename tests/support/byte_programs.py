"""Random programs that allocate device memory, with an oracle that measures what they really keep.

Run this file to judge many: `python -m support.byte_programs FIRST_SEED COUNT`, with the stand-in GPU loaded.
"""

import collections
import gc
import itertools
import random
import sys
import types
import warnings
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context

import leakcheck

KEPT, LATEST, OLD = [], {}, []
_NAMES = itertools.count()
_STRANDED = []
_SOURCES = ("new", "new", "new", "alias", "copy", "old", "variable")
_FATES = ("drop", "drop", "mirror", "read", "return", "bind", "replace", "cycle", "strand and free")
_LEAKS = ("keep", "keep", "strand", "keep mirrored")


class Step(NamedTuple):
    source: str
    fate: str
    device: str
    floats: int


class Program(NamedTuple):
    steps: list
    devices: list
    form: str
    frees_older: bool


def program(seed):
    rng = random.Random(seed)
    devices = ["GPU:0", "GPU:1"][: rng.choice([1, 2])]
    fates = rng.choices(_FATES, k=rng.randint(1, 5)) + rng.choices(_LEAKS, k=rng.choice([0, 0, 1, 1, 2]))
    rng.shuffle(fates)
    sizes = [rng.choice([3, 64, 1000, 4096, 30_000]) + rng.choice([0, 0, 1, 77]) for _ in range(2)]
    steps = [Step(rng.choice(_SOURCES), fate, rng.choice(devices), rng.choice(sizes)) for fate in fates]
    return Program(steps, devices, rng.choice(["decorator", "block"]), rng.random() < 0.2)


def _new(device, floats):
    with tf.device("CPU:0"):
        value = tf.range(floats, dtype=tf.float32) + 1
    with tf.device(device):
        return tf.identity(value)


def _handle(device, name):
    with tf.device(device):
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=name)


def _strand(tensor, device):
    _STRANDED.append((device, f"program{next(_NAMES)}"))
    with tf.device(device):
        tf.raw_ops.AssignVariableOp(resource=_handle(*_STRANDED[-1]), value=tensor)


def _free_stranded():
    device, name = _STRANDED.pop()
    with tf.device(device):
        tf.raw_ops.DestroyResourceOp(resource=_handle(device, name))


def _use_on(device, tensor):
    """An op copies its input to its own device, and the copy lives as long as the input."""
    with tf.device(device):
        tf.identity(tensor)


def _tensor_for(step, latest):
    if step.source == "old":
        return OLD[0]
    if step.source == "alias" and latest is not None:
        with tf.device(latest.device):
            return tf.identity(latest)
    with tf.device(step.device):
        if step.source == "copy" and latest is not None:
            return tf.identity(latest)
        tensor = _new(step.device, step.floats)
        return tf.Variable(tensor) if step.source == "variable" else tensor


def run(plan, case):
    """Run the program once, and return what it returns."""
    returned, latest = [], None
    for index, step in enumerate(plan.steps):
        latest = _tensor_for(step, latest)
        if step.fate in ("mirror", "keep mirrored"):
            _use_on(plan.devices[-1], latest)
        if step.fate in ("keep", "keep mirrored"):
            KEPT.append(latest)
        elif step.fate == "read":
            latest.numpy()
        elif step.fate == "return":
            returned.append(latest)
        elif step.fate == "bind":
            setattr(case, f"bound{index}", latest)
        elif step.fate == "replace":
            LATEST[index] = latest
        elif step.fate == "cycle":
            cycle = [latest]
            cycle.append(cycle)
        elif step.fate.startswith("strand"):
            _strand(latest, step.device)
            if step.fate == "strand and free":
                _free_stranded()
    return returned


def _levels(plan):
    gc.collect()
    context.context()._clear_caches()
    return sum(tf.config.experimental.get_memory_info(device)["current"] for device in plan.devices)


def _reset(plan):
    for holder in (KEPT, LATEST, OLD):
        holder.clear()
    while _STRANDED:
        _free_stranded()
    OLD.append(_new("GPU:0", plan.steps[0].floats))
    gc.collect()


def really_leaks(plan):
    """Whether TensorFlow's own figure rises from run to run, once all that a run may replace has been dropped."""
    _reset(plan)
    case, levels = types.SimpleNamespace(), []
    for _ in range(3):
        run(plan, case)
        vars(case).clear()
        LATEST.clear()
        levels.append(_levels(plan))
    return levels[2] > levels[1] > levels[0]


def verdict(plan):
    """Return "leak", "clean" or "unmeasured"."""
    _reset(plan)

    class Case:
        def test(self):
            return run(plan, self)

        def test_in_a_block(self):
            with leakcheck.assert_no_gpu_growth():
                older.clear()
                _ = run(plan, self)

    case = Case()
    if plan.form == "block":
        run(plan, case)  # a block cannot warm up
    older = [_new(step.device, step.floats) for step in plan.steps if plan.frees_older]
    if plan.form == "decorator":
        older.append(older)  # garbage that an earlier test left
        del older
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            case.test_in_a_block() if plan.form == "block" else leakcheck.assert_no_gpu_growth(Case.test)(
                case
            )
        except leakcheck.LeakError:
            return "leak"
    reasons = [str(warning.message) for warning in caught if warning.category is leakcheck.NotMeasuredWarning]
    assert not any("please report" in reason for reason in reasons), reasons
    return "unmeasured" if reasons else "clean"


def judge(seeds):
    """Return the seeds with a wrong verdict, and the count of each form and verdict."""
    wrong, counts = [], collections.Counter()
    for seed in seeds:
        plan = program(seed)
        truth, seen = "leak" if really_leaks(plan) else "clean", verdict(plan)
        counts[plan.form, seen] += 1
        if seen not in (truth, "unmeasured"):
            wrong.append((seed, f"{truth}, but judged {seen}", plan))
    return wrong, counts


if __name__ == "__main__":
    gc.freeze()
    first, count = map(int, sys.argv[1:])
    wrong, counts = judge(range(first, first + count))
    print(*wrong, sorted(counts.items()), sep="\n")
    sys.exit(bool(wrong))
