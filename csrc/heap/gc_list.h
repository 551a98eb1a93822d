// The collector's doubly linked lists. Nothing here allocates or runs Python code.
#pragma once

#include "interpreter.h"

namespace leakcheck {

constexpr uintptr_t LINK_FLAGS = 3;

inline void prefetch(const void* address)
{
#if defined(__GNUC__)
    __builtin_prefetch(address);
#else
    (void)address;
#endif
}

inline GcLink* link_of(PyObject* object) { return reinterpret_cast<GcLink*>(object) - 1; }
inline PyObject* object_of(GcLink* link) { return reinterpret_cast<PyObject*>(link + 1); }
inline GcLink* next(const GcLink* link) { return reinterpret_cast<GcLink*>(link->next); }
inline GcLink* previous(const GcLink* link) { return reinterpret_cast<GcLink*>(link->prev & ~LINK_FLAGS); }
inline bool is_empty(const GcLink* head) { return next(head) == head; }

inline void join(GcLink* left, GcLink* right)
{
    left->next = reinterpret_cast<uintptr_t>(right);
    right->prev = (right->prev & LINK_FLAGS) | reinterpret_cast<uintptr_t>(left);
}

// Takes the run from `first` to `last` out of its list and puts it in front of `place`.
inline void move_before(GcLink* place, GcLink* first, GcLink* last)
{
    join(previous(first), next(last));
    join(previous(place), first);
    join(last, place);
}

inline void move_all(GcLink* from, GcLink* to)
{
    if (!is_empty(from)) {
        move_before(to, next(from), previous(from));
    }
}

// Calls `visit(object)` for all that lies strictly between two links, in no set order. Each step is a cache miss
// that the next one depends on, so the walk comes from both ends and guesses that neighbours lie close in memory.
template <class Visit>
void for_each_between(GcLink* after, GcLink* before, Visit&& visit)
{
    GcLink* left = next(after);
    GcLink* right = previous(before);
    if (left == before) {
        return;
    }
    while (left != right) {
        GcLink* following = next(left);
        GcLink* preceding = previous(right);
        prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(following) + 512));
        prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(preceding) - 512));
        visit(object_of(left));
        visit(object_of(right));
        if (following == right) {
            return;
        }
        left = following;
        right = preceding;
    }
    visit(object_of(left));
}

template <class Visit>
void for_each_in(GcLink* head, Visit&& visit)
{
    for_each_between(head, head, visit);
}

}  // namespace leakcheck
