"""Runs the body of a test in a process whose TensorFlow runtime has not started.

Allocators and devices are fixed by a process's first op, so tests about them cannot share one.
"""

import gc
import importlib.util
import inspect
import os
import sys
import traceback
import warnings
from pathlib import Path

import pytest

from support import fake_gpu

both_readers = pytest.mark.parametrize("reader", ["public", "exact"])


def own_runtime(body=None, *, gpu=False, **environment):
    """Decorate a test. Keywords add to its environment. It may take parameters, but no fixtures.

    In the body, leakcheck's warnings are errors. CPU statistics are on unless their setting is given as None.
    With `gpu`, the public reader is used, as on CUDA, unless the test has a parameter `reader`.
    """
    if body is None:
        return lambda body: own_runtime(body, gpu=gpu, **environment)

    def test(python, **parameters):
        reader = parameters.get("reader", "public" if gpu else None)
        settings = {"LEAKCHECK_READER": reader, "TF_CPU_ALLOCATOR_USE_BFC": "true", **environment}
        call = f"run({inspect.getfile(body)!r}, {body.__name__!r}, {parameters!r}, {settings!r})"
        code = f"from support.own_runtime import run; {call}"
        env = {"PYTHONPATH": str(Path(__file__).parents[1])}
        env.update({name: value for name, value in settings.items() if value is not None})
        result = python("-c", (fake_gpu.loader() if gpu else "") + code, env=env)
        assert (result.returncode, result.stdout[-9:]) == (0, "finished\n"), result.stdout + result.stderr

    names = ["python", *inspect.signature(body).parameters]
    test.__signature__ = inspect.Signature(
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in names
    )
    test.__name__, test.__doc__, test.body = body.__name__, body.__doc__, body
    return test


def run(path, name, parameters, settings):
    from leakcheck import LibraryLeakWarning, NotMeasuredWarning

    for setting, value in settings.items():
        if value is None:
            os.environ.pop(setting, None)
    for category in (LibraryLeakWarning, NotMeasuredWarning):
        warnings.simplefilter("error", category)
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    gc.freeze()  # spares each full collection the 400,000 objects that importing TensorFlow made
    try:
        getattr(module, name).body(**parameters)
    except AssertionError as error:  # pytest does not rewrite these assertions
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        for variable, value in next(f for f in frames if f.f_code.co_name == name).f_locals.items():
            print(f"{variable} = {value!r:.1500}")
        raise
    print("finished", flush=True)
    os._exit(0)  # tearing TensorFlow down takes longer than most tests
