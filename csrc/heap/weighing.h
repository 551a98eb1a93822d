// Weighs the tree of a finished search, and keeps the branches that have gained bytes.
//
// Each object hangs on the node that reached it first. A gain is measured against an earlier image of the heap, or
// else by the blocks that the allocator hooks have recorded. With neither, every byte is a gain.
#pragma once

#include <unordered_set>

#include "object_size.h"
#include "search.h"

namespace leakcheck {

// Where the objects were, and how heavy the larger branches. It refers to no object.
struct HeapImage {
    struct Branch {
        const void* address;
        uint64_t nbytes;
    };

    const Branch* branch_at(const void* address) const;

    ObjectSet objects;
    Buffer<Branch> branches;  // by address
};

// One row of meters.hooks.Blocks.
struct Block {
    uint64_t address, size, weight;
    uint32_t label, site;
};

struct Branch {
    PathNode node;
    uint64_t nbytes;   // with all that hangs on it at the same level
    uint64_t earlier;  // the same in the earlier image
    uint64_t fresh;    // the part of `nbytes` that is in new objects, or in recorded blocks
    bool is_example;   // kept only to show what its parent holds
};

class Weighing {
public:
    static constexpr int32_t UNCLAIMED = -1, MINOR = -2;

    Weighing(Search& search, const SizeRules& rules, const HeapImage* earlier, HeapImage& image)
        : search_(search), graph_(search.graph()), sizes_(rules), earlier_(earlier), image_(image)
    {
    }

    void set_blocks(const Block* blocks, size_t count);
    void watch(uintptr_t address) { watched_.insert(address); }

    // Returns the branches that gained at least `least` bytes or are watched, with their paths. Parents come first.
    std::vector<Branch> run(uint64_t least);

    // For each block, the index of the nearest branch above its object, or MINOR, or UNCLAIMED.
    const std::vector<int32_t>& owners() const { return owners_; }
    uint64_t total() const { return total_; }

private:
    // In grains, which keeps the table small. A branch of more than 64 GiB reads as that much.
    struct Weight {
        uint32_t total, fresh;
    };

    bool is_old(PyObject* object, size_t nbytes) const;
    template <class Visit>
    void for_each_fetched(size_t count, Visit&& visit);
    void weigh_leaves(size_t count);
    void weigh_all();
    void add_object(PyObject* object, size_t nbytes, NodeId owner);
    uint64_t claim_blocks(PyObject* object, NodeId owner, size_t& nbytes);
    const Block* claim(uintptr_t address, NodeId owner);
    NodeId above(NodeId id);
    uint64_t earlier_bytes(NodeId id);
    int64_t gain(NodeId id);
    pages::Vector<uint8_t> choose(uint64_t least);

    Search& search_;
    Graph& graph_;
    ObjectSizes sizes_;
    const HeapImage* earlier_;
    HeapImage& image_;
    pages::Vector<Weight> weights_;
    std::unordered_set<uintptr_t> watched_;
    const Block* blocks_ = nullptr;
    AddressSet block_starts_;
    std::vector<int32_t> owners_;
    uint64_t total_ = 0;
};

}  // namespace leakcheck
