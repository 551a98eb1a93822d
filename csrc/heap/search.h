// One breadth-first search that finds, for every target at once, the least excused path to it.
//
// Roots, edges and types can have a level. A path has the highest level on it, and lower levels are searched first,
// so a target that any unexcused path reaches is reported by that path.
#pragma once

#include <map>
#include <utility>

#include "graph.h"
#include "watermark.h"

namespace leakcheck {

enum class Scope {
    // Only new objects, and old ones that a root alone owns. Whatever else refers to one counts as a root of level 0.
    LOCAL,
    // From the roots of level 0, until every target is reached. Counts are incomplete.
    REACHABLE,
    // The whole heap, with native roots and garbage.
    WHOLE,
};

// A node on the path to a target. Parents come before their children.
struct PathNode {
    PyObject* object;  // borrowed
    int64_t parent;    // an index into the result, or -1
    Level level;       // NEVER for garbage
    bool is_target;
    bool is_new;
    Py_ssize_t found;
    Py_ssize_t excess;
};

class Search {
public:
    Search(const TypeRules& rules, Scope scope) : graph_(rules), scope_(scope) {}

    void add_target(PyObject* object);
    void add_module(PyObject* module);
    void add_root(PyObject* object, Level level);
    void add_frame(PyObject* frame, Level level);  // a frame that is on a thread's stack
    void add_cut(PyObject* from, PyObject* to, Level level);

    // Finishes with each frame before the next, so that a name does not depend on how deep the program is just now.
    void take_frames_in_order() { frames_in_order_ = true; }
    // Goes on when no target is left, and notes the order in which nodes are reached.
    void reach_everything() { reaches_everything_ = true; }

    // `mark` says what is new, if known. `tracked` is gc.get_objects() where the collector's lists cannot be read.
    void run(const Watermark* mark, PyObject* tracked);

    std::vector<PathNode> paths();
    Graph& graph() { return graph_; }
    Buffer<NodeId>& order() { return order_; }

    // Whether a full collection would run code, which could drop references and so change the result.
    bool garbage_acts() const { return garbage_acts_; }

private:
    struct Edge {
        PyObject* to;
        NodeId from;
        bool counts;
    };
    struct Entry {
        NodeId node;
        NodeId parent;
    };
    static constexpr size_t BATCH = 128;

    static int visit_owned(PyObject* to, void* search);
    static int visit_borrowed(PyObject* to, void* search);
    int note(PyObject* to, bool counts);
    void expand(NodeId id);
    void follow_noted();
    bool admits_locally(const Edge& edge);
    void follow(NodeId from, NodeId to);
    void reach(NodeId id, NodeId parent);
    void spread();
    void spread_levels_up_to(Level last);
    void count_the_rest(const Watermark* mark, PyObject* tracked);
    template <class Test>
    void spread_from_unreached(Test&& is_root);

    Graph graph_;
    Scope scope_;
    std::vector<Entry> waiting_[NEVER];
    std::vector<NodeId> after_modules_;  // the other roots of level 0
    std::map<std::pair<NodeId, NodeId>, Level> cuts_;
    Buffer<NodeId> queue_, order_;
    Edge noted_[BATCH];
    size_t noted_count_ = 0;
    size_t targets_left_ = 0;
    NodeId expanding_ = 0;
    Level level_ = 0;  // NEVER while only counting
    bool counting_ = false;
    bool frames_in_order_ = false, reaches_everything_ = false;
    bool garbage_acts_ = false;
    std::vector<bool> garbage_;
};

}  // namespace leakcheck
