#include "weighing.h"

namespace leakcheck {

namespace {

constexpr uint64_t GRAIN = ObjectSizes::GRAIN;
constexpr uint64_t OWN_NODE = 1024;   // a string or array this large gets a node; smaller ones count with their holder
constexpr uint64_t REMEMBERED = 256;  // an image has the branches from this size up, about one in four
constexpr uint64_t SHARE = 500;       // a branch with less than this part of all gains is not worth naming
constexpr uint8_t MAX_DEPTH = 64;     // a linked list would otherwise be kept link by link
constexpr int EXAMPLE_DEPTH = 6;
constexpr size_t BATCH = 128;
enum Choice : uint8_t { DROPPED, KEPT, EXAMPLE };

void add_grains(uint32_t& grains, uint64_t more)
{
    grains = static_cast<uint32_t>(std::min<uint64_t>(grains + more, UINT32_MAX));
}

}  // namespace

const HeapImage::Branch* HeapImage::branch_at(const void* address) const
{
    auto* found = std::lower_bound(branches.begin(), branches.end(), address, [](auto& b, auto a) { return b.address < a; });
    return found != branches.end() && found->address == address ? found : nullptr;
}

// Whether the earlier image has the object. A large string or array is not the small one that had its address.
bool Weighing::is_old(PyObject* object, size_t nbytes) const
{
    return earlier_->objects.has(object)
           && (nbytes < OWN_NODE || Graph::is_container(object) || earlier_->branch_at(object));
}

void Weighing::set_blocks(const Block* blocks, size_t count)
{
    blocks_ = blocks;
    owners_.assign(count, 0);
    for (size_t i = 0; i < count; i++) {
        block_starts_.add(reinterpret_cast<void*>(blocks[i].address));
    }
}

// Returns the block that starts at `address`, if there is one and it has no owner yet.
const Block* Weighing::claim(uintptr_t address, NodeId owner)
{
    if (!block_starts_.has(reinterpret_cast<void*>(address))) {
        return nullptr;
    }
    const Block* end = blocks_ + owners_.size();
    const Block* block = std::lower_bound(blocks_, end, address, [](auto& b, uintptr_t a) { return b.address < a; });
    if (block == end || block->address != address || owners_[static_cast<size_t>(block - blocks_)]) {
        return nullptr;
    }
    owners_[static_cast<size_t>(block - blocks_)] = static_cast<int32_t>(owner);
    return block;
}

// An object has the block that it lies in, and those that its own fields point to. Returns their weight.
// If its type does not tell its size, as io.StringIO's does not, the large ones are added to `nbytes`.
uint64_t Weighing::claim_blocks(PyObject* object, NodeId owner, size_t& nbytes)
{
    PyTypeObject* type = Py_TYPE(object);
    const Block* own = claim(reinterpret_cast<uintptr_t>(object) - ObjectSizes::header_of(type), owner);
    uint64_t weight = (own ? own->weight : 0) + (own || sizes_.natives_are_new() ? sizes_.in_native_code(object) : 0);
    if (sizes_.has_buffers(object)) {
        const auto* words = reinterpret_cast<const uintptr_t*>(object);
        size_t count = static_cast<size_t>(type->tp_basicsize) / sizeof(uintptr_t);
        for (size_t i = sizeof(PyObject) / sizeof(uintptr_t); i < count; i++) {
            if (const Block* block = claim(words[i], owner)) {
                weight += block->weight;
                nbytes += block->size >= OWN_NODE && sizes_.hides_its_buffers(object) ? block->size : 0;
            }
        }
    }
    return weight;
}

void Weighing::add_object(PyObject* object, size_t nbytes, NodeId owner)
{
    uint64_t recorded = blocks_ ? claim_blocks(object, owner, nbytes) : nbytes;
    uint64_t fresh = !earlier_ ? recorded : is_old(object, nbytes) ? 0 : nbytes;
    total_ += nbytes;
    add_grains(weights_[owner].total, nbytes / GRAIN);
    add_grains(weights_[owner].fresh, (fresh + GRAIN - 1) / GRAIN);
}

// The node that a branch counts towards. An excused branch does not count towards its unexcused parent.
NodeId Weighing::above(NodeId id)
{
    NodeId parent = graph_[id].parent;
    return parent && graph_[parent].level == graph_[id].level ? parent : 0;
}

// Calls `visit` on the first `count` nodes of the search's order, each once its memory has been fetched.
template <class Visit>
void Weighing::for_each_fetched(size_t count, Visit&& visit)
{
    const Buffer<NodeId>& order = search_.order();
    for (size_t i = 0; i < count; i++) {
        if (i + 24 < count) {
            prefetch(&graph_[order[i + 24]]);
            prefetch_object(graph_[order[i + 16]].object);
            prefetch_contents(graph_[order[i + 8]].object);
        }
        visit(order[i]);
    }
}

// Strings, numbers and arrays have no node in the search. Like its edges, they are noted first and read a batch later.
void Weighing::weigh_leaves(size_t count)
{
    std::vector<std::pair<PyObject*, NodeId>> noted;
    auto weigh_noted = [&] {
        for (auto [leaf, holder] : noted) {
            if (graph_.matters(leaf) || !image_.objects.add(leaf)) {
                continue;
            }
            NodeId owner = holder;
            size_t nbytes = sizes_.of(leaf);
            if (nbytes >= OWN_NODE) {
                owner = graph_.add(leaf);
                graph_[owner].parent = holder;
                graph_[owner].level = graph_[holder].level;
                weights_.resize(graph_.end());
                search_.order().push(owner);
            }
            add_object(leaf, nbytes, owner);
        }
        noted.clear();
    };
    for_each_fetched(count, [&](NodeId id) {
        graph_.for_each_referent(id, [&](PyObject* referent) {
            prefetch(referent);
            noted.emplace_back(referent, id);
            if (noted.size() == BATCH) {
                weigh_noted();
            }
        });
    });
    weigh_noted();
}

void Weighing::weigh_all()
{
    Buffer<NodeId>& order = search_.order();
    weights_.reserve(graph_.end() + graph_.end() / 16);
    weights_.resize(graph_.end());
    size_t count = order.size();
    weigh_leaves(count);  // first, or an object would take them for buffers of its own
    for_each_fetched(count, [&](NodeId id) {
        PyObject* object = graph_[id].object;
        image_.objects.add(object);
        add_object(object, sizes_.of(object) + sizes_.in_native_code(object), id);
    });
    for (size_t i = order.size(); i-- > 0;) {
        const Weight& weight = weights_[order[i]];
        if (NodeId parent = above(order[i])) {
            add_grains(weights_[parent].total, weight.total);
            add_grains(weights_[parent].fresh, weight.fresh);
        }
        if (weight.total * GRAIN >= REMEMBERED) {
            image_.branches.push({graph_[order[i]].object, weight.total * GRAIN});
        }
    }
    std::sort(image_.branches.begin(), image_.branches.end(), [](auto& a, auto& b) { return a.address < b.address; });
}

uint64_t Weighing::earlier_bytes(NodeId id)
{
    PyObject* object = graph_[id].object;
    if (!earlier_ || !earlier_->objects.has(object)) {
        return 0;
    }
    if (const HeapImage::Branch* found = earlier_->branch_at(object)) {
        return found->nbytes;
    }
    return std::min((weights_[id].total - weights_[id].fresh) * GRAIN, REMEMBERED);
}

int64_t Weighing::gain(NodeId id)
{
    const Weight& weight = weights_[id];
    if (!earlier_ || weight.total * GRAIN < REMEMBERED) {
        return static_cast<int64_t>(weight.fresh * GRAIN);
    }
    return static_cast<int64_t>(weight.total * GRAIN) - static_cast<int64_t>(earlier_bytes(id));
}

pages::Vector<uint8_t> Weighing::choose(uint64_t least)
{
    const Buffer<NodeId>& order = search_.order();
    uint64_t all_gains = 0;
    for (NodeId id : order) {
        NodeId parent = graph_[id].parent;
        graph_[id].depth = parent ? std::min<uint8_t>(graph_[parent].depth + 1, MAX_DEPTH) : 0;
        all_gains += above(id) ? 0 : static_cast<uint64_t>(std::max<int64_t>(gain(id), 0));
    }
    least = std::max({least, all_gains / SHARE, uint64_t{1}});

    pages::Vector<uint8_t> choices(graph_.end(), DROPPED);
    pages::Vector<NodeId> best(graph_.end(), 0);  // the child with the most new bytes, and of equals the last
    for (size_t i = order.size(); i-- > 0;) {
        NodeId id = order[i];
        bool has_gained = weights_[id].total * GRAIN >= least || !earlier_ ? gain(id) >= int64_t(least) : false;
        bool is_watched = !watched_.empty() && watched_.count(reinterpret_cast<uintptr_t>(graph_[id].object));
        if (choices[id] || ((has_gained || is_watched) && graph_[id].depth < MAX_DEPTH)) {
            choices[id] = choices[graph_[id].parent] = KEPT;
        }
        if (NodeId parent = above(id); parent && weights_[id].fresh > weights_[best[parent]].fresh) {
            best[parent] = id;
        }
    }
    for (NodeId id : order) {
        NodeId child = choices[id] == KEPT ? best[id] : 0;
        for (int step = 0; child && !choices[child] && step < EXAMPLE_DEPTH; step++, child = best[child]) {
            choices[child] = EXAMPLE;
        }
    }
    return choices;
}

std::vector<Branch> Weighing::run(uint64_t least)
{
    weigh_all();
    pages::Vector<uint8_t> choices = choose(least);
    std::vector<Branch> branches;
    pages::Vector<int32_t> nearest(graph_.end(), MINOR);
    for (NodeId id : search_.order()) {
        const Node& node = graph_[id];
        if (!choices[id]) {
            nearest[id] = nearest[above(id)];
            continue;
        }
        nearest[id] = static_cast<int32_t>(branches.size());
        bool is_new = earlier_ && !is_old(node.object, sizes_.of(node.object));
        PathNode path{node.object, node.parent ? nearest[node.parent] : -1, node.level, false, is_new, node.found,
                      node.excess()};
        branches.push_back(
            {path, weights_[id].total * GRAIN, earlier_bytes(id), weights_[id].fresh * GRAIN, choices[id] == EXAMPLE});
    }
    for (int32_t& owner : owners_) {
        owner = owner ? nearest[static_cast<size_t>(owner)] : UNCLAIMED;
    }
    return branches;
}

}  // namespace leakcheck
