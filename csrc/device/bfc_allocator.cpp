#include "bfc_allocator.h"

#include <climits>
#include <cstring>
#include <memory>

#include "doubt.h"
#include "symbols.h"

namespace leakcheck {

// Room for an object that TensorFlow returns by value, several times the size of either that we ask for.
//
// A protobuf message may point into itself, so a copy of its bytes would be corrupt. The destructor makes
// this type non-trivial: the compiler must then have TensorFlow build the object where it stays.
struct BfcAllocator::Returned {
  ~Returned() {}
  alignas(16) unsigned char bytes[2048];
};

BfcAllocator::BfcAllocator(void* allocator) : allocator_(allocator) {
  if (!allocator) throw Doubt("the device has no allocator");
  if (!is_a(allocator, "_ZTIN3tsl12BFCAllocatorE")) {
    throw Doubt("the allocator is a " + class_of(allocator) + ", which lists no allocations");
  }
  get_stats_ = function<Returned(void*)>("_ZN3tsl12BFCAllocator8GetStatsEv");
  clear_stats_ = function<bool(void*)>("_ZN3tsl12BFCAllocator10ClearStatsEv");
  record_memory_map_ = function<Returned(void*)>("_ZN3tsl12BFCAllocator15RecordMemoryMapEv");
  destroy_dump_ = function<void(void*)>("_ZN10tensorflow10MemoryDumpD1Ev");
  byte_size_ = function<std::size_t(const void*)>("_ZNK10tensorflow10MemoryDump12ByteSizeLongEv");
  serialize_ = function<bool(const void*, void*, int)>("_ZNK6google8protobuf11MessageLite16SerializeToArrayEPvi");

  Returned dump = record_memory_map_(allocator_);
  if (!is_a(&dump, "_ZTIN10tensorflow10MemoryDumpE")) throw Doubt("the memory map is a " + class_of(&dump));
  destroy_dump_(&dump);
}

std::string BfcAllocator::class_name() const { return class_of(allocator_); }

Statistics BfcAllocator::statistics() const {
  const Returned returned = get_stats_(allocator_);
  Statistics statistics;
  std::memcpy(&statistics, returned.bytes, sizeof statistics);
  return statistics;
}

bool BfcAllocator::reset_peak() const { return clear_stats_(allocator_); }

MemoryMap BfcAllocator::memory_map() const {
  Returned dump = record_memory_map_(allocator_);
  const std::unique_ptr<void, void (*)(void*)> destroy(&dump, destroy_dump_);
  const std::size_t size = byte_size_(&dump);
  if (size > INT_MAX) throw Doubt("the memory map is larger than 2 GiB");
  std::string serialised(size, '\0');
  if (!serialize_(&dump, serialised.data(), static_cast<int>(size))) throw Doubt("the memory map did not serialise");
  return MemoryMap(serialised);
}

}  // namespace leakcheck
