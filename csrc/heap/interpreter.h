/* The one door to CPython's internals. It is C because the internal headers do not compile as C++. */
#pragma once

#include <Python.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The two words in front of every object that the collector tracks. The low bits of `prev` are flags. */
typedef struct GcLink {
    uintptr_t next;
    uintptr_t prev;
} GcLink;

typedef struct Collector {
    GcLink* generation[3]; /* list heads, youngest first */
    GcLink* frozen;
    const int* collecting;
    const Py_ssize_t* full_collections;
    Py_ssize_t* promoted; /* objects promoted since the last full collection; enough of them trigger the next */
    PyObject* callbacks;
} Collector;

/* Fills `out` and returns 1 if this interpreter keeps three generation lists where the headers say it does.
   `callbacks` is gc.callbacks. */
int find_collector(PyObject* callbacks, Collector* out);

/* The value in a frame's local slot, borrowed, or NULL. Sets `owned` to whether the slot counts as a reference.
   Slots follow the order of co_varnames, the other co_cellvars, co_freevars, and what is known of the value stack,
   which is more for a frame that is in the middle of calling us. */
Py_ssize_t frame_slot_count(PyObject* frame, int is_our_caller);
PyObject* frame_slot(PyObject* frame, Py_ssize_t index, int* owned);

/* The next value that a suspended generator or coroutine holds without a count, or NULL when there is no more or
   `object` is something else. `cursor` starts at 0. Values come in the order in which tp_traverse visits them. */
PyObject* next_borrowed(PyObject* object, Py_ssize_t* cursor);

/* The generator or coroutine that a frame belongs to, borrowed, or NULL. */
PyObject* frame_generator(PyObject* frame);

/* A frame's globals, borrowed. */
PyObject* frame_globals(PyObject* frame);

#ifdef __cplusplus
}
#endif
