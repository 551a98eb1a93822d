// Sets of addresses, which refer to no object.
#pragma once

#include <Python.h>

#include "address_map.h"

namespace leakcheck {

class AddressSet {
public:
    bool has(const void* address) const { return bits_.get(address) & bit_of(address); }

    void add(const void* address) { bits_.at(address) |= bit_of(address); }

private:
    static uint32_t bit_of(const void* address) { return 1u << (reinterpret_cast<uintptr_t>(address) >> 4 & 31); }

    AddressMap<9> bits_;
};

// The addresses of objects, each with four bits of its type. A freed object's address soon goes to another, and the
// type mostly shows that.
class ObjectSet {
public:
    bool has(PyObject* object) const { return (tags_.get(object) >> shift_of(object) & 15) == tag_of(object); }

    // Returns false if it was there already.
    bool add(PyObject* object)
    {
        uint32_t& word = tags_.at(object);
        bool is_new = !(word >> shift_of(object) & 15);
        word |= is_new ? tag_of(object) << shift_of(object) : 0;
        return is_new;
    }

private:
    static unsigned shift_of(PyObject* object) { return (reinterpret_cast<uintptr_t>(object) >> 4 & 7) * 4; }
    static uint32_t tag_of(PyObject* object)
    {
        uint64_t mixed = uint64_t{reinterpret_cast<uintptr_t>(Py_TYPE(object))} * 0x9E3779B97F4A7C15u;
        return 1 + static_cast<uint32_t>(mixed >> 32) % 15;
    }

    AddressMap<7> tags_;
};

}  // namespace leakcheck
