// The allocators' own counts of the heap. They need the GIL, and no hooks.
#pragma once

#include <cstdint>
#include <optional>

namespace leakcheck {

struct HeapTotals {
  std::uint64_t in_use = 0, free = 0;
};

// Of whichever allocator serves malloc, if it is one that we know.
std::optional<HeapTotals> malloc_totals();

// Of CPython's arenas for small objects, which malloc does not see. Zeros if they cannot be read.
HeapTotals small_object_totals();

}  // namespace leakcheck
