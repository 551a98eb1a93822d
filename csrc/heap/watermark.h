// Tells new objects from old ones at the cost of the new ones alone.
//
// CPython appends to its generation lists. A watermark is a sentinel at the tail of the oldest: all that lies behind
// it, plus the young generations, is new. Only a full collection reorders the oldest list, so a gc callback notes
// what is new when one starts and puts it back behind the sentinel when it stops.
#pragma once

#include "gc_list.h"

namespace leakcheck {

enum class Loss { NONE, FROZEN, MISSED_COLLECTION, NO_MEMORY };

// Finds the collector and returns whether its lists can be read. `callbacks` is gc.callbacks.
bool attach(PyObject* callbacks);

// The collector, or nullptr if its lists cannot be read.
const Collector* collector();

class Watermark {
public:
    Watermark() = default;
    Watermark(const Watermark&) = delete;
    Watermark& operator=(const Watermark&) = delete;
    ~Watermark() { remove(); }

    // 1 when planted, 0 while a collection is under way, -1 with a Python error set.
    int plant();
    void remove();

    // Why new objects can no longer be told from old ones. Not to be asked while a collection is under way.
    Loss loss();

    // Hands the new objects back to a young generation, so that gc.collect(1) frees their garbage. It declines
    // if a later watermark is open, whose sentinel would go along.
    bool rejuvenate();

    // False if the program has frozen objects, since an old one might be among them.
    static bool can_adopt();
    // Makes an old object young, and returns whether it did.
    static bool adopt(PyObject* object);

    bool is_planted() const { return sentinel_ != nullptr; }
    int pick_new(PyObject* types, PyObject* found) const;

    template <class Visit>
    void for_each_new(Visit&& visit) const
    {
        const Collector& gc = *collector();
        for_each_between(link_of(sentinel_), gc.generation[2], visit);
        for_each_in(gc.generation[1], visit);
        for_each_in(gc.generation[0], visit);
    }

private:
    friend class OpenMarks;
    PyObject* sentinel_ = nullptr;
    Loss loss_ = Loss::NONE;
};

}  // namespace leakcheck
