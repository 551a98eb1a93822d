// The live allocations of one allocator at one moment.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace leakcheck {

// An address, and the bytes that were asked for there.
using Allocation = std::pair<std::uint64_t, std::uint64_t>;

class MemoryMap {
 public:
  MemoryMap() = default;

  // Reads a serialised tensorflow.MemoryDump. Throws Doubt unless its chunks add up to its own total.
  explicit MemoryMap(std::string_view dump);

  std::uint64_t requested() const { return requested_; }
  std::uint64_t in_chunks() const { return in_chunks_; }
  std::size_t count() const { return allocations_.size(); }

  // The allocations that `other` lacks, by address.
  std::vector<Allocation> minus(const MemoryMap& other) const;

 private:
  void add_chunk(std::string_view chunk);

  std::vector<Allocation> allocations_;
  std::uint64_t requested_ = 0;
  std::uint64_t in_chunks_ = 0;
};

}  // namespace leakcheck
