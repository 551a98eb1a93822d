"""NumPy arrays and DLPack capsules that keep a tensor's buffer after the tensor has gone."""

import ctypes
import datetime
import math
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.collector import array_type
from leakcheck.tf.memory.names import CPU

_CAPSULE = type(datetime.datetime_CAPI)
_MAX_BASES = 64
_DLPACK_CPU = 1
# Prototypes of our own: setting argtypes on ctypes.pythonapi would change them for the whole program.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """The start of DLPack's C structure, which a capsule points at."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


class BorrowedBuffer(NamedTuple):
    """The buffer that a view keeps."""

    sort: str
    """Either "NumPy view" or "DLPack capsule"."""
    device: str
    address: int
    nbytes: int
    """At least this much: the tensor may itself have been a slice of a larger one."""


def types() -> tuple[type, ...]:
    """Return what to search the heap for. The collector tracks neither arrays nor capsules."""
    return tuple(filter(None, (array_type(), _CAPSULE)))


def borrowed_by(item: object) -> BorrowedBuffer | None:
    """Return the buffer that `item` borrows, or None if it owns its memory. Runs none of the user's code."""
    if type(item) is _CAPSULE:
        return _borrowed_by_capsule(item)
    array = None
    for _ in range(_MAX_BASES):
        if safe_read.is_a(item, array_type() or ()):
            array, item = item, _field(item, "base")
        elif type(item) is memoryview:
            try:
                item = item.obj
            except ValueError:  # it has been released
                return None
        else:
            break
    if array is None or not _lends_a_tensor(item):
        return None
    return BorrowedBuffer(
        "NumPy view", CPU, _field(array, "__array_interface__")["data"][0], _field(array, "nbytes")
    )


def describe(item: object) -> str | None:
    """Return what a view is, for the end of a chain."""
    if type(item) is memoryview or (borrowed := borrowed_by(item)) is None:
        return None
    if type(item) is _CAPSULE:
        return f"DLPack capsule of a tensor on {borrowed.device}"
    shape = ",".join(map(str, _field(item, "shape")))
    return f"{safe_read.type_name(item)} {_field(item, 'dtype').name}[{shape}], a view of a tensor on {borrowed.device}"


def _field(array: object, name: str) -> Any:
    return vars(array_type())[name].__get__(array)


def _lends_a_tensor(base: object) -> bool:
    if type(base) is _CAPSULE:
        return (_capsule_name(base) or b"").startswith(b"numpy_dltensor")
    return safe_read.type_name(base) == "tensorflow_wrapper"


def _borrowed_by_capsule(capsule: object) -> BorrowedBuffer | None:
    # A consumer renames the capsule "used_dltensor" and may free what it points to. Read unused ones only.
    if _capsule_name(capsule) != b"dltensor":
        return None
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    nbytes = math.prod(tensor.shape[: tensor.ndim]) * tensor.bits * tensor.lanes // 8
    device = CPU if tensor.device_type == _DLPACK_CPU else f"GPU:{tensor.device_id}"
    return BorrowedBuffer("DLPack capsule", device, tensor.data or 0, nbytes)
