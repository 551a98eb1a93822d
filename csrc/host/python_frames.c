#define Py_BUILD_CORE_MODULE 1
#include <Python.h>
#include <frameobject.h>

#include "platform.h"
#include "python_frames.h"
#if LEAKCHECK_HOOKS

#if PY_VERSION_HEX >= 0x030B0000
#include "internal/pycore_frame.h"
#endif
#if PY_VERSION_HEX >= 0x030E0000
#include "internal/pycore_interpframe.h"
#endif

/* Only its own thread pushes and pops a frame, and that thread is here, inside an allocator. Each frame holds its
   code, whose names and line table never change. So none of this needs the GIL. */

#if PY_VERSION_HEX >= 0x030B0000
typedef _PyInterpreterFrame Frame;

static Frame* complete(Frame* frame)
{
    while (frame && _PyFrame_IsIncomplete(frame)) {
        frame = frame->previous;
    }
    return frame;
}
#else
typedef PyFrameObject Frame;
#endif

static PyCodeObject* code_of(Frame* frame)
{
#if PY_VERSION_HEX >= 0x030D0000
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

static PythonText text_of(PyObject* text)
{
    PythonText result = {"", 0, 0};
    if (PyUnicode_IS_COMPACT(text) || PyUnicode_DATA(text)) {
        result.data = PyUnicode_DATA(text);
        result.length = (size_t)PyUnicode_GET_LENGTH(text);
        result.width = PyUnicode_IS_ASCII(text) ? 0 : (int)PyUnicode_KIND(text);
    }
    return result;
}

void* innermost_frame(void)
{
    /* Finalization frees the states of daemon threads that are still running. */
#if PY_VERSION_HEX >= 0x030D0000
    PyThreadState* thread = Py_IsFinalizing() ? NULL : PyGILState_GetThisThreadState();
    return thread ? complete(thread->current_frame) : NULL;
#else
    PyThreadState* thread = _Py_IsFinalizing() ? NULL : PyGILState_GetThisThreadState();
#if PY_VERSION_HEX >= 0x030B0000
    return thread && thread->cframe ? complete(thread->cframe->current_frame) : NULL;
#else
    return thread ? thread->frame : NULL;
#endif
#endif
}

void* calling_frame(void* frame)
{
#if PY_VERSION_HEX >= 0x030B0000
    return complete(((Frame*)frame)->previous);
#else
    return ((Frame*)frame)->f_back;
#endif
}

PythonText frame_function(void* frame)
{
    return text_of(code_of(frame)->co_name);
}

PythonText frame_file(void* frame)
{
    return text_of(code_of(frame)->co_filename);
}

int frame_line(void* frame)
{
#if PY_VERSION_HEX >= 0x030B0000
    int instruction = _PyInterpreterFrame_LASTI((Frame*)frame);
#else
    int instruction = ((Frame*)frame)->f_lasti;
#endif
    int line = PyCode_Addr2Line(code_of(frame), instruction * (int)sizeof(_Py_CODEUNIT));
    return line > 0 ? line : code_of(frame)->co_firstlineno;
}

#endif
