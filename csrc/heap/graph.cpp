#include "graph.h"

#include <frameobject.h>

namespace leakcheck {

namespace {

// tp_traverse shows a running frame's locals on some versions and in some states only. Reading the slots, and
// leaving the frame's generator closed, counts each local once on all of them.
int traverse_running(PyObject* frame, bool is_our_caller, visitproc visit, visitproc visit_borrowed, void* arg)
{
    for (Py_ssize_t i = 0, count = frame_slot_count(frame, is_our_caller); i < count; i++) {
        int owned;
        PyObject* value = frame_slot(frame, i, &owned);
        if (value && (owned ? visit : visit_borrowed)(value, arg) != 0) {
            return -1;
        }
    }
    PyObject* globals = frame_globals(frame);
    return globals ? visit_borrowed(globals, arg) : 0;
}

// Since 3.14 a frame's stack borrows from its locals. The tp_traverse of a suspended generator visits such a value
// like any other, so one visit for each is passed on as borrowed.
int traverse_tracked(PyObject* object, visitproc visit, visitproc visit_borrowed, void* arg)
{
    struct Sorter {
        PyObject* generator;
        visitproc owned, borrowed;
        void* arg;
        Py_ssize_t cursor;
        PyObject* awaited;
    } sorter{object, visit, visit_borrowed, arg, 0, nullptr};
    sorter.awaited = next_borrowed(object, &sorter.cursor);
    if (!sorter.awaited) {
        return Py_TYPE(object)->tp_traverse(object, visit, arg);
    }
    auto sort = [](PyObject* value, void* state) -> int {
        auto& self = *static_cast<Sorter*>(state);
        if (value != self.awaited) {
            return self.owned(value, self.arg);
        }
        self.awaited = next_borrowed(self.generator, &self.cursor);
        return self.borrowed(value, self.arg);
    };
    return Py_TYPE(object)->tp_traverse(object, sort, &sorter);
}

// An untracked object may be half built or half freed. Tuples and dicts are the exception: CPython untracks them
// when they hold nothing that it can traverse, and that includes NumPy object arrays.
bool can_traverse(PyObject* object)
{
    if (PyTuple_CheckExact(object) || PyDict_CheckExact(object)) {
        return true;
    }
    return Graph::is_container(object) && Py_TYPE(object)->tp_traverse && PyObject_GC_IsTracked(object);
}

bool shows(PyObject* object, PyObject* referent)
{
    auto is_it = [](PyObject* visited, void* wanted) -> int { return visited == wanted; };
    return can_traverse(object) && Py_TYPE(object)->tp_traverse(object, is_it, referent) != 0;
}

}  // namespace

uint8_t Graph::classify(PyTypeObject* type) const
{
    uint8_t traits = 0;
    for (const TypeRules::Barrier& barrier : rules_.barriers) {
        if (derives_from_any(type, barrier.types)) {
            traits = static_cast<uint8_t>(barrier.level << 1);
        }
    }
    if (rules_.wanted && derives_from_any(type, rules_.wanted)) {
        traits |= Node::TARGET;
    }
    if (rules_.array && PyType_IsSubtype(type, rules_.array)) {
        traits |= Node::ARRAY;
    }
    for (const TypeRules::Hidden& hidden : rules_.hidden) {
        if (type == hidden.type) {
            traits |= Node::HIDES;
        }
    }
    return traits;
}

int Graph::traverse(NodeId id, visitproc visit, visitproc visit_borrowed, void* arg)
{
    // Visiting adds nodes and so moves them: take copies.
    PyObject* object = nodes_[id].object;
    uint8_t flags = nodes_[id].flags;
    if (flags & Node::RUNNING) {
        // Only frames of this thread are exempt, and they all wait for us.
        bool is_our_caller = nodes_[id].barrier != 0 && nodes_[id].barrier != NEVER;
        return PyFrame_Check(object) ? traverse_running(object, is_our_caller, visit, visit_borrowed, arg) : 0;
    }
    if ((flags & Node::ARRAY) && as_array(object).traverse(visit, arg) != 0) {
        return -1;
    }
    if (flags & Node::HIDES) {
        for (const TypeRules::Hidden& hidden : rules_.hidden) {
            if (Py_TYPE(object) == hidden.type) {
                PyObject* value = hidden.member->get(object, hidden.member->closure);
                if (!value) {
                    PyErr_Clear();
                    continue;
                }
                bool held = Py_REFCNT(value) > 1;
                Py_DECREF(value);
                if (held && !shows(object, value) && visit(value, arg) != 0) {
                    return -1;
                }
            }
        }
    }
    return can_traverse(object) ? traverse_tracked(object, visit, visit_borrowed, arg) : 0;
}

bool acts_when_collected(PyObject* object)
{
    PyTypeObject* type = Py_TYPE(object);
    if (type->tp_del || (type->tp_finalize && !PyObject_GC_IsFinalized(object))) {
        return true;
    }
    if (type->tp_weaklistoffset == 0) {
        return false;
    }
    auto* reference = *reinterpret_cast<PyWeakReference**>(reinterpret_cast<char*>(object) + type->tp_weaklistoffset);
    for (; reference; reference = reference->wr_next) {
        if (reference->wr_callback) {
            return true;
        }
    }
    return false;
}

}  // namespace leakcheck
