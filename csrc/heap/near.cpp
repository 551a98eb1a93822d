// The parts of a NEAR search: choosing what to look at, and proving that nothing else leads to the targets.
#include "search.h"

namespace leakcheck {

namespace {
// A tenth of a process that has just imported TensorFlow. Beyond it, a search of the whole heap is the better bet.
constexpr size_t MOST_EXPLORED = 40000;

bool leads_everywhere(PyObject* object) { return PyModule_Check(object) || PyType_Check(object) || is_globals(object); }
}  // namespace

void Search::add_guide(const Guide& guide)
{
    guides_.push_back(guide);
    guide_places_.at(guide.address) = static_cast<uint32_t>(guides_.size());
}

const Guide* Search::guide_of(PyObject* object) const
{
    uint32_t place = guide_places_.get(object);
    return place && guides_[place - 1].address == object ? &guides_[place - 1] : nullptr;
}

void Search::add_near(PyObject* object, uint8_t range)
{
    NodeId id = graph_.add(object);
    graph_[id].depth = LOCAL_DEPTH;  // its range takes the place of the rule for single references
    ranges_.resize(std::max<size_t>(ranges_.size(), id + 1));
    ranges_[id] = std::max(ranges_[id], range);
}

// References are counted afresh afterwards: one that is met before its object is taken in would be missed.
void Search::explore(const Watermark* mark)
{
    for (NodeId id = 1; id < graph_.end(); id++) {  // the ends of cuts are here already
        if (const Guide* guide = guide_of(graph_[id].object); guide && guide->range) {
            add_near(graph_[id].object, guide->range);
        }
    }
    count_the_rest(mark, nullptr);
    while (std::exchange(has_widened_, false)) {
        count_the_rest(nullptr, nullptr);
    }
    is_explored_ = true;
    for (NodeId id = 1; id < graph_.end(); id++) {
        graph_[id].found = 0;
        graph_[id].flags &= static_cast<uint8_t>(~Node::COUNTED);
    }
}

// A range goes on through an old object that is here already. So it does through a new dict: an old object's
// attribute dict is new if it was first asked for during the check.
void Search::pass_range_on(NodeId from, NodeId to)
{
    Node& node = graph_[to];
    uint8_t range = range_of(from);
    if (range_of(to) + 1 >= range || (node.flags & Node::ROOT) || node.barrier) {
        return;
    }
    if (node.flags & Node::NEW ? PyDict_CheckExact(node.object) : !leads_everywhere(node.object)) {
        add_near(node.object, range - 1);
        graph_[to].flags &= static_cast<uint8_t>(~Node::COUNTED);
        has_widened_ = true;
    }
}

// Classes and globals lead everywhere. So a class is entered from a module's globals alone, and globals by a guide.
bool Search::admits_nearby(const Edge& edge)
{
    uint8_t range = range_of(edge.from);
    if (const Guide* guide = guide_of(edge.to)) {
        add_near(edge.to, std::max<uint8_t>(guide->range, range && !is_globals(edge.to) ? range - 1 : 0));
        return true;
    }
    if (range == 0 || explored_ >= MOST_EXPLORED) {
        return false;
    }
    if (leads_everywhere(edge.to) && !(PyType_Check(edge.to) && is_globals(graph_[edge.from].object))) {
        return false;
    }
    explored_++;
    add_near(edge.to, range - 1);
    return true;
}

// References from new objects and running frames come and go from one check to the next.
void Search::count_passing_references()
{
    passing_.assign(graph_.end(), 0);
    auto count = [](PyObject* referent, void* search) -> int {
        auto* self = static_cast<Search*>(search);
        if (NodeId id = referent ? self->graph_.find(referent) : 0) {
            self->passing_[id]++;
        }
        return 0;
    };
    auto skip = [](PyObject*, void*) -> int { return 0; };
    for (NodeId id = 1; id < passing_.size(); id++) {
        if (graph_[id].flags & (Node::NEW | Node::RUNNING)) {
            graph_.traverse(id, count, skip, this);
        }
    }
}

Py_ssize_t Search::lasting_references(NodeId id)
{
    return id < passing_.size() ? Py_REFCNT(graph_[id].object) - static_cast<Py_ssize_t>(passing_[id]) : -1;
}

// An earlier search found the best path to it. That path still stands, and it has gained no other reference.
bool Search::is_as_remembered(NodeId id)
{
    const Node& node = graph_[id];
    const Guide* guide = guide_of(node.object);
    return guide && node.level == 0 && !(node.flags & Node::NEW)
           && guide->parent == (node.parent ? graph_[node.parent].object : nullptr)
           && guide->references == lasting_references(id);
}

// A node is in doubt if a reference that was not seen leads to it, or to one that leads to it.
void Search::find_doubts()
{
    std::vector<bool> closed(graph_.end());
    std::vector<NodeId> waiting;
    auto is_module = [this](NodeId id) {
        return graph_[id].level == 0 && !graph_[id].parent && PyModule_Check(graph_[id].object);
    };
    doubts_.assign(graph_.end(), false);
    for (NodeId id = 1; id < graph_.end(); id++) {
        const Node& node = graph_[id];
        // No path is shorter than that from a module to its globals, and no unexcused one passes a barrier.
        if (node.barrier || (node.flags & Node::ROOT) || is_module(id) || (node.parent && is_module(node.parent))) {
            closed[id] = true;
        } else if (node.excess() > 0 && !is_as_remembered(id)) {
            doubts_[id] = true;
            waiting.push_back(id);
        }
    }
    while (!waiting.empty()) {
        NodeId from = waiting.back();
        waiting.pop_back();
        graph_.for_each_referent(from, [&](PyObject* referent) {
            NodeId to = graph_.find(referent);
            if (!to || doubts_[to] || closed[to]) {
                return;
            }
            if (graph_[to].parent == from || (graph_[from].flags & Node::NEW) || !is_as_remembered(to)) {
                doubts_[to] = true;
                waiting.push_back(to);
            }
        });
    }
}

}  // namespace leakcheck
