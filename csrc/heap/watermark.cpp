#include "watermark.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "address_map.h"
#include "census.h"

namespace leakcheck {

namespace {
Collector gc;
bool attached = false;
PyObject* callback = nullptr;
}  // namespace

// The watermarks that still hold, oldest first, and what shows whether the lists were moved under them.
class OpenMarks {
public:
    std::vector<Watermark*> marks;

    // Sentinels and the guard are lists, since a collection untracks a tuple. The reference held here pins them:
    // an object that is referred to from outside keeps its place in a collection.
    PyObject* guard = nullptr;

    bool start_watching()
    {
        if (PyList_Append(gc.callbacks, callback) < 0) {
            return false;
        }
        GcLink* link = link_of(guard);
        if (next(gc.generation[2]) != link) {
            move_before(next(gc.generation[2]), link, link);
        }
        had_frozen_ = !is_empty(gc.frozen);
        full_collections_ = *gc.full_collections;
        return true;
    }

    void stop_watching()
    {
        ages_.reset();
        for (Py_ssize_t i = PyList_GET_SIZE(gc.callbacks); i-- > 0;) {
            if (PyList_GET_ITEM(gc.callbacks, i) == callback && PySequence_DelItem(gc.callbacks, i) < 0) {
                PyErr_Clear();
            }
        }
    }

    void verify()
    {
        if (marks.empty()) {
            return;
        }
        // gc.freeze() takes the guard away, and gc.unfreeze() appends old objects behind the sentinels.
        if (next(gc.generation[2]) != link_of(guard) || (had_frozen_ && is_empty(gc.frozen))) {
            lose(Loss::FROZEN);
        } else if (*gc.full_collections != full_collections_) {
            lose(Loss::MISSED_COLLECTION);
        }
    }

    void before_full_collection()
    {
        verify();
        if (marks.empty()) {
            return;
        }
        // What a later callback allocates would be mixed with the old objects unnoted. So come last: the collector
        // calls what is appended to the list while it goes through it.
        Py_ssize_t count = PyList_GET_SIZE(gc.callbacks);
        if (count > 0 && PyList_GET_ITEM(gc.callbacks, count - 1) != callback) {
            if (PyList_Append(gc.callbacks, callback) < 0) {
                PyErr_Clear();
            }
            return;
        }
        ages_ = std::make_unique<ContainerMap>();
        for (uint32_t age = 1; age <= marks.size(); age++) {
            GcLink* end = age < marks.size() ? link_of(marks[age]->sentinel_) : gc.generation[2];
            GcLink* sentinel = link_of(marks[age - 1]->sentinel_);
            for_each_between(sentinel, end, [&](PyObject* object) { ages_->at(object) = age; });
        }
        uint32_t youngest = static_cast<uint32_t>(marks.size());
        for (GcLink* head : {gc.generation[0], gc.generation[1]}) {
            for_each_in(head, [&](PyObject* object) { ages_->at(object) = youngest; });
        }
        noted_ = marks;
    }

    // Addresses are enough here. Whatever reuses one during the collection is new as well, and is still young.
    void after_full_collection()
    {
        if (!ages_) {
            return;
        }
        std::vector<std::vector<GcLink*>> by_age(noted_.size());
        for_each_in(gc.generation[2], [&](PyObject* object) {
            if (uint32_t age = ages_->get(object)) {
                by_age[age - 1].push_back(link_of(object));
            }
        });
        ages_.reset();
        if (next(gc.generation[2]) != link_of(guard)) {
            return lose(Loss::FROZEN);
        }
        for (size_t age = 0; age < noted_.size(); age++) {
            if (std::find(marks.begin(), marks.end(), noted_[age]) != marks.end()) {
                GcLink* sentinel = link_of(noted_[age]->sentinel_);
                move_before(gc.generation[2], sentinel, sentinel);
            }
            for (GcLink* link : by_age[age]) {
                move_before(gc.generation[2], link, link);
            }
        }
        full_collections_++;
    }

