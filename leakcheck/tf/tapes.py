"""GradientTapes, whose recorded tensors are held in native code where the collector cannot see."""

from functools import partial
from types import FunctionType, MethodType
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.collector import instances
from leakcheck.tf import private
from leakcheck.tf.private import need


def live_tapes() -> Objects:
    """Return the tapes that still have their record: persistent ones, and those that gave no gradient yet."""
    tapes = instances((need("GradientTape"),))
    return Objects(
        t for t in tapes if safe_read.attribute(t, private.NATIVE_TAPE) not in (None, safe_read.MISSING)
    )


def can_be_on_a_tape(root: object) -> bool:
    """A tape holds tuples of an op's inputs and outputs, gradient functions, and the variables that it watches.

    A bare tensor with a reference too many is never its doing.
    """
    return safe_read.is_a(root, (tuple, list, FunctionType, MethodType, partial, need("Variable")))


def is_any_open() -> bool:
    return bool(need("could_record")())


def _recorded_now(candidates: Objects) -> set[int]:
    return {id(t) for t in candidates if type(t) is need("EagerTensor") and need("should_record")([t])}


def recorded_by(tape: Any, candidates: Objects) -> set[int]:
    """Return the ids of the tensors and variables among `candidates` that `tape` has recorded."""
    native = private.read(tape, private.NATIVE_TAPE)
    tensors = _recorded_now(candidates)  # TensorFlow answers for all open tapes together
    if not private.read(tape, private.TAPE_RECORDING):
        need("push_tape")(native)  # no op runs meanwhile
        try:
            tensors = _recorded_now(candidates) - tensors
        finally:
            need("pop_tape")(native)
    return tensors | ({id(variable) for variable in native.watched_variables()} & set(map(id, candidates)))
