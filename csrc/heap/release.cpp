#include "release.h"

namespace leakcheck {

template <class Visit>
void Release::referents(NodeId id, Visit&& visit)
{
    if (graph_[id].barrier != NEVER) {
        graph_.for_each_referent(id, visit);
    }
}

void Release::let_go(PyObject* object, size_t group)
{
    NodeId id = graph_.add(object);
    if (!(graph_[id].flags & Node::ROOT)) {
        graph_[id].flags |= Node::ROOT;
        groups_[group].push_back(id);
    }
}

void Release::count_references(bool explores)
{
    for (NodeId id = 1; id < graph_.end(); id++) {
        graph_[id].level = DOOMED;
        if (is_globals(graph_[id].object)) {
            graph_[id].barrier = NEVER;
        }
        referents(id, [&](PyObject* referent) {
            if (NodeId to = explores ? graph_.add(referent) : graph_.find(referent)) {
                graph_[to].found++;
            }
        });
    }
    for (PyObject* object : discounted_) {
        if (NodeId id = graph_.find(object)) {
            graph_[id].found++;
        }
    }
}

void Release::revive()
{
    std::vector<NodeId> waiting;
    auto keep = [&](NodeId id) {
        if (id && graph_[id].level == DOOMED && !(graph_[id].flags & Node::ROOT)) {
            graph_[id].level = ALIVE;
            waiting.push_back(id);
        }
    };
    for (NodeId id = 1; id < graph_.end(); id++) {
        if (graph_[id].excess() > 0 || graph_[id].barrier == NEVER) {
            keep(id);
        }
    }
    while (!waiting.empty()) {
        NodeId id = waiting.back();
        waiting.pop_back();
        referents(id, [&](PyObject* referent) { keep(graph_.find(referent)); });
    }
}

std::vector<Release::Freed> Release::freed(const SizeRules& rules)
{
    count_references(true);
    revive();
    ObjectSizes sizes(rules);
    std::vector<Freed> result(groups_.size());
    for (size_t group = 0; group < groups_.size(); group++) {
        NodeId heaviest = 0;
        for (std::vector<NodeId>& waiting = groups_[group]; !waiting.empty();) {
            NodeId id = waiting.back();
            waiting.pop_back();
            PyObject* object = graph_[id].object;
            size_t nbytes = sizes.of(object);
            result[group].nbytes += nbytes;
            if (nbytes > result[group].heaviest_bytes) {
                result[group].heaviest_bytes = nbytes;
                heaviest = id;
            }
            if (sizes.is_native_type(Py_TYPE(object))) {
                result[group].natives.push_back(object);
            }
            referents(id, [&](PyObject* referent) {
                NodeId to = graph_.find(referent);
                if (to && graph_[to].level == DOOMED && !(graph_[to].flags & Node::ROOT)) {
                    graph_[to].level = TAKEN;
                    graph_[to].parent = id;
                    waiting.push_back(to);
                }
            });
        }
        for (; heaviest; heaviest = graph_[heaviest].parent) {
            result[group].heaviest.push_back(graph_[heaviest].object);
        }
    }
    return result;
}

std::vector<PyObject*> Release::old_garbage_behind(const Watermark& mark)
{
    mark.for_each_new([this](PyObject* object) {
        if (Py_REFCNT(object) > 0) {
            graph_.add(object);
        }
    });
    NodeId first_old = graph_.end();
    count_references(true);
    revive();
    std::vector<PyObject*> garbage;
    for (NodeId id = first_old; id < graph_.end(); id++) {
        if (graph_[id].level == DOOMED && !(graph_[id].flags & Node::TARGET)) {
            garbage.push_back(graph_[id].object);
        }
    }
    return garbage;
}

std::vector<PyObject*> Release::garbage_among(PyObject* objects)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(objects); i++) {
        graph_[graph_.add(PyList_GET_ITEM(objects, i))].found++;
    }
    count_references(false);
    revive();
    std::vector<PyObject*> garbage;
    for (NodeId id = 1; id < graph_.end(); id++) {
        if (graph_[id].level == DOOMED) {
            garbage.push_back(graph_[id].object);
        }
    }
    return garbage;
}

}  // namespace leakcheck
