// Tells the garbage arrays that a collection frees from those that it does not.
//
// The collector cannot see into an array, so it takes all that an array holds for alive. An array therefore stays
// exactly if an array that stays leads to it, as it does itself in a cycle.
#pragma once

#include <algorithm>
#include <vector>

#include "graph.h"

namespace leakcheck {

// Call it when every live object has been reached.
inline std::vector<NodeId> arrays_never_freed(Graph& graph)
{
    // A round drops the outermost of nested arrays. Any that are nested deeper than this count as staying.
    constexpr int ROUNDS = 16;

    struct Walk {
        Graph& graph;
        std::vector<bool> held;
        std::vector<NodeId> stack;

        bool is_garbage(NodeId id)
        {
            return id && !graph[id].reached() && !(graph[id].flags & Node::ROOT) && graph[id].barrier != NEVER;
        }

        static int visit(PyObject* object, void* self)
        {
            Walk& walk = *static_cast<Walk*>(self);
            if (NodeId id = object ? walk.graph.find(object) : 0; walk.is_garbage(id) && !walk.held[id]) {
                walk.held[id] = true;
                walk.stack.push_back(id);
            }
            return 0;
        }
    } walk{graph, {}, {}};

    std::vector<NodeId> arrays;
    for (NodeId id = 1; id < graph.end(); id++) {
        if ((graph[id].flags & Node::ARRAY) && walk.is_garbage(id)) {
            arrays.push_back(id);
        }
    }
    for (int round = 0; round < ROUNDS && !arrays.empty(); round++) {
        walk.stack.reserve(graph.end() + arrays.size());  // growing could throw through tp_traverse, which is C
        walk.stack.assign(arrays.begin(), arrays.end());
        walk.held.assign(graph.end(), false);
        while (!walk.stack.empty()) {
            NodeId id = walk.stack.back();
            walk.stack.pop_back();
            graph.traverse(id, Walk::visit, Walk::visit, &walk);
        }
        auto end = std::remove_if(arrays.begin(), arrays.end(), [&](NodeId id) { return !walk.held[id]; });
        if (end == arrays.end()) {
            break;
        }
        arrays.erase(end, arrays.end());
    }
    return arrays;
}

}  // namespace leakcheck
