// Memory for the large tables of a search. It goes back to the system when it is freed.
//
// malloc would keep it, and the checked process would seem to have grown by tens of megabytes.
#pragma once

#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace leakcheck::pages {

constexpr size_t LARGE = size_t{1} << 18;  // below this, fresh pages cost more time than they save memory

inline void release(void* block, [[maybe_unused]] size_t size)
{
#ifdef __linux__
    if (size >= LARGE) {
        munmap(block, size);
        return;
    }
#endif
    std::free(block);
}

// Returns a larger block that begins with the same bytes. `block` may be null, with a size of 0.
inline void* grow(void* block, [[maybe_unused]] size_t size, size_t new_size)
{
#ifdef __linux__
    if (new_size >= LARGE) {
        void* mapped = size >= LARGE ? mremap(block, size, new_size, MREMAP_MAYMOVE)
                                     : mmap(nullptr, new_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapped == MAP_FAILED) {
            throw std::bad_alloc();
        }
        if (block && size < LARGE) {
            std::memcpy(mapped, block, size);
            std::free(block);
        }
        return mapped;
    }
#endif
    void* moved = std::realloc(block, new_size);
    if (!moved) {
        throw std::bad_alloc();
    }
    return moved;
}

template <class T>
struct Allocator {
    using value_type = T;

    Allocator() = default;
    template <class U>
    Allocator(const Allocator<U>&)
    {
    }

    T* allocate(size_t count) { return static_cast<T*>(grow(nullptr, 0, count * sizeof(T))); }
    void deallocate(T* block, size_t count) { release(block, count * sizeof(T)); }
    bool operator==(const Allocator&) const { return true; }
    bool operator!=(const Allocator&) const { return false; }
};

template <class T>
using Vector = std::vector<T, Allocator<T>>;

}  // namespace leakcheck::pages
