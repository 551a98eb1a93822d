// Lists the code that a full collection could run, without working out what is garbage.
#pragma once

#include <unordered_set>

#include "lanes.h"
#include "type_cache.h"

namespace leakcheck {

// Appends to the list `found` each class whose instances have a finalizer, each generator or coroutine, and the
// callback of each weak reference. One function stands for all those of its module.
inline int list_finalizers(const Collector& collector, PyObject* found)
{
    std::unordered_set<PyObject*> seen;
    int status = 0;
    auto add = [&](PyObject* item, PyObject* key) {
        if (status == 0 && seen.insert(key).second) {
            status = PyList_Append(found, item);
        }
    };
    TypeCache<256> is_reference;
    for_each_tracked(collector, [&](PyObject* object) {
        PyTypeObject* type = Py_TYPE(object);
        if (Py_REFCNT(object) <= 0) {
            return;
        }
        if (type->tp_finalize || type->tp_del) {
            bool has_frame = PyGen_CheckExact(object) || PyCoro_CheckExact(object) || PyAsyncGen_CheckExact(object);
            PyObject* item = has_frame ? object : reinterpret_cast<PyObject*>(type);
            add(item, item);
        }
        if (!is_reference.get(type, [&](PyTypeObject*) { return PyWeakref_Check(object); })) {
            return;
        }
        PyObject* callback = reinterpret_cast<PyWeakReference*>(object)->wr_callback;
        if (callback && PyMethod_Check(callback)) {
            callback = PyMethod_GET_FUNCTION(callback);
        }
        if (callback && PyFunction_Check(callback)) {
            add(callback, PyFunction_GET_GLOBALS(callback));
        } else if (callback && PyCFunction_Check(callback)) {
            // Thousands serve abstract classes, and are bound to a weak reference or to nothing.
            PyObject* owner = PyCFunction_GET_SELF(callback);
            if (owner && PyType_IS_GC(Py_TYPE(owner)) && !PyWeakref_Check(owner)) {
                add(callback, owner);
            }
        } else if (callback) {
            add(callback, callback);
        }
    });
    return status;
}

}  // namespace leakcheck
