"""Leaks made on purpose, to show that the checks work on a device."""

import ctypes
import itertools
from typing import Any

from leakcheck.tf.memory import runtime
from leakcheck.tf.memory.runtime import tf

NBYTES = 1 << 16
_NUMBERS = itertools.count()
_KEPT: list[Any] = []
_raw_malloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
_raw_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class PlantedLeaks:
    """Each method allocates NBYTES on the device. Leaving the `with` block frees it all."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._stranded: list[str] = []
        self._forgotten: list[int] = []

    def __enter__(self) -> "PlantedLeaks":
        return self

    def __exit__(self, *exception: object) -> None:
        _KEPT.clear()
        while self._forgotten:
            _raw_free(self._forgotten.pop())
        with runtime.eagerly_on(self._device):
            while self._stranded:
                tf().raw_ops.DestroyResourceOp(resource=_handle(self._stranded.pop()))

    def drop(self) -> None:
        self._tensor()

    def keep(self) -> None:
        _KEPT.append(self._tensor())

    def forget(self) -> None:
        """Leave the bytes in the process's heap, as an extension does that forgets to free them."""
        self._forgotten.append(_raw_malloc(NBYTES))

    def strand(self) -> None:
        """Leave the bytes in a named resource, where no Python object refers to them."""
        self._stranded.append(f"leakcheck_doctor_{next(_NUMBERS)}")
        with runtime.eagerly_on(self._device):
            tf().raw_ops.AssignVariableOp(resource=_handle(self._stranded[-1]), value=self._tensor())

    def _tensor(self) -> Any:
        with runtime.eagerly_on("CPU:0"):
            tensor = tf().ones([NBYTES // 4])
        with runtime.eagerly_on(self._device):
            return tf().identity(tensor)


def _handle(name: str) -> Any:
    return tf().raw_ops.VarHandleOp(dtype="float32", shape=[NBYTES // 4], shared_name=name)
