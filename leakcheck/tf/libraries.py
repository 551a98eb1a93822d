"""Tells the user's code from the libraries' code."""

import functools
import itertools
import sys
import tempfile
import weakref
from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.collector import instances
from leakcheck.heap.search import Fence
from leakcheck.unpatched import SEPARATOR, STANDARD_LIBRARY

FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "tensorflow_probability")
_HELPERS = (
    "numpy",
    "google",
    "absl",
    "optree",
    "tree",
    "wrapt",
    "h5py",
    "gast",
    "_pytest",
    "pluggy",
    "leakcheck",
)
_RUNNERS = ("leakcheck", "_pytest", "pluggy")  # wherever they are installed
_INSTALLED = (f"{SEPARATOR}site-packages{SEPARATOR}", f"{SEPARATOR}dist-packages{SEPARATOR}")
_libraries: set[str] = set()


class _KnownFence(NamedTuple):
    """A fence holds addresses, so it stands only while its modules and classes do."""

    fence: Fence
    modules: object
    classes: Objects


_fences: dict[object, _KnownFence] = {}


def is_framework(module: object) -> bool:
    """Whether the module of this name is part of TensorFlow or of a library that is built on it."""
    return type(module) is str and module.partition(".")[0] in FRAMEWORKS


def is_library(module: str) -> bool:
    """Whether the module of this name is part of Python, or was installed. A module of tests is not."""
    if (last := module.rpartition(".")[2]).startswith("test_") or last.endswith(("_test", "_tests")):
        return module.startswith("tensorflow.")
    path = (safe_read.attributes(sys.modules.get(module)) or {}).get("__file__")
    is_installed = type(path) is str and (
        path.startswith(STANDARD_LIBRARY) or any(f in path for f in _INSTALLED)
    )
    is_named = is_framework(module) or module.partition(".")[0] in (*_RUNNERS, *sys.builtin_module_names)
    return module != "__main__" and (is_installed or is_named)


def is_python_or_framework(module: str) -> bool:
    """Whether a library's module is one whose caches fill by themselves when a program first uses it."""
    package = module.partition(".")[0]
    return is_framework(module) or package in sys.stdlib_module_names or package in _HELPERS


def library_folders() -> list[str]:
    """Return how the paths of the files begin that the user did not write. Installed tests are the user's."""
    folders = {
        f"{STANDARD_LIBRARY}{name}{end}" for name in sys.stdlib_module_names for end in (".py", SEPARATOR)
    }
    for folder in (entry for entry in sys.path if type(entry) is str and entry.endswith("-packages")):
        folders.update(f"{folder}{SEPARATOR}{name}{SEPARATOR}" for name in (*FRAMEWORKS, *_HELPERS))
    folders.add(f"{sys.prefix}{SEPARATOR}bin{SEPARATOR}")  # the launchers of installed programs
    own = __file__.rpartition(f"tf{SEPARATOR}")[0]
    return [own, f"{tempfile.tempdir or '/tmp'}{SEPARATOR}__autograph_generated_file", *sorted(folders)]


def library_fence(*, with_classes: bool = False, but: tuple[str, ...] = ()) -> Fence:
    """Return a fence around the modules that are not the program's own, and their globals, which functions lead to.

    Any instance leads to its class, and so to the registries that the class has. `but` names modules to leave open.
    """
    modules = sys.modules.copy()
    key = (with_classes, but)
    places = (tuple(modules), tuple(map(id, modules.values())))
    known = _fences.get(key)
    if known is None or known.modules != places or any(each() is None for each in known.classes):
        names = [name for name in _libraries_among(places[0]) if name not in but]
        classes = _classes_among(set(names)) if with_classes else Objects()
        fence = Fence(itertools.chain(_namespaces(modules, names), classes))
        known = _fences[key] = _KnownFence(fence, places, Objects(map(weakref.ref, classes)))
    return known.fence


def own_modules() -> Objects:
    """Return the program's own modules, and their globals."""
    modules = sys.modules.copy()
    return _namespaces(modules, _others_among(tuple(modules)))


def _namespaces(modules: Mapping[str, object], names: list[str]) -> Objects:
    found = Objects()
    for name in names:
        if issubclass(type(module := modules[name]), ModuleType):
            found += (module, safe_read.attributes(module))
    return found


@functools.lru_cache(maxsize=1)
def _others_among(names: tuple[str, ...]) -> list[str]:
    libraries = set(_libraries_among(names))
    return [name for name in names if name not in libraries]


@functools.lru_cache(maxsize=1)
def _libraries_among(names: tuple[str, ...]) -> list[str]:
    _libraries.update(
        name for name in names if name not in _libraries and type(name) is str and is_library(name)
    )
    return [name for name in names if name in _libraries]


def _classes_among(modules: set[str]) -> Objects:
    classes = (item for item in instances((type,)) if type(_module_of(item)) is str)
    return Objects(item for item in classes if _module_of(item) in modules)


def _module_of(item: type) -> object:
    return vars(type)["__dict__"].__get__(item).get("__module__")
