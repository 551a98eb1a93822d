// Remembers one byte for each type met during a walk. It must not outlive the walk: a freed type's address is reused.
#pragma once

#include <Python.h>

#include <cstdint>

namespace leakcheck {

template <size_t SIZE>
class TypeCache {
public:
    template <class Compute>
    uint8_t get(PyTypeObject* type, Compute&& compute)
    {
        size_t slot = static_cast<size_t>((uint64_t{reinterpret_cast<uintptr_t>(type)} * 0x9E3779B97F4A7C15u) >> 40) % SIZE;
        if (types_[slot] != type) {
            values_[slot] = compute(type);
            types_[slot] = type;
        }
        return values_[slot];
    }

private:
    PyTypeObject* types_[SIZE] = {};
    uint8_t values_[SIZE] = {};
};

// Follows the method resolution order alone, so no `__subclasscheck__` or `__class__` runs. `bases` is a tuple of types.
inline bool derives_from_any(PyTypeObject* type, PyObject* bases)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); i++) {
        if (PyType_IsSubtype(type, reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(bases, i)))) {
            return true;
        }
    }
    return false;
}

}  // namespace leakcheck
