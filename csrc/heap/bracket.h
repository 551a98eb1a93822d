// Wraps a function in a pair of calls without adding a frame, so that tracebacks and the `stacklevel` of warnings
// stay as they were.
#pragma once

#include <Python.h>

namespace leakcheck {

// `parts` is (function, before, after). Runs `token = before(...)`, `function(...)`, then `after(token)`.
inline PyObject* call_bracketed(PyObject* parts, PyObject* arguments, PyObject* keywords)
{
    PyObject* token = PyObject_Call(PyTuple_GET_ITEM(parts, 1), arguments, keywords);
    if (!token) {
        return nullptr;
    }
    PyObject* result = PyObject_Call(PyTuple_GET_ITEM(parts, 0), arguments, keywords);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject* closed = PyObject_CallOneArg(PyTuple_GET_ITEM(parts, 2), token);
    Py_DECREF(token);
    if (!closed && result) {
        Py_DECREF(result);
        return nullptr;
    }
    Py_XDECREF(closed);
    PyErr_Restore(type, value, traceback);
    return result;
}

inline PyObject* make_bracketed(PyObject* parts)
{
    static PyMethodDef definition = {
        "leakcheck_bracket", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_bracketed)),
        METH_VARARGS | METH_KEYWORDS, nullptr};
    return PyCFunction_New(&definition, parts);
}

}  // namespace leakcheck
