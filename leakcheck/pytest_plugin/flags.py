"""The plugin's flags. Each is an ini key too: --leakcheck-fail-on is leakcheck_fail_on."""

from typing import Any

import pytest

_SWITCHES = {
    "leakcheck": "check every test for TensorFlow memory leaks",
    "leakcheck_host": "also share out the process's growth by holder, cause and test (implies --leakcheck)",
    "leakcheck_update_baseline": "write this run's leaks to the baseline instead of failing on them",
    "leakcheck_creation_sites": "report the file and line that made each leaked tensor (slower)",
    "leakcheck_no_fresh_graph": "leave the default graph alone during each test",
    "leakcheck_no_summary": "print no closing summary",
}
_VALUES = {
    "leakcheck_devices": ("NAMES", "also check allocator bytes there: GPU, CPU:0, ... (bare: all)"),
    "leakcheck_tolerance": ("SIZE", "the growth in bytes that passes, such as 1MiB"),
    "leakcheck_max_memory": ("SIZE", "stop with the summary when a process has more memory, such as 8GiB"),
    "leakcheck_fail_on": ("KINDS", "the kinds that fail, comma-separated, or none (default: leak,growth)"),
    "leakcheck_json": ("FILE", "save the report as JSON"),
    "leakcheck_baseline": ("FILE", "excuse the fingerprints in this file"),
}
_LISTS = {
    "leakcheck_ignore": ("PATTERN", "excuse the chains that match this glob, or this fingerprint"),
    "leakcheck_known_holders": ("ROW", "add a known holder: 'dotted.name [library|first-use] [reason]'"),
}
_DRY_RUNS = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow")


def is_dry_run(config: pytest.Config) -> bool:
    """Whether pytest was asked to list or plan, and to call no test."""
    return any(config.getoption(name, None) for name in _DRY_RUNS)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_to(parser: pytest.Parser) -> None:
    group = parser.getgroup("leakcheck", "TensorFlow memory leaks")
    for name, text in _SWITCHES.items():
        group.addoption(flag(name), action="store_true", default=None, help=text)
        parser.addini(name, text, type="bool", default=False)
    group.addoption(
        "--no-leakcheck", dest="leakcheck", action="store_false", default=None, help="undo --leakcheck"
    )
    for name, (metavar, text) in _VALUES.items():
        bare: dict[str, Any] = {"nargs": "?", "const": "all"} if name == "leakcheck_devices" else {}
        group.addoption(flag(name), metavar=metavar, help=text, **bare)
        parser.addini(name, text)
    for name, (metavar, text) in _LISTS.items():
        group.addoption(flag(name), metavar=metavar, action="append", help=text)
        parser.addini(name, text, type="linelist")


def value(config: pytest.Config, name: str) -> Any:
    """Return a setting. A flag overrides the ini key, or for a list adds to it."""
    try:
        configured = config.getini(name)
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{name} in {config.inipath}: {error}") from None
    given = config.getoption(name)
    if name in _LISTS:
        return [*configured, *(given or ())]
    return configured if given is None else given


def any_given(config: pytest.Config) -> bool:
    return any(value(config, name) for name in (*_SWITCHES, *_VALUES, *_LISTS))
