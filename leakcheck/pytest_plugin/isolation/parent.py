"""Runs a pytest item in a child, and feeds what happens there to this process's hooks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

import pytest

from leakcheck.isolation.messages import Module, Origin
from leakcheck.isolation.options import IsolationOptions, parse_options
from leakcheck.isolation.pickling import plain
from leakcheck.isolation.pool import Pool
from leakcheck.pytest_plugin.isolation.child import Invocation, ItemRequest, address
from leakcheck.pytest_plugin.isolation.markers import Start, requests
from leakcheck.pytest_plugin.isolation.replay import Replay
from leakcheck.tf.startup.process import FRAMEWORK, imported_frameworks
from leakcheck.unpatched import SEPARATOR, system


class Parent:
    """Runs pytest's items in children, with the options that their markers and the flags give."""

    def __init__(self, config: pytest.Config, start: Start, timeout: float | None, fresh: bool) -> None:
        self._config = config
        self._defaults = IsolationOptions(timeout=timeout, fresh=fresh)
        self._notes: list[str] = []
        self._count = 0
        factory = getattr(config, "_tmp_path_factory", None)
        self._base = factory and str(factory.getbasetemp())  # now, before a fixture can fake the file system
        self._modules: dict[Path, Module] = {}
        self._pool = Pool(Origin(*start), self._notes.append)
        if config.getoption("usepdb", False) or config.getoption("trace", False):
            self._notes.append("The debugger cannot enter an isolated test: its process has no terminal.")

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Have the server import TensorFlow at the moment that this process does."""
        watcher = _ImportWatcher(self._pool)
        if frameworks := imported_frameworks():
            self._pool.warm_up(frameworks)
        else:
            sys.meta_path.insert(0, watcher)
        try:
            yield
        finally:
            with suppress(ValueError):
                sys.meta_path.remove(watcher)

    def run(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        replay = Replay(item, self._notes)
        try:
            options = self._options(item)
        except (TypeError, ValueError) as error:
            replay.fail(f"leakcheck_isolate: {error}")
        else:
            request = ItemRequest(address(item), item.nodeid, self._basetemp())
            covered = not item.get_closest_marker("no_cover") and "no_cover" not in getattr(
                item, "fixturenames", ()
            )
            try:
                crash = self._pool.run(self._module(item), request, options, replay.listen, cover_it=covered)
            except pytest.fail.Exception as error:  # from a signal handler, such as pytest-timeout's
                replay.fail(f"The test's process was stopped: {error}")
            else:
                if crash is not None:
                    replay.fail(str(crash))
                else:
                    replay.require_reports()
        replay.finish(nextitem)

    def _options(self, item: pytest.Item) -> IsolationOptions:
        options = IsolationOptions()
        for each in requests(item):
            options = options.over(
                each if isinstance(each, IsolationOptions) else parse_options(*each.args, **each.kwargs)
            )
        return options.over(self._defaults)

    def _module(self, item: pytest.Item) -> Module:
        if item.path not in self._modules:
            config = self._config
            options = {
                name: value
                for name, value in vars(config.option).items()
                if type(value) in (bool, int, float, str)
            }
            if reporter := config.pluginmanager.get_plugin("terminalreporter"):
                options["color"] = "yes" if reporter.hasmarkup else "no"
            plugins = [
                plugin.__name__ if isinstance(plugin, ModuleType) else plugin
                for plugin in config.invocation_params.plugins or ()
                if isinstance(plugin, str | ModuleType)
            ]
            args = [system.fspath(arg) for arg in config.invocation_params.args]
            worker = plain(getattr(config, "workerinput", None))
            invocation = Invocation(str(item.path), args, plugins, options, worker)
            name = item.nodeid.partition("::")[0] or str(item.path)
            self._modules[item.path] = Module(
                name, f"{Invocation.__module__}:main", invocation, key=str(item.path)
            )
        return self._modules[item.path]

    def _basetemp(self) -> str | None:
        """Return a new base for `tmp_path`, which pytest will keep and remove with the parent's own."""
        if self._base is None:
            return None
        self._count += 1
        # Fixtures share files among xdist workers in the base's parent.
        joint = "-" if hasattr(self._config, "workerinput") else SEPARATOR
        return f"{self._base}{joint}isolated-{self._count}"


class _ImportWatcher:
    """A finder that finds nothing, and starts the server when this process imports TensorFlow."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._seen = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # The first submodule, since asking whether the package is installed also looks for it.
        if name.startswith(f"{FRAMEWORK}.") and not self._seen:
            self._seen = True
            self._pool.warm_up([FRAMEWORK])
