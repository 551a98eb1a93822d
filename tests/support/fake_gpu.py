"""Builds and loads fake_gpu.c: `GPU` devices over host memory, with TensorFlow's real allocator.

A process gets them in one of two ways, once, and before its first op:

    subprocess.run([...], env={**os.environ, **fake_gpu.environment()})   # it has yet to import TensorFlow
    python("-c", fake_gpu.loader() + code)                                # it is a fork of one that has

The devices hold constants, variables and function outputs. Arithmetic falls back to the CPU. Keras needs
`jit_compile=False` and `MirroredStrategy` needs `ReductionToOneDevice`. The C file lists its settings.
"""

import atexit
import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path(__file__).with_name("fake_gpu.c")


def why_unavailable():
    """The reason to skip a test that needs these devices, or None."""
    if sys.platform != "linux":
        return "the fake GPU is written for Linux"
    try:
        importlib.metadata.version("tensorflow-cpu")
    except importlib.metadata.PackageNotFoundError:
        return "the fake GPU needs tensorflow-cpu: a second GPU platform crashes the CUDA build"
    return None


@functools.cache
def build():
    """Compile the plugin against the installed TensorFlow's headers, or skip the test. Returns its path."""
    if reason := why_unavailable():
        import pytest

        pytest.skip(reason)
    include = Path(importlib.util.find_spec("tensorflow").origin).parent / "include"
    folder = tempfile.mkdtemp(prefix="fake_gpu")
    builder = os.getpid()
    atexit.register(lambda: os.getpid() == builder and shutil.rmtree(folder, ignore_errors=True))
    library = Path(folder) / "libfake_gpu.so"
    compiler = os.environ.get("CC", "cc").split()
    flags = ["-std=gnu11", "-shared", "-fPIC", "-Wall", f"-I{include}"]
    subprocess.run([*compiler, *flags, SOURCE, "-o", library, "-ldl"], check=True)
    return library


def environment():
    """The variables that make `import tensorflow` load the plugin."""
    return {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(build())}


def loader():
    """One line of Python that loads the plugin into a process that already has TensorFlow imported."""
    function = "from tensorflow.python.framework.load_library import load_pluggable_device_library as load"
    return f"{function}; load({str(build())!r})\n"
