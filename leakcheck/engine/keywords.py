"""The keyword options of each check, for type checkers. options.py checks them at run time."""

from collections.abc import Iterable
from typing import TypedDict


class _RunKeywords(TypedDict, total=False):
    warmup: int
    fail_on: str | Iterable[str]
    fresh_graph: bool


class TensorKeywords(_RunKeywords, total=False):
    ignore: str | Iterable[str]
    creation_sites: bool


class GrowthKeywords(TensorKeywords, total=False):
    tolerance: int | str


class DeviceKeywords(GrowthKeywords, total=False):
    devices: object


class PeakKeywords(_RunKeywords, total=False):
    tolerance: int | str
    devices: object
