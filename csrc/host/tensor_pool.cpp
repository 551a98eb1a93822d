#include "platform.h"
#if LEAKCHECK_HOOKS

#include <algorithm>
#include <cstring>

#include "recorder.h"
#include "tensor_pool.h"

namespace leakcheck {
namespace {

// A GPU's allocator is a subclass with a table of its own, which is left alone.
constexpr const char* kTable = "_ZTVN3tsl12BFCAllocatorE";
constexpr const char* kMemoryType = "_ZNK3tsl12BFCAllocator13GetMemoryTypeEv";
constexpr int kPageableHostMemory = 2;  // XLA can use the same class for a device

void *real_allocate, *real_deallocate, *memory_type;

// It does not pause, so a region that the pool takes meanwhile is recorded too.
void* allocate(void* pool, std::size_t alignment, std::size_t size, const void* attributes) {
  using Allocate = void*(void*, std::size_t, std::size_t, const void*);
  void* chunk = reinterpret_cast<Allocate*>(real_allocate)(pool, alignment, size, attributes);
  if (reinterpret_cast<int (*)(const void*)>(memory_type)(pool) == kPageableHostMemory) {
    make_way_for_chunk(chunk);
    LEAKCHECK_ALLOCATED(chunk, size, false);
  }
  return chunk;
}

void deallocate(void* pool, void* chunk) {
  freeing(chunk);
  reinterpret_cast<void (*)(void*, void*)>(real_deallocate)(pool, chunk);
}

const Replacement kMethods[] = {
    {"_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE", reinterpret_cast<void*>(&allocate),
     &real_allocate},
    {"_ZN3tsl12BFCAllocator13DeallocateRawEPv", reinterpret_cast<void*>(&deallocate), &real_deallocate},
};

}  // namespace

std::vector<Slot> find_pool_slots(const LoadedLibrary& library) {
  if (!std::strstr(library.info.dlpi_name, "libtensorflow_framework")) return {};
  std::vector<Reference> references;
  each_reference(library, [&](const Reference& reference) {
    if (reference.definition && std::strstr(reference.name, "3tsl12BFCAllocator")) references.push_back(reference);
  });
  const auto table = std::find_if(references.begin(), references.end(),
                                  [](const Reference& each) { return std::strcmp(each.name, kTable) == 0; });
  if (table == references.end()) return {};

  const auto start = reinterpret_cast<std::uintptr_t>(table->definition);
  auto entry = [&](const char* name) {
    return std::find_if(references.begin(), references.end(), [&](const Reference& each) {
      return reinterpret_cast<std::uintptr_t>(each.address) - start < table->size && std::strcmp(each.name, name) == 0;
    });
  };
  if (entry(kMemoryType) == references.end()) return {};
  memory_type = entry(kMemoryType)->definition;
  std::vector<Slot> slots;
  for (const Replacement& method : kMethods) {
    const auto found = entry(method.name);
    if (found == references.end()) return {};  // with one of the two alone, chunks would look alive for good
    *method.real = found->definition;
    slots.push_back(slot_at(library, *found, method));
  }
  return slots;
}

}  // namespace leakcheck

#endif
