// Maps the address of an object to a number, 0 by default.
//
// It is a page table, not a hash table: neighbours in memory stay neighbours here, and nothing is ever rehashed
// but the small directory. One slot covers 32 bytes, which is the least that a tracked object takes.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace leakcheck {

class AddressMap {
public:
    uint32_t get(const void* address) const
    {
        const Entry& entry = directory_[position(page_of(address))];
        return entry.slots ? entry.slots[slot_of(address)] : 0;
    }

    uint32_t& at(const void* address)
    {
        Entry* entry = &directory_[position(page_of(address))];
        if (!entry->slots) {
            entry = add(page_of(address));
        }
        return entry->slots[slot_of(address)];
    }

private:
    static constexpr int SLOT_BITS = 5;
    static constexpr int PAGE_BITS = 12;
    static constexpr size_t SLOTS = size_t{1} << (PAGE_BITS - SLOT_BITS);
    static constexpr size_t PAGES_PER_BLOCK = 32;

    struct Entry {
        uintptr_t page = 0;
        uint32_t* slots = nullptr;
    };

    static uintptr_t page_of(const void* address) { return reinterpret_cast<uintptr_t>(address) >> PAGE_BITS; }
    static size_t slot_of(const void* address) { return (reinterpret_cast<uintptr_t>(address) >> SLOT_BITS) % SLOTS; }

    size_t position(uintptr_t page) const
    {
        size_t index = static_cast<size_t>((uint64_t{page} * 0x9E3779B97F4A7C15u) >> 32) & mask_;
        while (directory_[index].slots && directory_[index].page != page) {
            index = (index + 1) & mask_;
        }
        return index;
    }

    Entry* add(uintptr_t page)
    {
        if (2 * pages_ >= mask_) {
            std::vector<Entry> old(2 * directory_.size());
            old.swap(directory_);
            mask_ = directory_.size() - 1;
            for (const Entry& entry : old) {
                if (entry.slots) {
                    directory_[position(entry.page)] = entry;
                }
            }
        }
        if (pages_ % PAGES_PER_BLOCK == 0) {
            blocks_.push_back(std::make_unique<uint32_t[]>(SLOTS * PAGES_PER_BLOCK));
        }
        Entry* entry = &directory_[position(page)];
        *entry = {page, blocks_.back().get() + SLOTS * (pages_++ % PAGES_PER_BLOCK)};
        return entry;
    }

    std::vector<Entry> directory_ = std::vector<Entry>(64);
    std::vector<std::unique_ptr<uint32_t[]>> blocks_;
    size_t mask_ = 63;
    size_t pages_ = 0;
};

}  // namespace leakcheck
