// The objects met during one search, and the references between them.
//
// No Python code runs and the collector is off while a Graph lives, so the heap stands still and the
// pointers need no references of their own.
#pragma once

#include <vector>

#include "address_sets.h"
#include "buffer.h"
#include "gc_list.h"
#include "ndarray.h"
#include "type_cache.h"

namespace leakcheck {

using NodeId = uint32_t;  // 0 is no node
using Level = uint8_t;    // how excused a path is: 0 not at all, NEVER for the checker's own references

constexpr Level NEVER = 7;

struct Node {
    enum Flag : uint8_t {
        TARGET = 1,
        COUNTED = 2,   // its references to others are in their `found`
        ROOT = 4,      // entered as a root only, never by an edge
        HAS_CUTS = 8,  // an edge from it has a level
        RUNNING = 16,  // a frame on a thread's stack, or the generator of one
        NEW = 32,
        ARRAY = 64,
        HIDES = 128,  // holds references that its tp_traverse leaves out
    };

    PyObject* object;
    NodeId parent;
    uint32_t found;  // references to it from counted nodes
    uint8_t flags;
    Level barrier;  // no path of a lower level enters it
    Level level;    // of the path that reached it; NEVER until one does
    uint8_t depth;  // in a local search: steps from a root, through old objects

    bool reached() const { return level != NEVER; }
    Py_ssize_t excess() const { return Py_REFCNT(object) - static_cast<Py_ssize_t>(found); }
};

// What sets some types apart. All are borrowed.
struct TypeRules {
    struct Barrier {
        PyObject* types;  // a tuple
        Level level;
    };
    struct Hidden {
        PyTypeObject* type;
        PyGetSetDef* member;  // its getter returns a reference that the object holds, and does nothing else
    };

    PyTypeObject* array = nullptr;
    PyObject* wanted = nullptr;  // a tuple: their instances are targets
    const ObjectSet* fence = nullptr;  // no path starts at or enters one of these
    std::vector<Barrier> barriers;
    std::vector<Hidden> hidden;
};

class Graph {
public:
    explicit Graph(const TypeRules& rules) : rules_(rules) { nodes_.push({}); }

    Node& operator[](NodeId id) { return nodes_[id]; }
    NodeId end() const { return static_cast<NodeId>(nodes_.size()); }

    NodeId find(PyObject* object) const
    {
        return PyType_IS_GC(Py_TYPE(object)) ? container_ids_.get(object) : leaf_ids_.get(object);
    }

    NodeId add(PyObject* object) { return add(object, *slot_of(object)); }

    // Adding in two steps lets the caller fetch the slots of a whole batch at once.
    NodeId* slot_of(PyObject* object)
    {
        return PyType_IS_GC(Py_TYPE(object)) ? &container_ids_.at(object) : &leaf_ids_.at(object);
    }
    NodeId add(PyObject* object, NodeId& id)
    {
        if (!id) {
            if (nodes_.size() == UINT32_MAX) {
                throw std::bad_alloc();
            }
            uint8_t traits = traits_of(object);
            bool is_fenced = rules_.fence && rules_.fence->has(object);
            nodes_.push({object, 0, 0, static_cast<uint8_t>((traits & TYPE_FLAGS) | (is_fenced ? Node::ROOT : 0)),
                         is_fenced ? NEVER : static_cast<Level>((traits & BARRIER_BITS) >> 1), NEVER, 0});
            id = end() - 1;
        }
        return id;
    }

    // Whether a referent can lead anywhere or is looked for. Most are strings and numbers, which are neither.
    bool matters(PyObject* object)
    {
        if (is_container(object)) {
            return true;
        }
        uint8_t traits = traits_of(object);
        return (traits & Node::TARGET) || ((traits & Node::ARRAY) && as_array(object).holds_anything())
               || (has_leaves_ && find(object));
    }

    // Adds an object that the caller names, of whatever type.
    NodeId add_given(PyObject* object)
    {
        has_leaves_ |= !is_container(object);
        return add(object);
    }

    static bool is_container(PyObject* object)
    {
        PyTypeObject* type = Py_TYPE(object);
        if (type == &PyType_Type) {  // what its tp_is_gc does, without the call
            return reinterpret_cast<PyTypeObject*>(object)->tp_flags & Py_TPFLAGS_HEAPTYPE;
        }
        return (type->tp_flags & Py_TPFLAGS_HAVE_GC) && (!type->tp_is_gc || type->tp_is_gc(object));
    }

    // Calls `visit` on each referent. `visit_borrowed` gets those that the node holds no count on.
    int traverse(NodeId id, visitproc visit, visitproc visit_borrowed, void* arg);

    // The same for any callable, which sees the borrowed referents too. It may throw std::bad_alloc.
    template <class Visit>
    void for_each_referent(NodeId id, Visit&& visit)
    {
        auto call = [](PyObject* referent, void* callable) -> int {
            try {  // an exception must not unwind through tp_traverse, which is C
                if (referent) {
                    (*static_cast<std::remove_reference_t<Visit>*>(callable))(referent);
                }
                return 0;
            } catch (const std::bad_alloc&) {
                return -1;
            }
        };
        if (traverse(id, call, call, &visit) != 0) {
            throw std::bad_alloc();
        }
    }

private:
    static constexpr uint8_t TYPE_FLAGS = Node::TARGET | Node::ARRAY | Node::HIDES;
    static constexpr uint8_t BARRIER_BITS = NEVER << 1;

    static const NdArray& as_array(PyObject* object) { return *reinterpret_cast<NdArray*>(object); }

    uint8_t traits_of(PyObject* object)
    {
        return traits_.get(Py_TYPE(object), [this](PyTypeObject* type) { return classify(type); });
    }
    uint8_t classify(PyTypeObject* type) const;

    const TypeRules& rules_;
    Buffer<Node> nodes_;
    ContainerMap container_ids_;
    ObjectMap leaf_ids_;
    TypeCache<2048> traits_;
    bool has_leaves_ = false;
};

inline void prefetch_lines(const void* start, int first, int last)
{
    for (int line = first; line <= last; line++) {
        prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + static_cast<uintptr_t>(line * 64)));
    }
}

// The collector's header lies in front of an object, and a function's fields go on for two cache lines.
inline void prefetch_object(PyObject* object) { prefetch_lines(reinterpret_cast<char*>(object) - 16, 0, 2); }

inline void prefetch_contents(PyObject* object)
{
    if (PyDict_CheckExact(object)) {
        prefetch_lines(reinterpret_cast<PyDictObject*>(object)->ma_keys, 0, 2);
    } else if (PyList_CheckExact(object)) {
        prefetch(reinterpret_cast<PyListObject*>(object)->ob_item);
    }
}

// Every module's globals begin with its name.
inline bool is_globals(PyObject* object)
{
    PyObject *key, *value;
    Py_ssize_t at = 0;
    return PyDict_CheckExact(object) && Py_REFCNT(object) > 1 && PyDict_Next(object, &at, &key, &value)
           && PyUnicode_CheckExact(key) && PyUnicode_CompareWithASCIIString(key, "__name__") == 0;
}

// Whether collecting this object would run code: a finalizer, or the callback of a weak reference to it.
bool acts_when_collected(PyObject* object);

}  // namespace leakcheck
