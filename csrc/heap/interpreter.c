#define Py_BUILD_CORE_MODULE 1
#include "interpreter.h"

#include <frameobject.h>
#include <opcode.h>

#include "internal/pycore_interp.h"
#if PY_VERSION_HEX >= 0x030B0000
#include "internal/pycore_frame.h"
#endif
#if PY_VERSION_HEX >= 0x030E0000
#include "internal/pycore_genobject.h"
#include "internal/pycore_interpframe.h"
#include "internal/pycore_stackref.h"
#endif

/* requires-python in pyproject.toml says the same to pip. */
#if PY_VERSION_HEX >= 0x03100000
#error "leakcheck reads CPython's internals, and knows those of 3.10 to 3.15 only"
#endif

/* 3.14.0 to 3.14.4 have an incremental collector, and free-threaded builds have no lists at all. The watermark
   has not been ported to 3.15. */
#if defined(Py_GIL_DISABLED) || PY_VERSION_HEX >= 0x030F0000 \
    || (PY_VERSION_HEX >= 0x030E0000 && PY_VERSION_HEX < 0x030E05F0)
int find_collector(PyObject* callbacks, Collector* out)
{
    (void)callbacks;
    (void)out;
    return 0;
}
#else
int find_collector(PyObject* callbacks, Collector* out)
{
    struct _gc_runtime_state* gc = &PyInterpreterState_Get()->gc;
    /* A wheel can meet another patch release than it was built for. Two pointers of known value, one at each
       end of the fields used here, show that nothing has moved. */
    if (sizeof(GcLink) != sizeof(PyGC_Head) || gc->callbacks != callbacks
        || gc->generation0 != &gc->generations[0].head) {
        return 0;
    }
    for (int age = 0; age < 3; age++) {
        out->generation[age] = (GcLink*)&gc->generations[age].head;
    }
    out->frozen = (GcLink*)&gc->permanent_generation.head;
    out->collecting = &gc->collecting;
    out->full_collections = &gc->generation_stats[2].collections;
    out->promoted = &gc->long_lived_pending;
    out->callbacks = callbacks;
    return 1;
}
#endif

/* Locals are read from their slots. `f_locals` would leave a snapshot behind that keeps the values alive. */

#if PY_VERSION_HEX < 0x030E0000
/* `with ...: return value` has the value on the stack while __exit__ runs, and unseen it would look like a native
   reference. No stack top is saved for that call. But the call is known by its instructions, and its place on the
   stack by its three None arguments. */
static int is_calling_exit(PyFrameObject* frame, PyCodeObject* code)
{
#if PY_VERSION_HEX >= 0x030B0000
    PyObject* bytes = PyCode_GetCode(code); /* as compiled, not as specialised */
    if (bytes == NULL) {
        PyErr_Clear();
        return 0;
    }
    const unsigned char* words = (const unsigned char*)PyBytes_AS_STRING(bytes);
    int at = PyFrame_GetLasti(frame), nones = 0;
    if (at >= 0 && words[at] == CALL && words[at + 1] == 2) {
        for (at -= 2; at >= 0 && nones < 3; at -= 2) {
            if (words[at] == LOAD_CONST && PyTuple_GET_ITEM(code->co_consts, words[at + 1]) == Py_None) {
                nones++;
#ifdef PRECALL
            } else if (nones == 0 && words[at] == PRECALL) {
#endif
            } else if (words[at] != CACHE) {
                break;
            }
        }
    }
    Py_DECREF(bytes);
    return nones == 3;
#else
    const _Py_CODEUNIT* words = (const _Py_CODEUNIT*)PyBytes_AS_STRING(code->co_code);
    int at = frame->f_lasti;
    return at >= 2 && _Py_OPCODE(words[at]) == CALL_FUNCTION && _Py_OPARG(words[at]) == 3
           && _Py_OPCODE(words[at - 1]) == DUP_TOP && _Py_OPCODE(words[at - 2]) == DUP_TOP;
#endif
}

