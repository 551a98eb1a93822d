// One breadth-first search that finds, for every target at once, the least excused path to it.
//
// Roots, edges and types can have a level. A path has the highest level on it, and lower levels are searched first,
// so a target that any unexcused path reaches is reported by that path.
#pragma once

#include <algorithm>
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
    // New objects, and the old ones that guides lead to. A target that is not in doubt has the path of a WHOLE search.
    NEAR,
};

// An old object that a NEAR search takes in if it meets it. The addresses are compared and never followed.
struct Guide {
    const void* address;
    const void* parent;     // on the best path to it, when that was found
    Py_ssize_t references;  // those that were neither a new object's nor a running frame's; -1 if unknown
    uint8_t range;          // how many references further the search looks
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
    Py_ssize_t lasting = -1;  // what a Guide has as `references`
    bool is_in_doubt = false;
};

class Search {
public:
    Search(const TypeRules& rules, Scope scope) : graph_(rules), scope_(scope) {}

    void add_guide(const Guide& guide);  // before any module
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
    // Deep enough for a holder, its __dict__, a table in that and an entry of the table.
    static constexpr uint8_t LOCAL_DEPTH = 3;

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

    const Guide* guide_of(PyObject* object) const;
    uint8_t range_of(NodeId id) const { return id < ranges_.size() ? ranges_[id] : 0; }
    void add_near(PyObject* object, uint8_t range);
    void explore(const Watermark* mark);
    void pass_range_on(NodeId from, NodeId to);
    bool admits_nearby(const Edge& edge);
    void count_passing_references();
    Py_ssize_t lasting_references(NodeId id);
    bool is_as_remembered(NodeId id);
    void find_doubts();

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
    std::vector<bool> garbage_, doubts_;
    std::vector<Guide> guides_;
    ObjectMap guide_places_;  // an index into `guides_`, plus one
    std::vector<uint8_t> ranges_;
    std::vector<uint32_t> passing_;
    size_t explored_ = 0;
    bool is_explored_ = false, has_widened_ = false;
};

}  // namespace leakcheck
