#include "search.h"

#include <algorithm>

#include "array_cycles.h"
#include "lanes.h"

namespace leakcheck {

void Search::add_target(PyObject* object)
{
    Node& node = graph_[graph_.add_given(object)];
    targets_left_ += !(node.flags & Node::TARGET);
    node.flags |= Node::TARGET;
}

void Search::add_module(PyObject* module)
{
    if (scope_ == Scope::NEAR) {
        const Guide* guide = guide_of(module);
        if (!guide) {
            return;
        }
        add_near(module, guide->range);
    }
    NodeId id = graph_.add_given(module);
    if (!(graph_[id].flags & Node::ROOT)) {
        waiting_[0].push_back({id, 0});
    }
}

void Search::add_root(PyObject* object, Level level)
{
    NodeId id = graph_.add_given(object);
    Node& node = graph_[id];
    if (node.flags & Node::ROOT) {
        return;
    }
    if (level == 0) {
        after_modules_.push_back(id);
        return;
    }
    node.flags |= Node::ROOT;
    node.barrier = level;
    if (level != NEVER) {
        waiting_[level].push_back({id, 0});
    }
}

void Search::add_frame(PyObject* frame, Level level)
{
    if (PyObject* generator = frame_generator(frame)) {
        graph_[graph_.add(generator)].flags |= Node::RUNNING;
    }
    add_root(frame, level);
    graph_[graph_.add(frame)].flags |= Node::RUNNING | Node::ROOT;
}

void Search::add_cut(PyObject* from, PyObject* to, Level level)
{
    NodeId source = graph_.add_given(from);
    NodeId destination = graph_.add_given(to);
    graph_[source].flags |= Node::HAS_CUTS;
    Level& known = cuts_[{source, destination}];
    known = std::max(known, level);
}

// Edges are noted first and followed a batch later, by when the prefetch has brought their objects in.
// An exception must not unwind through tp_traverse, which is C: it becomes a return code and is thrown again.
int Search::note(PyObject* to, bool counts)
{
    prefetch(to);
    noted_[noted_count_++] = {to, expanding_, counts};
    if (noted_count_ == BATCH) {
        try {
            follow_noted();
        } catch (const std::bad_alloc&) {
            return -1;
        }
    }
    return 0;
}

int Search::visit_owned(PyObject* to, void* search)
{
    auto* self = static_cast<Search*>(search);
    return to ? self->note(to, self->counting_) : 0;
}

int Search::visit_borrowed(PyObject* to, void* search) { return static_cast<Search*>(search)->note(to, false); }

void Search::expand(NodeId id)
{
    counting_ = !(graph_[id].flags & Node::COUNTED);
    graph_[id].flags |= Node::COUNTED;
    expanding_ = id;
    if (graph_.traverse(id, visit_owned, visit_borrowed, this) != 0) {
        throw std::bad_alloc();
    }
}

void Search::follow_noted()
{
    size_t count = noted_count_;
    noted_count_ = 0;
    // Each pass starts the memory fetches that the next one needs.
    NodeId* slots[BATCH];
    size_t kept = 0;
    bool sees_all = scope_ != Scope::LOCAL && scope_ != Scope::NEAR;
    for (size_t i = 0; i < count; i++) {
        if (graph_.matters(noted_[i].to) && (sees_all || admits_locally(noted_[i]))) {
            prefetch(slots[kept] = graph_.slot_of(noted_[i].to));
            noted_[kept++] = noted_[i];
        }
    }
    for (size_t i = 0; i < kept; i++) {
        prefetch(&graph_[graph_.add(noted_[i].to, *slots[i])]);
    }
    for (size_t i = 0; i < kept; i++) {
        Node& node = graph_[*slots[i]];
        node.found += noted_[i].counts;
        if (level_ != NEVER && !node.reached()) {
            follow(noted_[i].from, *slots[i]);
        }
    }
}

// An old object with one reference belongs to whoever was seen to hold it, so it may join without a look at the heap.
bool Search::admits_locally(const Edge& edge)
{
    if (NodeId id = graph_.find(edge.to)) {
        if (scope_ == Scope::NEAR && !is_explored_) {
            pass_range_on(edge.from, id);
        }
        return true;
    }
    if (is_explored_) {
        return false;
    }
    if (scope_ == Scope::NEAR && admits_nearby(edge)) {
        return true;
    }
    uint8_t depth = graph_[edge.from].depth;
    if (!edge.counts || Py_REFCNT(edge.to) != 1 || depth >= LOCAL_DEPTH) {
        return false;
    }
    graph_[graph_.add(edge.to)].depth = depth + 1;
    return true;
}

void Search::follow(NodeId from, NodeId to)
{
    if (graph_[to].flags & Node::ROOT) {
        return;
    }
    Level level = graph_[to].barrier;
    if (graph_[from].flags & Node::HAS_CUTS) {
        auto cut = cuts_.find({from, to});
        level = cut == cuts_.end() ? level : std::max(level, cut->second);
    }
    if (level <= level_) {
        reach(to, from);
    } else if (level != NEVER) {
        waiting_[level].push_back({to, from});
    }
}

void Search::reach(NodeId id, NodeId parent)
{
    Node& node = graph_[id];
    if (!node.reached()) {
        node.level = level_;
        node.parent = parent;
        targets_left_ -= node.flags & Node::TARGET;
        queue_.push(id);
        if (reaches_everything_) {
            order_.push(id);
        }
    }
}

void Search::spread()
{
    for (size_t head = 0; head < queue_.size() || noted_count_ > 0;) {
        if (scope_ == Scope::REACHABLE && targets_left_ == 0 && !reaches_everything_) {
            noted_count_ = 0;
            break;
        }
        if (head == queue_.size()) {
            follow_noted();
            continue;
        }
        if (head + 16 < queue_.size()) {
            prefetch_object(graph_[queue_[head + 16]].object);
            prefetch_contents(graph_[queue_[head + 8]].object);
        }
        expand(queue_[head++]);
    }
    queue_.clear();
}

void Search::spread_levels_up_to(Level last)
{
    for (level_ = 0; level_ <= last; level_++) {
        for (Entry entry : std::exchange(waiting_[level_], {})) {
            reach(entry.node, entry.parent);
        }
        spread();
    }
}

void Search::count_the_rest(const Watermark* mark, PyObject* tracked)
{
    auto add = [this](PyObject* object) {
        if (Py_REFCNT(object) > 0) {
            graph_.add(object);
        }
    };
    if (scope_ == Scope::WHOLE && tracked) {
        graph_[graph_.add(tracked)].barrier = NEVER;  // expanding it adds them all, and accounts for its references
    } else if (scope_ == Scope::WHOLE) {
        for_each_tracked(*collector(), add);
    }
    if (mark) {
        mark->for_each_new([this](PyObject* object) {
            if (Py_REFCNT(object) > 0) {
                graph_[graph_.add(object)].flags |= Node::NEW;
            }
        });
    }
    level_ = NEVER;
    for (NodeId id = 1; id < graph_.end() || noted_count_ > 0;) {
        if (id == graph_.end()) {
            follow_noted();
        } else if (!(graph_[id++].flags & Node::COUNTED)) {
            expand(id - 1);
        }
    }
}

template <class Test>
void Search::spread_from_unreached(Test&& is_root)
{
    for (NodeId id = 1; id < graph_.end(); id++) {
        const Node& node = graph_[id];
        if (!node.reached() && !(node.flags & Node::ROOT) && node.barrier != NEVER && is_root(node)) {
            waiting_[node.barrier].push_back({id, 0});
        }
    }
    spread_levels_up_to(NEVER - 1);
}

void Search::run(const Watermark* mark, PyObject* tracked)
{
    if (scope_ == Scope::LOCAL) {
        count_the_rest(mark, nullptr);
        return spread_from_unreached([](const Node& node) { return node.excess() > 0; });
    }
    if (scope_ == Scope::NEAR) {
        explore(mark);
    }
    // Modules first: a global is a better name than a local or a fixture that refers to the same object.
    spread_levels_up_to(0);
    for (NodeId root : after_modules_) {
        if (graph_[root].barrier == 0) {
            waiting_[0].push_back({root, 0});
        }
        if (frames_in_order_) {
            spread_levels_up_to(0);
        }
    }
    spread_levels_up_to(0);
    if (scope_ == Scope::REACHABLE) {
        return;
    }
    if (scope_ == Scope::NEAR) {
        count_the_rest(nullptr, nullptr);
        spread_from_unreached([](const Node& node) { return node.barrier && node.excess() > 0; });
        count_passing_references();
        return find_doubts();
    }
    count_the_rest(mark, tracked);
    if (mark) {
        count_passing_references();
    }

    // More references than were found means that native code holds the rest. But the interpreter's own stacks hold
    // old containers that way, such as the arguments of every call in flight, and a thread's state holds the dicts
    // of thread-local objects. So only a target, or a new object that nothing visible refers to, goes before the
    // excused paths. The others come after them.
    spread_from_unreached([](const Node& node) {
        return ((node.flags & Node::TARGET) || ((node.flags & Node::NEW) && node.found == 0)) && node.excess() > 0;
    });
    spread_from_unreached([](const Node& node) { return node.excess() > 0; });

    garbage_.resize(graph_.end());
    for (NodeId id = 1; id < graph_.end(); id++) {
        garbage_[id] = !graph_[id].reached();
    }
    // What the checker alone refers to is not garbage either, but cannot be told from it without passing the targets.
    for (NodeId id = 1; id < graph_.end() && !garbage_acts_; id++) {
        const Node& node = graph_[id];
        garbage_acts_ = garbage_[id] && !(node.flags & (Node::RUNNING | Node::ROOT)) && node.barrier != NEVER
                        && Graph::is_container(node.object) && acts_when_collected(node.object);
    }
    // A cycle through an array is garbage that no collection frees. Its paths start at the array.
    for (NodeId array : arrays_never_freed(graph_)) {
        waiting_[graph_[array].barrier].push_back({array, 0});
    }
    spread_levels_up_to(NEVER - 1);
}

std::vector<PathNode> Search::paths()
{
    std::vector<PathNode> result;
    ObjectMap placed;  // index in the result, plus one
    std::vector<NodeId> climb;
    for (NodeId target = 1; target < graph_.end(); target++) {
        if (!(graph_[target].flags & Node::TARGET)) {
            continue;
        }
        for (NodeId id = target; id && !placed.get(graph_[id].object); id = graph_[id].parent) {
            climb.push_back(id);
        }
        for (; !climb.empty(); climb.pop_back()) {
            const Node& node = graph_[climb.back()];
            bool is_garbage = climb.back() < garbage_.size() && garbage_[climb.back()];
            int64_t parent = node.parent ? int64_t{placed.get(graph_[node.parent].object)} - 1 : -1;
            result.push_back({node.object, parent, is_garbage ? NEVER : node.level, (node.flags & Node::TARGET) != 0,
                              (node.flags & Node::NEW) != 0, static_cast<Py_ssize_t>(node.found), node.excess(),
                              lasting_references(climb.back()), climb.back() < doubts_.size() && doubts_[climb.back()]});
            placed.at(node.object) = static_cast<uint32_t>(result.size());
        }
    }
    return result;
}

}  // namespace leakcheck
