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
    bool may_own_objects() const { return dtype && (dtype->kind == 'O' || dtype->kind == 'V') && (flags & 0x4) && data; }
    bool holds_anything() const { return base || may_own_objects(); }

    int traverse(visitproc visit, void* arg) const
    {
        Py_VISIT(base);
        if (!may_own_objects()) {
            return 0;
        }
        Items items{data, 1, static_cast<Py_ssize_t>(sizeof(PyObject*)), visit, arg};
        for (int axis = 0; axis < dimensions; axis++) {
            items.count *= shape[axis];
        }
        auto* type = reinterpret_cast<PyObject*>(dtype);
        items.size = dtype->kind == 'O' ? items.size : size_of(type);
        return items.visit_field(type, 0, 0);
    }

private:
    // The rest of a dtype differs between NumPy's versions, so it is read through attributes. Their getters are C.
    class Attribute {
    public:
        Attribute(PyObject* owner, const char* name) : value(PyObject_GetAttrString(owner, name))
        {
            if (!value) {
                PyErr_Clear();
            }
        }
        Attribute(const Attribute&) = delete;
        ~Attribute() { Py_XDECREF(value); }
        bool is_tuple() const { return value && PyTuple_Check(value); }

        PyObject* const value;
    };

    static Py_ssize_t size_of(PyObject* dtype)
    {
        Attribute size(dtype, "itemsize");
        return size.value ? PyLong_AsSsize_t(size.value) : 0;
    }

    struct Items {
        const char* data;
        Py_ssize_t count, size;
        visitproc visit;
        void* arg;

        // Visits the objects in the field of type `dtype` that lies `offset` bytes into each item.
        int visit_field(PyObject* dtype, Py_ssize_t offset, int depth) const
        {
            if (reinterpret_cast<DType*>(dtype)->kind == 'O') {
                for (Py_ssize_t i = 0; size > 0 && i < count; i++) {
                    PyObject* item;
                    std::memcpy(&item, data + i * size + offset, sizeof item);
                    Py_VISIT(item);
                }
                return 0;
            }
            if (depth > 32 || Attribute(dtype, "hasobject").value != Py_True) {
                return 0;
            }
            int status = 0;
            if (Attribute subarray(dtype, "subdtype"); subarray.is_tuple()) {  // (dtype, shape)
                PyObject* element = PyTuple_GET_ITEM(subarray.value, 0);
                Py_ssize_t step = size_of(element), end = size_of(dtype);
                for (Py_ssize_t at = 0; step > 0 && at < end && status == 0; at += step) {
                    status = visit_field(element, offset + at, depth + 1);
                }
                return status;
            }
            Attribute names(dtype, "names"), fields(dtype, "fields");
            Py_ssize_t field_count = names.is_tuple() && fields.value ? PyTuple_GET_SIZE(names.value) : 0;
            for (Py_ssize_t i = 0; i < field_count && status == 0; i++) {
                PyObject* name = PyTuple_GET_ITEM(names.value, i);
                // A subclass of str could run Python code when it is hashed.
                PyObject* field = PyUnicode_CheckExact(name) ? PyObject_GetItem(fields.value, name) : nullptr;
                if (field) {  // (dtype, offset), perhaps with a title
                    Py_ssize_t at = PyLong_AsSsize_t(PyTuple_GET_ITEM(field, 1));
                    status = visit_field(PyTuple_GET_ITEM(field, 0), offset + at, depth + 1);
                    Py_DECREF(field);
                }
                PyErr_Clear();
            }
            return status;
        }
    };
};

}  // namespace leakcheck
