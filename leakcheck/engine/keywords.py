"""The keyword options that each check takes. Type checkers read them, and so does the error for a wrong one."""

from collections.abc import Iterable
from typing import TypedDict


class TensorKeywords(TypedDict, total=False):
    """The options of `assert_no_new_tensors`."""

    warmup: int
    fail_on: str | Iterable[str]
    ignore: str | Iterable[str]
    fresh_graph: bool
    creation_sites: bool


class GrowthKeywords(TensorKeywords, total=False):
    """The options of `assert_no_gpu_growth`."""

    tolerance: int | str


class DeviceKeywords(GrowthKeywords, total=False):
    """The options of a check of bytes that names its devices."""

    devices: object


class HostKeywords(TypedDict, total=False):
    """The options of `assert_no_host_growth`."""

    warmup: int
    repeat: int
    tolerance: int | str
    fail_on: str | Iterable[str]
    ignore: str | Iterable[str]
    fresh_graph: bool


class PeakKeywords(TypedDict, total=False):
    """The options of a check of peak memory."""

    devices: object
    tolerance: int | str
    warmup: int
    fail_on: str | Iterable[str]
    fresh_graph: bool
