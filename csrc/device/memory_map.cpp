#include "memory_map.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "doubt.h"
#include "wire.h"

namespace leakcheck {
namespace {

// Field numbers in TensorFlow's bfc_memory_map.proto.
enum DumpField { kChunk = 3, kStats = 5 };
enum StatsField { kBytesInUse = 2 };
enum ChunkField { kAddress = 1, kSize = 2, kRequestedSize = 3, kInUse = 8 };

}  // namespace

MemoryMap::MemoryMap(std::string_view dump) {
  std::uint64_t total = 0;
  for (Fields field(dump); field.next();) {
    if (field.number == kChunk) {
      add_chunk(field.bytes);
    } else if (field.number == kStats) {
      for (Fields statistic(field.bytes); statistic.next();) {
        if (statistic.number == kBytesInUse) total = statistic.integer;
      }
    }
  }
  if (total != in_chunks_) {
    throw Doubt("the live chunks hold " + std::to_string(in_chunks_) + " bytes, but the allocator counts " +
                std::to_string(total));
  }
  if (!std::is_sorted(allocations_.begin(), allocations_.end())) {
    std::sort(allocations_.begin(), allocations_.end());
  }
}

void MemoryMap::add_chunk(std::string_view chunk) {
  std::uint64_t address = 0, size = 0, requested = 0;
  bool in_use = false;
  for (Fields field(chunk); field.next();) {
    switch (field.number) {
      case kAddress: address = field.integer; break;
      case kSize: size = field.integer; break;
      case kRequestedSize: requested = field.integer; break;
      case kInUse: in_use = field.integer != 0; break;
    }
  }
  if (!in_use) return;
  if (requested == 0 || requested > size) throw Doubt("a live chunk does not fit the request that it serves");
  allocations_.emplace_back(address, requested);
  requested_ += requested;
  in_chunks_ += size;
}

std::vector<Allocation> MemoryMap::minus(const MemoryMap& other) const {
  std::vector<Allocation> difference;
  std::set_difference(allocations_.begin(), allocations_.end(), other.allocations_.begin(),
                      other.allocations_.end(), std::back_inserter(difference));
  return difference;
}

}  // namespace leakcheck
