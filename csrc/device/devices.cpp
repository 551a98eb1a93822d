#include "devices.h"

#include <cstdint>
#include <string_view>
#include <vector>

#include "doubt.h"
#include "symbols.h"

namespace leakcheck {
namespace {

// tsl::AllocatorAttributes. All zeros asks for the device's own memory.
struct Attributes {
  std::uint32_t value = 0;
  std::int32_t scope_id = 0;
};

// How libstdc++'s std::string begins in the ABI that "B5cxx11" in a mangled name stands for.
struct StringHead {
  const char* data;
  std::size_t size;
};

// DeviceBase::GetAllocator is virtual, and its slot moves between versions. Calling a wrong slot would run
// some other method, so find the slot in the one vtable whose entry for it we know by name.
std::size_t get_allocator_slot() {
  constexpr std::size_t kHeader = 2, kSearched = 24;  // a Device has more virtual methods than that
  void* const* slots = static_cast<void* const*>(symbol("_ZTVN10tensorflow16ThreadPoolDeviceE")) + kHeader;
  void* const known = symbol("_ZN10tensorflow16ThreadPoolDevice12GetAllocatorEN3tsl19AllocatorAttributesE");
  std::size_t found = 0, matches = 0;
  for (std::size_t slot = 0; slot < kSearched; ++slot) {
    if (slots[slot] == known) found = slot, ++matches;
  }
  if (matches != 1) throw Doubt("Device::GetAllocator has no slot of its own");
  return found;
}

bool ends_with(std::string_view text, std::string_view end) {
  return text.size() >= end.size() && text.substr(text.size() - end.size()) == end;
}

}  // namespace

std::vector<void*> devices_of(void* eager_context) {
  if (!is_a(eager_context, "_ZTIN10tensorflow12EagerContextE")) throw Doubt("the runtime is not an EagerContext");
  return function<std::vector<void*>(void*)>("_ZN10tensorflow12EagerContext18ListLocalTfDevicesEv")(eager_context);
}

// TensorFlow's ProcessState classes also hand out device allocators, but they make one, or abort, when asked
// for an index or platform that they have not seen. A device that exists can only give the one that it uses.
void* allocator_of(void* eager_context, const std::string& device) {
  auto* name_of = function<const StringHead*(const void*)>("_ZNK10tensorflow6Device4nameB5cxx11Ev");
  for (void* candidate : devices_of(eager_context)) {
    if (!is_a(candidate, "_ZTIN10tensorflow6DeviceE")) throw Doubt("a device is not a tensorflow::Device");
    const StringHead* name = name_of(candidate);
    if (!ends_with({name->data, name->size}, "/device:" + device)) continue;
    if (!is_a(candidate, "_ZTIN10tensorflow11LocalDeviceE")) throw Doubt("the device is a " + class_of(candidate));
    void* method = (*static_cast<void* const* const*>(candidate))[get_allocator_slot()];
    return reinterpret_cast<void* (*)(void*, Attributes)>(method)(candidate, Attributes{});
  }
  throw Doubt("the runtime has no device " + device);
}

void* cpu_allocator() {
  constexpr int kAnyNumaNode = -1;
  void* state = function<void*()>("_ZN10tensorflow12ProcessState9singletonEv")();
  return function<void*(void*, int)>("_ZN10tensorflow12ProcessState15GetCPUAllocatorEi")(state, kAnyNumaNode);
}

}  // namespace leakcheck
