"""The keyword options that each check takes. Type checkers read them, and so does the error for a wrong one."""

from collections.abc import Iterable
from typing import TypedDict


class TensorKeywords(TypedDict, total=False):
    warmup: int
    fail_on: str | Iterable[str]
    ignore: str | Iterable[str]
    fresh_graph: bool
    creation_sites: bool


class GrowthKeywords(TensorKeywords, total=False):
    tolerance: int | str


class DeviceKeywords(GrowthKeywords, total=False):
    devices: object


class HostKeywords(TypedDict, total=False):
    warmup: int
    repeat: int
    tolerance: int | str
    fail_on: str | Iterable[str]
    ignore: str | Iterable[str]
    fresh_graph: bool


class PeakKeywords(TypedDict, total=False):
    devices: object
    tolerance: int | str
    warmup: int
    fail_on: str | Iterable[str]
    fresh_graph: bool
