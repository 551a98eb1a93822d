// One of TensorFlow's best-fit allocators. They live as long as the process, so this owns nothing.
#pragma once

#include <cstdint>
#include <string>

#include "memory_map.h"

namespace leakcheck {

// The leading fields of tsl::AllocatorStats. Those after them differ between versions.
struct Statistics {
  std::int64_t allocations;
  std::int64_t in_use;
  std::int64_t peak;
  std::int64_t largest;
  std::int64_t limit;  // with the next field, a std::optional
  unsigned char has_limit;
};

class BfcAllocator {
 public:
  // Takes a tsl::Allocator. Throws Doubt if it is of another class, or if a function is missing.
  explicit BfcAllocator(void* allocator);

  std::string class_name() const;
  std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(allocator_); }
  Statistics statistics() const;
  bool reset_peak() const;
  MemoryMap memory_map() const;

 private:
  struct Returned;

  void* allocator_;
  Returned (*get_stats_)(void*);
  bool (*clear_stats_)(void*);
  Returned (*record_memory_map_)(void*);
  void (*destroy_dump_)(void*);
  std::size_t (*byte_size_)(const void*);
  bool (*serialize_)(const void*, void*, int);
};

}  // namespace leakcheck
