"""A real C extension with real leaks, each beside a twin that has none.

It is compiled as extensions usually are: optimized, and without frame pointers.
"""

import importlib.util
import shlex
import subprocess
import sysconfig
from pathlib import Path

SOURCE = r"""
#include <Python.h>
#include <stdlib.h>
#include <string.h>

static void* volatile latest; /* keeps the compiler from leaving an allocation out */
static char text[100];

static PyObject* forget_bytes(PyObject* self, PyObject* unused) {
    latest = malloc(100);
    Py_RETURN_NONE;
}
static PyObject* free_bytes(PyObject* self, PyObject* unused) {
    latest = malloc(100);
    free(latest);
    Py_RETURN_NONE;
}
static PyObject* forget_copy(PyObject* self, PyObject* unused) {
    memset(text, 'x', sizeof text - 1);
    latest = strdup(text);
    Py_RETURN_NONE;
}
static PyObject* forget_decref(PyObject* self, PyObject* unused) {
    latest = PyBytes_FromStringAndSize(text, 100);
    Py_RETURN_NONE;
}
static PyObject* do_decref(PyObject* self, PyObject* unused) {
    Py_XDECREF(PyBytes_FromStringAndSize(text, 100));
    Py_RETURN_NONE;
}

#define METHOD(name) {#name, name, METH_NOARGS, NULL}
static PyMethodDef methods[] = {
    METHOD(forget_bytes), METHOD(free_bytes), METHOD(forget_copy), METHOD(forget_decref), METHOD(do_decref), {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "forgetful", NULL, -1, methods};
PyMODINIT_FUNC PyInit_forgetful(void) { return PyModule_Create(&module); }
"""


def compile_library(source, output, *flags, compiler="cc"):
    """Compile the text of a shared library, as C or with `compiler="c++"` as C++, and return its path."""
    include = sysconfig.get_paths()["include"]
    options = shlex.split(
        f"-x {'c++' if compiler == 'c++' else 'c'} - -shared -fPIC -O2 -fomit-frame-pointer"
    )
    subprocess.run(
        [compiler, *options, "-I", include, "-o", output, *flags], input=source, text=True, check=True
    )
    return Path(output)


def build(folder):
    """Compile the extension into a folder, from which `import forgetful` then works, and return its path."""
    return compile_library(SOURCE, Path(folder, "forgetful" + sysconfig.get_config_var("EXT_SUFFIX")))


def load(path):
    """Import the extension without adding it to `sys.path`."""
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("forgetful", path))
