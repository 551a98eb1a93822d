"""Device names, as users give them and as reports show them."""

import re
from collections.abc import Iterable, Sequence

ALL = "all"
CPU = "CPU:0"
"""Logical CPUs share one allocator, so this name stands for them all."""

_NAME = re.compile(
    r"/?(?:job:localhost/)?(?:replica:0/)?(?:task:0/)?(?:(?:physical_)?device:)?"
    r"([a-z][a-z0-9_]{0,31})(?::([0-9]{1,6}|\*))?",
    re.IGNORECASE | re.ASCII,
)
_ADVICE = 'give "GPU", "CPU", "all", a name such as "GPU:0", or a list of them'


def parse_devices(value: object) -> tuple[str, ...]:
    """Return `devices=` as names of the forms "all", "GPU" and "GPU:0".

    It may be a name, names with commas between them, one of TensorFlow's device objects, or several of
    those. None is "all".
    """
    if value is None:
        return (ALL,)
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes) and _text_of(value) is None
    names = []
    for item in value if several else [value]:  # type: ignore[attr-defined]
        text = _text_of(item)
        if text is None:
            raise TypeError(f"devices cannot be given as {type(item).__name__}: {_ADVICE}")
        names += [_parse_name(part.strip()) for part in text.split(",")]
    if not names:
        raise ValueError(f"devices is empty, so nothing would be measured: {_ADVICE}")
    return (ALL,) if ALL in names else tuple(dict.fromkeys(names))


def _text_of(item: object) -> str | None:
    if isinstance(item, str):
        return item
    if not hasattr(item, "device_type"):
        return None
    text = item.to_string() if hasattr(item, "to_string") else getattr(item, "name", None)
    return text if isinstance(text, str) else None


def _parse_name(text: str) -> str:
    shown = repr(text[:80])
    match = _NAME.fullmatch(text)
    if match is None:
        if "job:" in text or "task:" in text:
            raise ValueError(f"devices={shown} is not a device of this process: {_ADVICE}")
        raise ValueError(f"devices={shown} is not a device name: {_ADVICE}")
    kind, index = match[1].upper(), match[2]
    if kind == "CUDA":
        raise ValueError(f'devices={shown}: TensorFlow calls a CUDA device "GPU", as in "GPU:0"')
    if kind == ALL.upper():
        if index is not None:
            raise ValueError(f"devices={shown} is not a device name: {_ADVICE}")
        return ALL
    return kind if index in (None, "*") else f"{kind}:{int(index)}"


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def allocator_name(device: str) -> str:
    """Return the name under which a device's bytes are reported."""
    return CPU if kind_of(device) == "CPU" else device


def wants_cpu(devices: Iterable[str]) -> bool:
    return any(name == ALL or kind_of(name) == "CPU" for name in devices)


def match(devices: Iterable[str], present: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the allocators that `devices` asks for, and the names in it that match nothing present."""
    found: list[str] = []
    missing = []
    for wanted in devices:
        matches = [name for name in present if wanted in (ALL, name, kind_of(name))]
        found += map(allocator_name, matches)
        if not matches:
            missing.append(wanted)
    return list(dict.fromkeys(found)), missing
