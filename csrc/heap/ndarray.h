// Opens NumPy arrays, which the collector cannot see into. The leading fields of an array and of its dtype are part
// of NumPy's binary interface, in versions 1 and 2 alike, so no NumPy header is needed.
#pragma once

#include <Python.h>

#include <cstring>

namespace leakcheck {

struct NdArray {
    struct DType {
        PyObject_HEAD
        PyTypeObject* scalar_type;
        char kind;
    };

    PyObject_HEAD
    char* data;
    int dimensions;
    Py_ssize_t* shape;
    Py_ssize_t* strides;
    PyObject* base;
    DType* dtype;
    int flags;

    // A view shows its base's items and holds no reference to them.
    bool owns_objects() const { return dtype && dtype->kind == 'O' && (flags & 0x4) && data; }
    bool holds_anything() const { return base || owns_objects(); }

    int traverse(visitproc visit, void* arg) const
    {
        Py_VISIT(base);
        if (owns_objects()) {
            Py_ssize_t count = 1;
            for (int axis = 0; axis < dimensions; axis++) {
                count *= shape[axis];
            }
            for (Py_ssize_t i = 0; i < count; i++) {
                PyObject* item;
                std::memcpy(&item, data + i * sizeof item, sizeof item);
                Py_VISIT(item);
            }
        }
        return 0;
    }
};

}  // namespace leakcheck
