// What would be freed if some objects were let go of, found by counting references and freeing nothing.
//
// It looks only at what those objects lead to, so it costs as much as they hold and not as much as the heap.
#pragma once

#include "graph.h"
#include "object_size.h"
#include "watermark.h"

namespace leakcheck {

class Release {
public:
    struct Freed {
        size_t nbytes = 0;
        std::vector<PyObject*> natives;  // those of SizeRules::native_types; borrowed
        std::vector<PyObject*> heaviest;  // the path to the largest object, from that object up; borrowed
        size_t heaviest_bytes = 0;
    };

    // No path enters an instance of a barrier type, or the globals of a module.
    explicit Release(const TypeRules& rules, size_t groups = 0) : graph_(rules), groups_(groups) {}

    // `object` goes, whoever else holds it.
    void let_go(PyObject* object, size_t group);
    // One reference to `object` is the caller's, and does not keep it alive.
    void discount(PyObject* object) { discounted_.push_back(object); }

    // What several groups keep together goes to the first of them.
    std::vector<Freed> freed(const SizeRules& rules);

    // The objects in this list that only it, and others of them, refer to.
    std::vector<PyObject*> garbage_among(PyObject* objects);

    // The old garbage that new objects lead to. A cycle through both ages outlasts a collection of the new ones.
    std::vector<PyObject*> old_garbage_behind(const Watermark& mark);

private:
    enum State : Level { DOOMED = 0, ALIVE = 1, TAKEN = 2 };

    template <class Visit>
    void referents(NodeId id, Visit&& visit);
    void count_references(bool explores);
    void revive();

    Graph graph_;
    std::vector<std::vector<NodeId>> groups_;
    std::vector<PyObject*> discounted_;
};

}  // namespace leakcheck
