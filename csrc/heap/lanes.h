// Walks all of the collector's lists several times faster than following them from their heads.
//
// Each step along a list is a cache miss that the next step depends on. But every tracked object is a way into some
// list, and modules lie all over them. So the lists are cut at modules, and many stretches are walked side by side.
// Nothing here allocates, writes to an object or runs Python code. No collection may be under way.
#pragma once

#include "gc_list.h"

namespace leakcheck {

// The links at which the lists are cut: their heads, and some modules. Each starts one stretch and ends one.
class Cuts {
public:
    explicit Cuts(const Collector& collector)
    {
        add(collector.frozen);
        for (GcLink* head : collector.generation) {
            add(head);
        }
        // A module of another interpreter would lead to the head of a list that is not known here.
        PyObject* modules = PyImport_GetModuleDict();
        if (!PyDict_CheckExact(modules) || PyInterpreterState_Next(PyInterpreterState_Head())) {
            return;
        }
        Py_ssize_t stride = PyDict_GET_SIZE(modules) / static_cast<Py_ssize_t>(MOST - HEADS) + 1, position = 0;
        PyObject* module;
        for (Py_ssize_t n = 0; count_ < MOST && PyDict_Next(modules, &position, nullptr, &module); n++) {
            if (n % stride == 0 && PyModule_CheckExact(module) && PyObject_GC_IsTracked(module)) {
                add(link_of(module));
            }
        }
    }

    size_t size() const { return count_; }
    GcLink* operator[](size_t index) const { return links_[index]; }
    static bool is_head(size_t index) { return index < HEADS; }

    // Returns whether a stretch ends at `link`, and notes that it did.
    bool arrive(const GcLink* link)
    {
        size_t slot = slot_of(link);
        if (table_[slot]) {
            arrived_[slot] = true;
        }
        return table_[slot];
    }

    // The end of the only stretch that is still being walked.
    GcLink* last_end() const
    {
        size_t index = 0;
        while (arrived_[slot_of(links_[index])]) {
            index++;
        }
        return links_[index];
    }

private:
    static constexpr size_t HEADS = 4, MOST = 256;
    static constexpr int SLOT_BITS = 12;  // so sparse that a probe for an ordinary link mostly ends at once
    static constexpr size_t SLOTS = size_t{1} << SLOT_BITS;

    size_t slot_of(const GcLink* link) const
    {
        auto slot = static_cast<size_t>((uint64_t{reinterpret_cast<uintptr_t>(link)} * 0x9E3779B97F4A7C15u) >> (64 - SLOT_BITS));
        while (table_[slot] && links_[table_[slot] - 1] != link) {
            slot = (slot + 1) % SLOTS;
        }
        return slot;
    }

    void add(GcLink* link)
    {
        if (uint16_t& entry = table_[slot_of(link)]; !entry) {  // a module can have two names
            links_[count_++] = link;
            entry = static_cast<uint16_t>(count_);
        }
    }

    GcLink* links_[MOST];
    size_t count_ = 0;
    uint16_t table_[SLOTS] = {};  // an index into `links_`, plus one
    bool arrived_[SLOTS] = {};
};

// Calls `visit(object)` once for every tracked object, frozen ones included, in no set order.
template <class Visit>
void for_each_tracked(const Collector& collector, Visit&& visit)
{
    constexpr size_t LANES = 16;
    Cuts cuts(collector);
    GcLink* lanes[LANES];  // the link that each comes to next
    size_t busy = 0, started = 0;
    while (started < cuts.size() || busy > 1) {
        for (; busy < LANES && started < cuts.size(); started++) {
            if (!Cuts::is_head(started)) {
                visit(object_of(cuts[started]));
            }
            prefetch(lanes[busy++] = next(cuts[started]));
        }
        for (size_t lane = 0; lane < busy;) {
            GcLink* link = lanes[lane];
            if (cuts.arrive(link)) {
                lanes[lane] = lanes[--busy];
                continue;
            }
            GcLink* following = lanes[lane++] = next(link);
            prefetch(following);
            prefetch(reinterpret_cast<char*>(following) + sizeof(GcLink) + sizeof(PyObject) - 1);
            visit(object_of(link));
        }
    }
    // What a program makes after its imports is one long stretch. Once its end is known, it can be walked from both.
    if (busy == 1) {
        for_each_between(previous(lanes[0]), cuts.last_end(), visit);
    }
}

}  // namespace leakcheck
