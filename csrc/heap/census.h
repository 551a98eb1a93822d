// Picks the instances of some types out of a walk over objects.
#pragma once

#include "lanes.h"
#include "type_cache.h"

namespace leakcheck {

// Appends to the list `found` each object that `walk` offers and that derives from a type in the tuple `types`.
// Appending allocates no tracked object, so it cannot start a collection in the middle of the walk.
template <class Walk>
int pick_instances(PyObject* types, PyObject* found, Walk&& walk)
{
    TypeCache<256> wanted;
    int status = 0;
    walk([&](PyObject* object) {
        bool match = wanted.get(Py_TYPE(object), [&](PyTypeObject* type) { return derives_from_any(type, types); });
        if (match && status == 0 && Py_REFCNT(object) > 0) {
            status = PyList_Append(found, object);
        }
    });
    return status;
}

inline int census_of_heap(const Collector& collector, PyObject* types, PyObject* found)
{
    return pick_instances(types, found, [&](auto&& visit) { for_each_tracked(collector, visit); });
}

// For interpreters whose lists are out of reach: `objects` is gc.get_objects().
inline int census_of_list(PyObject* objects, PyObject* types, PyObject* found)
{
    return pick_instances(types, found, [&](auto&& visit) {
        Py_ssize_t count = PyList_GET_SIZE(objects);
        for (Py_ssize_t i = 0; i < count; i++) {
            if (i + 16 < count) {
                prefetch(PyList_GET_ITEM(objects, i + 16));
            }
            visit(PyList_GET_ITEM(objects, i));
        }
    });
}

}  // namespace leakcheck
