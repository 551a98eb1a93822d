// The bytes of one object without its referents, read without running any Python code.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <unordered_map>
#include <vector>

#include "ndarray.h"
#include "type_cache.h"

namespace leakcheck {

// All are borrowed.
struct SizeRules {
    struct Method {
        PyTypeObject* type;
        PyObject* size_of;  // its `__sizeof__`, which is C
    };

    PyTypeObject* array = nullptr;
    std::vector<Method> methods;                    // the first that fits is used
    std::unordered_map<PyObject*, size_t> natives;  // what some objects keep in native code
    PyObject* native_types = nullptr;               // a tuple: the types of those objects
    bool natives_are_new = false;                   // they count as recorded, though sampling passed them over
};

class ObjectSizes {
public:
    explicit ObjectSizes(const SizeRules& rules) : rules_(rules) {}

    size_t of(PyObject* object)
    {
        PyTypeObject* type = Py_TYPE(object);
        size_t size = static_cast<size_t>(type->tp_basicsize);
        switch (uint8_t kind = kind_of(type) & KIND_BITS) {
        case FIXED:
        case FIELDS:
            break;
        case TEXT:
            size = of_text(object);
            break;
        case ITEMS:
            size += static_cast<size_t>(Py_SIZE(object) * type->tp_itemsize);
            break;
        case LIST:
            size += static_cast<size_t>(reinterpret_cast<PyListObject*>(object)->allocated) * sizeof(PyObject*);
            break;
        default:
            size = by_method(object, rules_.methods[kind - METHOD].size_of) + unseen_parts(object);
        }
        size += header_of(type) + (type->tp_flags & MANAGED_DICT ? ATTRIBUTE_VALUES : 0);
        return (size + GRAIN - 1) / GRAIN * GRAIN;
    }

    size_t in_native_code(PyObject* object)
    {
        auto found = is_native_type(Py_TYPE(object)) ? rules_.natives.find(object) : rules_.natives.end();
        return found == rules_.natives.end() ? 0 : found->second;
    }

    bool natives_are_new() const { return rules_.natives_are_new; }

    bool is_native_type(PyTypeObject* type) { return kind_of(type) & NATIVE; }

    // Whether its fields can point to blocks of its own, as those of a list or an array do.
    bool has_buffers(PyObject* object) { return (kind_of(Py_TYPE(object)) & KIND_BITS) >= FIELDS; }

    bool hides_its_buffers(PyObject* object) { return kind_of(Py_TYPE(object)) == FIELDS; }

    // The bytes between the start of an object's block and the object.
    static size_t header_of(PyTypeObject* type)
    {
        return (PyType_IS_GC(type) ? 2 * sizeof(void*) : 0)
               + (type->tp_flags & (MANAGED_DICT | MANAGED_WEAKREF) ? 2 * sizeof(void*) : 0);
    }

    static constexpr size_t GRAIN = 16;  // allocators hand out multiples of this

private:
    enum Kind : uint8_t { FIXED, TEXT, ITEMS, FIELDS, LIST, METHOD, KIND_BITS = 127, NATIVE = 128 };
    static constexpr unsigned long MANAGED_WEAKREF = 1 << 3, MANAGED_DICT = 1 << 4;  // unused before 3.11
    static constexpr size_t ATTRIBUTE_VALUES = 48;  // about what the values of a few attributes take
    static constexpr Py_ssize_t MANY_KEYS = 32;     // smaller tables are mostly namespaces, whose keys are shared

    uint8_t kind_of(PyTypeObject* type)
    {
        return kinds_.get(type, [this](PyTypeObject* unknown) {
            bool is_native = rules_.native_types && derives_from_any(unknown, rules_.native_types);
            return static_cast<uint8_t>(classify(unknown) | (is_native ? NATIVE : 0));
        });
    }

    int classify(PyTypeObject* type) const
    {
        if (type == &PyUnicode_Type) {
            return TEXT;
        }
        if (type->tp_flags & (Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_BYTES_SUBCLASS)) {
            return ITEMS;
        }
        if (type->tp_flags & Py_TPFLAGS_LIST_SUBCLASS) {
            return LIST;
        }
        for (size_t index = 0; index < rules_.methods.size() && METHOD + index < KIND_BITS; index++) {
            if (PyType_IsSubtype(type, rules_.methods[index].type)) {
                return METHOD + static_cast<int>(index);
            }
        }
        bool is_plain = type->tp_itemsize || type == &PyFunction_Type || type == &PyCell_Type || type == &PyFloat_Type;
        return is_plain ? FIXED : FIELDS;
    }

    static size_t of_text(PyObject* text)
    {
        size_t head = PyUnicode_IS_COMPACT_ASCII(text) ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
        return head + static_cast<size_t>(PyUnicode_GET_LENGTH(text) + 1) * PyUnicode_KIND(text);
    }

    static size_t by_method(PyObject* object, PyObject* method)
    {
        PyObject* result = PyObject_CallOneArg(method, object);
        Py_ssize_t size = result ? PyLong_AsSsize_t(result) : -1;
        Py_XDECREF(result);
        if (size < 0) {
            PyErr_Clear();
            size = Py_TYPE(object)->tp_basicsize;
        }
        return static_cast<size_t>(size);
    }

    // What an object keeps that neither its own size nor a traversal shows.
    size_t unseen_parts(PyObject* object) const
    {
        size_t size = 0;
        if (PyDict_Check(object) && PyDict_GET_SIZE(object) >= MANY_KEYS) {  // keys that are text are not traversed
            PyObject *key, *value;
            for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value);) {
                size += PyUnicode_CheckExact(key) && Py_REFCNT(key) == 1 ? of_text(key) : 0;
            }
        } else if (rules_.array && PyType_IsSubtype(Py_TYPE(object), rules_.array)) {
            // A base that offers no buffer, such as a capsule, stands for memory in native code.
            const auto& array = *reinterpret_cast<NdArray*>(object);
            for (int axis = 0; array.base && !PyObject_CheckBuffer(array.base) && axis < array.dimensions; axis++) {
                size = std::max(size, static_cast<size_t>(array.shape[axis] * std::abs(array.strides[axis])));
            }
        }
        return size;
    }

    const SizeRules& rules_;
    TypeCache<2048> kinds_;
};

}  // namespace leakcheck
