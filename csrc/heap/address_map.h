// Maps the address of an object to a number, 0 by default.
//
// It is a page table, not a hash table: neighbours in memory stay neighbours here, and nothing is ever rehashed
// but the small directory. One slot covers 2^SLOT_BITS bytes, so no two keys may lie closer than that.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pages.h"

namespace leakcheck {

template <int SLOT_BITS>
class AddressMap {
public:
    uint32_t get(const void* address) const
    {
        const Region& region = directory_[position(region_of(address))];
        const uint32_t* page = region.pages ? region.pages[page_of(address)] : nullptr;
        return page ? page[slot_of(address)] : 0;
    }

    // The slot never moves.
    uint32_t& at(const void* address)
    {
        Region* region = &directory_[position(region_of(address))];
        if (!region->pages) {
            region = add_region(region_of(address));
        }
        uint32_t*& page = region->pages[page_of(address)];
        if (!page) {
            page = add_page();
        }
        return page[slot_of(address)];
    }

private:
    static constexpr int PAGE_BITS = 12;
    static constexpr int REGION_BITS = 20;
    static constexpr size_t SLOTS = size_t{1} << (PAGE_BITS - SLOT_BITS);
    static constexpr size_t PAGES = size_t{1} << (REGION_BITS - PAGE_BITS);
    static constexpr size_t PAGES_PER_BLOCK = 32, SMALL_BLOCKS = 32;

    struct Region {
        uintptr_t number = 0;
        std::unique_ptr<uint32_t*[]> pages;
    };

    static uintptr_t bits(const void* address) { return reinterpret_cast<uintptr_t>(address); }
    static uintptr_t region_of(const void* address) { return bits(address) >> REGION_BITS; }
    static size_t page_of(const void* address) { return (bits(address) >> PAGE_BITS) % PAGES; }
    static size_t slot_of(const void* address) { return (bits(address) >> SLOT_BITS) % SLOTS; }

    size_t position(uintptr_t number) const
    {
        size_t index = static_cast<size_t>((uint64_t{number} * 0x9E3779B97F4A7C15u) >> 32) & mask_;
        while (directory_[index].pages && directory_[index].number != number) {
            index = (index + 1) & mask_;
        }
        return index;
    }

    Region* add_region(uintptr_t number)
    {
        if (4 * regions_ >= mask_) {
            std::vector<Region> old(2 * directory_.size());
            old.swap(directory_);
            mask_ = directory_.size() - 1;
            for (Region& region : old) {
                if (region.pages) {
                    directory_[position(region.number)] = std::move(region);
                }
            }
        }
        Region* region = &directory_[position(number)];
        *region = {number, std::make_unique<uint32_t*[]>(PAGES)};
        regions_++;
        return region;
    }

    uint32_t* add_page()
    {
        if (blocks_.empty() || used_ == blocks_.back().size()) {
            bool is_small = blocks_.size() < SMALL_BLOCKS;
            blocks_.emplace_back(is_small ? SLOTS * PAGES_PER_BLOCK : pages::LARGE / sizeof(uint32_t));
            used_ = 0;
        }
        used_ += SLOTS;
        return blocks_.back().data() + used_ - SLOTS;
    }

    std::vector<Region> directory_ = std::vector<Region>(64);
    std::vector<pages::Vector<uint32_t>> blocks_;
    size_t mask_ = 63;
    size_t regions_ = 0;
    size_t used_ = 0;  // slots of the last block
};

// The collector's header keeps two containers 32 bytes apart. Any other object can start 16 bytes after one: since
// 3.12 a plain instance is a bare head at the end of its block, and the next block may hold a capsule.
using ContainerMap = AddressMap<5>;
using ObjectMap = AddressMap<4>;

}  // namespace leakcheck
