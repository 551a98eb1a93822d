"""The flags and ini keys, checked and turned into options."""

from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import pytest

from leakcheck.engine.options import Options, parse_fail_on
from leakcheck.heap import holder_table
from leakcheck.pytest_plugin import flags
from leakcheck.pytest_plugin.baseline.naming import SessionBaseline
from leakcheck.reports.baseline import Baseline
from leakcheck.reports.baseline_file import BaselineFile
from leakcheck.reports.overwriting import require_replaceable
from leakcheck.sizes import parse_size
from leakcheck.tf import memory, require_installed


@dataclass(frozen=True)
class Settings:
    """What the flags and ini keys ask of one session."""

    checks_all: bool
    options: Options
    json_path: Path | None
    baseline_file: BaselineFile | None
    baseline: SessionBaseline
    updates_baseline: bool
    shows_summary: bool
    host_tolerance: int | None
    """What a test may leave with Python holders, or None without --leakcheck-host."""
    max_memory: int | None


_OTHER_OUTPUTS = {"xmlpath": "--junitxml", "log_file": "--log-file", "report_log": "--report-log"}
_HOST_TOLERANCE = 2**20  # one run has no warm-up, so a test's own lazy tables and caches must fit in it
_KEY = pytest.StashKey[Settings]()


def settings_of(config: pytest.Config) -> Settings:
    if _KEY not in config.stash:
        try:
            config.stash[_KEY] = _read(config)
        except (ImportError, OSError, TypeError, ValueError) as error:
            raise pytest.UsageError(f"leakcheck: {error}") from None
    return config.stash[_KEY]


def _path(config: pytest.Config, name: str) -> Path | None:
    """A flag is relative to where pytest was started, an ini key to its file."""
    if not (text := flags.value(config, name)):
        return None
    from_ini = config.getoption(name) is None and config.inipath is not None
    folder = config.inipath.parent if from_ini and config.inipath else config.invocation_params.dir
    path = folder / Path(text).expanduser()
    if path.is_dir():
        raise ValueError(f"{flags.flag(name)} names a folder, {path}; give a file")
    return path


def _require_distinct(config: pytest.Config, ours: dict[str, Path | None]) -> None:
    paths = dict(ours)
    for name, flag in _OTHER_OUTPUTS.items():
        if text := config.getoption(name, None):
            paths[flag] = config.invocation_params.dir / Path(text).expanduser()
    for (flag, path), (other_flag, other) in combinations(paths.items(), 2):
        if (
            flag in ours
            and path
            and other
            and path.resolve() == other.resolve()
            and not path.is_char_device()
        ):
            raise ValueError(f"{flag} and {other_flag} both name {path}; give each its own file")


def _options(config: pytest.Config) -> Options:
    options = Options(
        can_rerun=False,
        ignore=tuple(flags.value(config, "leakcheck_ignore")),
        tolerance=parse_size(flags.value(config, "leakcheck_tolerance") or 0, "--leakcheck-tolerance"),
        fresh_graph=not flags.value(config, "leakcheck_no_fresh_graph"),
        creation_sites=flags.value(config, "leakcheck_creation_sites"),
    )
    if kinds := flags.value(config, "leakcheck_fail_on"):
        options = replace(options, fail_on=parse_fail_on(kinds, "--leakcheck-fail-on"))
    if names := flags.value(config, "leakcheck_devices"):
        options = replace(options, devices=memory.parse_devices(names.replace(",", " ").split()))
    return options


def _register_known_holders(config: pytest.Config) -> None:
    for line in flags.value(config, "leakcheck_known_holders"):
        path, _, rest = line.strip().partition(" ")
        kind, _, reason = rest.strip().partition(" ")
        row = holder_table.register_holder(path, kind=kind or "library", reason=reason.strip())
        config.add_cleanup(lambda row=row: holder_table.unregister_holder(row))  # type: ignore[misc]


def _max_memory(config: pytest.Config) -> int | None:
    """Zero lifts the ceiling, so that a flag can undo the ini key."""
    return parse_size(flags.value(config, "leakcheck_max_memory") or 0, "--leakcheck-max-memory") or None


def _read(config: pytest.Config) -> Settings:
    options = _options(config)
    is_undone = config.getoption("leakcheck") is False
    checks_host = flags.value(config, "leakcheck_host") and not is_undone
    checks_all = (
        checks_host
        or flags.value(config, "leakcheck")
        or (not is_undone and config.getoption("leakcheck_devices") is not None)
    )
    if checks_all:
        require_installed()
        memory.prepare(options.devices or ())
    _register_known_holders(config)

    path, updates = _path(config, "leakcheck_baseline"), flags.value(config, "leakcheck_update_baseline")
    if updates and path is None:
        raise ValueError("--leakcheck-update-baseline needs --leakcheck-baseline=FILE")
    if path is not None and not updates and not path.exists():
        raise ValueError(f"there is no baseline at {path}; add --leakcheck-update-baseline to write it")
    json_path = _path(config, "leakcheck_json")
    _require_distinct(config, {"--leakcheck-json": json_path, "--leakcheck-baseline": path})
    if json_path is not None:
        require_replaceable(json_path, "json")
    file, content = None, Baseline()
    if path is not None:
        file = BaselineFile(path, config.rootpath, has_ini=config.inipath is not None)
        content = file.load_or_begin() if updates else file.load()
    baseline = SessionBaseline(content, config.rootpath)
    shows_summary = not flags.value(config, "leakcheck_no_summary")
    host_tolerance = None
    if checks_host:
        host_tolerance = options.tolerance if flags.value(config, "leakcheck_tolerance") else _HOST_TOLERANCE
    return Settings(
        checks_all,
        options,
        json_path,
        file,
        baseline,
        updates,
        shows_summary,
        host_tolerance,
        _max_memory(config),
    )