    void lose(Loss loss)
    {
        for (Watermark* mark : marks) {
            mark->loss_ = loss;
        }
        marks.clear();
        ages_.reset();
    }

private:
    std::unique_ptr<ContainerMap> ages_;  // during a full collection: which of `noted_` an object lay behind
    std::vector<Watermark*> noted_;
    Py_ssize_t full_collections_ = 0;
    bool had_frozen_ = false;
};

namespace {

// Never destroyed: a watermark can be removed while the process exits.
OpenMarks& open_marks = *new OpenMarks;

// It is native so that it never lets another thread run between its notes and the collection.
PyObject* on_collection(PyObject*, PyObject* const* arguments, Py_ssize_t count)
{
    if (count != 2 || !*gc.collecting || !PyUnicode_Check(arguments[0]) || !PyDict_Check(arguments[1])) {
        Py_RETURN_NONE;
    }
    PyObject* generation = PyDict_GetItemString(arguments[1], "generation");
    if (generation && PyLong_Check(generation) && PyLong_AsLong(generation) == 2) {
        try {
            if (PyUnicode_CompareWithASCIIString(arguments[0], "start") == 0) {
                open_marks.before_full_collection();
            } else {
                open_marks.after_full_collection();
            }
        } catch (const std::bad_alloc&) {
            open_marks.lose(Loss::NO_MEMORY);
        }
    }
    Py_RETURN_NONE;
}

PyMethodDef callback_definition = {
    "leakcheck_watermark", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(on_collection)), METH_FASTCALL,
    nullptr};

}  // namespace

bool attach(PyObject* callbacks)
{
    if (!attached && find_collector(callbacks, &gc)) {
        callback = PyCFunction_New(&callback_definition, nullptr);
        open_marks.guard = PyList_New(0);
        attached = callback && open_marks.guard;
        PyErr_Clear();
    }
    return attached;
}

const Collector* collector() { return attached ? &gc : nullptr; }

int Watermark::plant()
{
    // Allocating can run a collection and, through it, other threads. So allocate first and look afterwards.
    PyObject* sentinel = PyList_New(0);
    if (!sentinel) {
        return -1;
    }
    if (*gc.collecting) {
        Py_DECREF(sentinel);
        return 0;
    }
    open_marks.verify();
    try {
        open_marks.marks.reserve(open_marks.marks.size() + 1);
    } catch (const std::bad_alloc&) {
        Py_DECREF(sentinel);
        PyErr_NoMemory();
        return -1;
    }
    if (open_marks.marks.empty() && !open_marks.start_watching()) {
        Py_DECREF(sentinel);
        return -1;
    }
    move_all(gc.generation[1], gc.generation[2]);
    move_all(gc.generation[0], gc.generation[2]);
    move_before(gc.generation[2], link_of(sentinel), link_of(sentinel));
    sentinel_ = sentinel;
    open_marks.marks.push_back(this);
    return 1;
}

void Watermark::remove()
{
    if (!sentinel_) {
        return;
    }
    auto& marks = open_marks.marks;
    marks.erase(std::remove(marks.begin(), marks.end(), this), marks.end());
    if (marks.empty()) {
        open_marks.stop_watching();
    }
    Py_CLEAR(sentinel_);
}

Loss Watermark::loss()
{
    open_marks.verify();
    return loss_;
}

bool Watermark::rejuvenate()
{
    if (*gc.collecting || loss() != Loss::NONE || open_marks.marks.back() != this) {
        return false;
    }
    GcLink* sentinel = link_of(sentinel_);
    GcLink* oldest = gc.generation[2];
    if (next(sentinel) != oldest) {
        // They are about to be promoted again. Counted twice, they would bring on needless full collections.
        Py_ssize_t count = 0;
        for_each_between(sentinel, oldest, [&](PyObject*) { count++; });
        *gc.promoted -= std::min(count, *gc.promoted);
        move_before(next(gc.generation[1]), next(sentinel), previous(oldest));
    }
    return true;
}

// Python 3.12 keeps its immortal objects among the frozen ones.
bool Watermark::can_adopt()
{
    constexpr Py_ssize_t IMMORTAL = 1 << 29;
    GcLink* link = next(gc.frozen);
    while (link != gc.frozen && Py_REFCNT(object_of(link)) >= IMMORTAL) {
        link = next(link);
    }
    return link == gc.frozen && !*gc.collecting;
}

bool Watermark::adopt(PyObject* object)
{
    if (!PyObject_GC_IsTracked(object)) {
        return false;
    }
    move_before(gc.generation[0], link_of(object), link_of(object));
    return true;
}

int Watermark::pick_new(PyObject* types, PyObject* found) const
{
    return pick_instances(types, found, [&](auto&& visit) { for_each_new(visit); });
}

}  // namespace leakcheck
