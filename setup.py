"""Builds the extensions. Everything else is in pyproject.toml."""

import sys
from glob import glob

import pybind11
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildCpp17(build_ext):
    """Passes the C++ standard to C++ files alone: Clang refuses it for C."""

    def build_extensions(self):
        if self.compiler.compiler_type == "msvc":
            for extension in self.extensions:
                extension.extra_compile_args += ["/std:c++17", "/EHsc"]
        else:
            compile_one = self.compiler._compile

            def compile_by_language(obj, source, suffix, arguments, extra, preprocessor):
                standard = "-std=c11" if suffix == ".c" else "-std=c++17"
                extra = [*extra, standard, "-fvisibility=hidden"]
                compile_one(obj, source, suffix, arguments, extra, preprocessor)

            self.compiler._compile = compile_by_language
        super().build_extensions()


heap = Extension(
    "leakcheck.heap._native",
    ["csrc/heap/_native.pyx", *sorted(glob("csrc/heap/*.cpp") + glob("csrc/heap/*.c"))],
    include_dirs=["csrc/heap"],
    depends=sorted(glob("csrc/heap/*.h")),
    language="c++",
)
device = Extension(
    "leakcheck.tf._device",
    sorted(glob("csrc/device/*.cpp")),
    include_dirs=["csrc/device", pybind11.get_include()],
    depends=sorted(glob("csrc/device/*.h")),
    libraries=["dl"] if sys.platform == "linux" else [],
    language="c++",
)
host = Extension(
    "leakcheck.meters._hooks",
    [
        *sorted(glob("csrc/host/*.cpp") + glob("csrc/host/*.c")),
        "csrc/device/devices.cpp",
        "csrc/device/symbols.cpp",
    ],
    include_dirs=[pybind11.get_include()],
    depends=sorted(glob("csrc/host/*.h") + glob("csrc/device/*.h")),
    libraries=["dl", "pthread"] if sys.platform == "linux" else [],
    language="c++",
)
signals = Extension("leakcheck.cli.running._signals", ["csrc/signals/signals.c"])
posix_only = [] if sys.platform == "win32" else [signals]

setup(
    ext_modules=[*cythonize([heap], build_dir="build/cython"), device, host, *posix_only],
    cmdclass={"build_ext": BuildCpp17},
)
