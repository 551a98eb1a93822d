"""Runs `python ARGS` in a fork of a process that has imported TensorFlow, Keras and pytest and run no op.

Each run is a real process with a runtime of its own, without the seconds that the imports take. A test about
imports, or about what TensorFlow reads from the environment while it loads, needs `subprocess` instead.
"""

import atexit
import ctypes
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path


class WarmPython:
    def __init__(self):
        self._server = subprocess.Popen(
            [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __call__(self, *args, cwd=None, env=None, timeout=180):
        """Run a script, `-m module` or `-c code`. `env` adds to the environment."""
        args = [str(arg) for arg in args]
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
        with tempfile.TemporaryDirectory() as folder:
            outputs = [os.path.join(folder, name) for name in ("stdout", "stderr")]
            request = [args, str(cwd or folder), {**inherited, **(env or {})}, outputs, timeout]
            print(json.dumps(request), file=self._server.stdin, flush=True)
            code = int(self._server.stdout.readline())
            texts = [Path(path).read_text(errors="replace") for path in outputs]
        return subprocess.CompletedProcess(args, code, *texts)

    def close(self):
        self._server.communicate()


def _become(args, cwd, env, outputs, timeout):
    signal.alarm(timeout)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:1] = [cwd, *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    if args[0] == "-m":
        sys.argv = args[1:]
        _run_module(args[1])
    elif args[0] == "-c":
        sys.argv = ["-c", *args[2:]]
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(args[1], vars(main))
    else:
        sys.argv = args
        sys.path[0] = os.path.dirname(os.path.abspath(args[0]))
        runpy.run_path(args[0], run_name="__main__")


def _run_module(name):
    """Run it, and end as Python does but for taking the modules apart. Scripts and `-c` get that step too."""
    try:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        threading._shutdown()
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(ValueError):  # it is closed
                stream.flush()
        os._exit(stop.code)


def _index_kernels():
    """Fill the tables that each fork's first op would. This starts nothing, and leaves leakcheck unimported."""
    with suppress(OSError, AttributeError, ImportError):
        from tensorflow.python.framework import kernels

        library = ctypes.CDLL("libtensorflow_cc.so.2", mode=os.RTLD_NOLOAD)
        library["_ZN10tensorflow13XlaOpRegistry26RegisterCompilationKernelsEv"]()
        kernels.get_registered_kernels_for_op("NoOp")


def _serve():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    atexit.register(gc.freeze)  # it runs last, so that a fork's closing collections do not walk TensorFlow
    gc.disable()
    import keras  # noqa: F401
    import pytest  # noqa: F401
    import tensorflow  # noqa: F401

    _index_kernels()
    gc.enable()
    gc.collect()  # or each fork would start with a full collection due

    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            return _become(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    os._exit(0)


if __name__ == "__main__":
    _serve()