static Py_ssize_t depth_below_exit(PyFrameObject* frame, PyCodeObject* code, PyObject** stack)
{
    if (is_calling_exit(frame, code)) {
        for (int depth = 0; depth + 3 < code->co_stacksize; depth++) {
            if (stack[depth + 1] == Py_None && stack[depth + 2] == Py_None && stack[depth + 3] == Py_None) {
                return depth;
            }
        }
    }
    return 0;
}
#endif

/* Since 3.11 the stack top is saved while a frame calls Python code, and lowered when the frame is cleared. While it
   calls C there is none, and only the locals are known to be live. */
Py_ssize_t frame_slot_count(PyObject* object, int is_our_caller)
{
    PyFrameObject* frame = (PyFrameObject*)object;
    PyCodeObject* code = PyFrame_GetCode(frame);
    Py_DECREF(code); /* the frame holds it */
#if PY_VERSION_HEX >= 0x030E0000
    (void)is_our_caller;
    _PyInterpreterFrame* data = frame->f_frame;
    return data->stackpointer ? data->stackpointer - data->localsplus : code->co_nlocalsplus;
#else
#if PY_VERSION_HEX >= 0x030B0000
    if (frame->f_frame->stacktop >= 0) {
        return frame->f_frame->stacktop;
    }
    Py_ssize_t locals = code->co_nlocalsplus;
    PyObject** stack = frame->f_frame->localsplus + locals;
#else
    PyObject** stack = frame->f_valuestack;
    Py_ssize_t locals = stack - frame->f_localsplus;
#endif
    return locals + (is_our_caller ? depth_below_exit(frame, code, stack) : 0);
#endif
}

PyObject* frame_slot(PyObject* frame, Py_ssize_t index, int* owned)
{
    *owned = 1;
#if PY_VERSION_HEX >= 0x030E0000
    _PyStackRef slot = ((PyFrameObject*)frame)->f_frame->localsplus[index];
    if (PyStackRef_IsNull(slot) || PyStackRef_IsTaggedInt(slot)) {
        return NULL;
    }
#ifndef Py_GIL_DISABLED
    *owned = PyStackRef_RefcountOnObject(slot);
#endif
    return PyStackRef_AsPyObjectBorrow(slot);
#elif PY_VERSION_HEX >= 0x030B0000
    return ((PyFrameObject*)frame)->f_frame->localsplus[index];
#else
    return ((PyFrameObject*)frame)->f_localsplus[index];
#endif
}

PyObject* next_borrowed(PyObject* object, Py_ssize_t* cursor)
{
#if PY_VERSION_HEX >= 0x030E0000 && !defined(Py_GIL_DISABLED)
    if (!PyGen_CheckExact(object) && !PyCoro_CheckExact(object) && !PyAsyncGen_CheckExact(object)) {
        return NULL;
    }
    PyGenObject* generator = (PyGenObject*)object; /* the three have one layout */
    if (!FRAME_STATE_SUSPENDED(generator->gi_frame_state)) {
        return NULL;
    }
    _PyInterpreterFrame* data = &generator->gi_iframe;
    while (*cursor < data->stackpointer - data->localsplus) {
        _PyStackRef slot = data->localsplus[(*cursor)++];
        if (!PyStackRef_IsNull(slot) && !PyStackRef_IsTaggedInt(slot) && !PyStackRef_RefcountOnObject(slot)) {
            return PyStackRef_AsPyObjectBorrow(slot);
        }
    }
#else
    (void)object;
    (void)cursor;
#endif
    return NULL;
}

PyObject* frame_generator(PyObject* frame)
{
#if PY_VERSION_HEX >= 0x030B0000
    PyObject* generator = PyFrame_GetGenerator((PyFrameObject*)frame);
    Py_XDECREF(generator);
    return generator;
#else
    return ((PyFrameObject*)frame)->f_gen;
#endif
}

PyObject* frame_globals(PyObject* frame)
{
#if PY_VERSION_HEX >= 0x030B0000
    return ((PyFrameObject*)frame)->f_frame->f_globals;
#else
    return ((PyFrameObject*)frame)->f_globals;
#endif
}
