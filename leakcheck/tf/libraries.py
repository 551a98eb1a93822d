"""Tells the user's code from the libraries' code."""

import functools
import sys
import tempfile
import weakref
from collections.abc import Callable
from types import ModuleType

from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.collector import instances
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


def is_framework_or_helper(module: str) -> bool:
    """Whether it is part of a framework, or of a package that TensorFlow or the test runner uses."""
    return is_framework(module) or module.partition(".")[0] in _HELPERS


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


def library_namespaces() -> Objects:
    """Return the modules that are not the program's own, and their globals, which functions lead to."""
    return _namespaces(_libraries_among)


def own_modules() -> Objects:
    """Return the program's own modules, and their globals."""
    return _namespaces(_others_among)


def _namespaces(among: Callable[[tuple[str, ...]], list[str]]) -> Objects:
    modules, found = sys.modules.copy(), Objects()
    for name in among(tuple(modules)):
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


def library_classes() -> Objects:
    """Return the libraries' classes. Any instance leads to one, and so to the registries that it has."""
    return Objects(item for ref in _classes_among(len(sys.modules)) if (item := ref()) is not None)


@functools.lru_cache(maxsize=1)
def _classes_among(module_count: int) -> list[weakref.ref[type]]:
    libraries = set(_libraries_among(tuple(sys.modules)))
    classes = (item for item in instances((type,)) if type(_module_of(item)) is str)
    return [weakref.ref(item) for item in classes if _module_of(item) in libraries]


def _module_of(item: type) -> object:
    return vars(type)["__dict__"].__get__(item).get("__module__")
