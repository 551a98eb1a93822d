"""A baseline on disk. There its tests are relative to one folder, and in a session they have absolute paths."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from leakcheck.reports.baseline import Baseline, file_of
from leakcheck.reports.overwriting import is_blank


def _relative(path: str | Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


class BaselineFile:
    """Loads and updates the baseline at one path."""

    def __init__(self, path: Path, rootdir: Path, *, has_ini: bool) -> None:
        self.path = path
        self._folder, self._rootdir = path.resolve().parent, rootdir.resolve()
        # Without an ini file, pytest's rootdir is just where it was started.
        is_above = not has_ini and self._rootdir.is_relative_to(self._folder)
        self._root = self._folder if is_above else self._rootdir

    def load(self) -> Baseline:
        stored = Baseline.load(self.path)
        self._root = self._root_of(stored)
        return stored.with_paths(lambda name: os.path.normpath(self._root / name))

    def load_or_begin(self) -> Baseline:
        return Baseline() if is_blank(self.path) else self.load()

    def update(self, change: Callable[[Baseline], Baseline]) -> tuple[Baseline, Baseline]:
        """Change what the file holds now, while other updates wait. Return that, and what it has become."""
        with _locked(self._folder):
            before = self.load_or_begin()
            after = change(before)
            stored = after.with_paths(lambda name: _relative(name, self._root))
            replace(stored, root=_relative(self._root, self._folder)).save(self.path)
        return before, after

    def _root_of(self, stored: Baseline) -> Path:
        """A baseline may have been moved, or may not say its root. So the root is where its files are."""
        listed = (file_of(test) for entry in stored.entries.values() for test in entry.tests if "::" in test)
        names = {*stored.files, *listed}
        stated = (self._folder / stored.root).resolve()
        candidates = (stated, self._rootdir, *self._rootdir.parents, *self._folder.parents)
        return next(
            (root for root in candidates if any((root / name).exists() for name in names)), self._root
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, since a write replaces the file and a lock file would be left lying about."""
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
