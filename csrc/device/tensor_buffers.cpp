#include "tensor_buffers.h"

#include <memory>

#include "devices.h"
#include "doubt.h"
#include "symbols.h"
#include "wire.h"

namespace leakcheck {
namespace {

// Field numbers in TensorFlow's tensor_description.proto and allocation_description.proto.
enum DescriptionField { kAllocation = 4 };
enum AllocationField { kRequested = 1, kAllocated = 2, kAllocator = 3, kSerial = 4, kAddress = 6 };

constexpr int kLocalHandle = 0;

// How a tensorflow::Tensor and its buffer begin. No exported function gives the count of references, so the caller
// checks it on a probe tensor before it believes any.
struct BufferHead {
  const void* vtable;
  std::int64_t references;
};
struct TensorHead {
  unsigned char shape[24];
  const BufferHead* buffer;
};

}  // namespace

// absl::Status. The destructor makes the compiler return it through memory, as TensorFlow does.
struct TensorBuffers::Status {
  ~Status() {}
  std::uintptr_t code;
};

TensorBuffers::TensorBuffers(void* eager_context, const std::string& extension) : devices_(devices_of(eager_context)) {
  devices_.push_back(nullptr);  // a mirror on the host has no device
  handle_of_ = reinterpret_cast<void* (*)(const void*)>(symbol_in(extension, "_Z18EagerTensor_HandlePK7_object"));
  handle_type_ = function<int(const void*)>("_ZNK10tensorflow12TensorHandle4TypeEv");
  is_ready_ = function<bool(const void*)>("_ZNK10tensorflow12TensorHandle7IsReadyEv");
  has_mirror_ = function<bool(const void*, const void*)>("_ZNK10tensorflow12TensorHandle14HasLocalMirrorEPKNS_6DeviceE");
  own_tensor_ = function<Status(const void*, const void**)>("_ZNK10tensorflow12TensorHandle6TensorEPPKNS_6TensorE");
  mirror_tensor_ = function<Status(const void*, const void*, const void**)>(
      "_ZNK10tensorflow12TensorHandle16TensorFromDeviceEPKNS_6DeviceEPPKNS_6TensorE");
  using Constructor = void(void*, void*, bool);
  try {
    new_description_ = function<Constructor>("_ZN10tensorflow17TensorDescriptionC1EPN6google8protobuf5ArenaE");
  } catch (const Doubt&) {  // with an older protobuf it takes a flag too
    new_description_ = function<Constructor>("_ZN10tensorflow17TensorDescriptionC1EPN6google8protobuf5ArenaEb");
  }
  destroy_description_ = function<void(void*)>("_ZN10tensorflow17TensorDescriptionD1Ev");
  describe_ = function<void(const void*, void*)>("_ZNK10tensorflow6Tensor15FillDescriptionEPNS_17TensorDescriptionE");
  byte_size_ = function<std::size_t(const void*)>("_ZNK10tensorflow17TensorDescription12ByteSizeLongEv");
  serialize_ = function<bool(const void*, void*, int)>("_ZNK6google8protobuf11MessageLite16SerializeToArrayEPvi");
}

std::vector<TensorBuffer> TensorBuffers::of(const void* eager_tensor) {
  std::vector<TensorBuffer> buffers;
  const void* handle = handle_of_(eager_tensor);
  if (!handle) return buffers;
  if (const void* vtable = *static_cast<const void* const*>(handle); vtable != handle_vtable_) {
    if (!is_a(handle, "_ZTIN10tensorflow12TensorHandleE")) return buffers;  // it is a custom device's
    handle_vtable_ = vtable;
  }
  if (handle_type_(handle) != kLocalHandle || !is_ready_(handle)) return buffers;
  const void* tensor = nullptr;
  own_tensor_(handle, &tensor);
  add(tensor, buffers);
  for (const void* device : devices_) {
    if (!has_mirror_(handle, device)) continue;
    tensor = nullptr;
    mirror_tensor_(handle, device, &tensor);
    add(tensor, buffers);
  }
  return buffers;
}

void TensorBuffers::add(const void* tensor, std::vector<TensorBuffer>& buffers) const {
  if (!tensor) return;  // the op that was to make it failed
  alignas(16) unsigned char description[512];  // several times its size
  new_description_(description, nullptr, false);
  const std::unique_ptr<void, void (*)(void*)> destroy(description, destroy_description_);
  describe_(tensor, description);
  std::string serialised(byte_size_(description), '\0');
  if (!serialize_(description, serialised.data(), static_cast<int>(serialised.size()))) return;

  for (Fields field(serialised); field.next();) {
    if (field.number != kAllocation) continue;
    TensorBuffer buffer;
    auto& [allocator, address, requested, allocated, serial, references] = buffer;
    for (Fields part(field.bytes); part.next();) {
      switch (part.number) {
        case kRequested: requested = part.integer; break;
        case kAllocated: allocated = part.integer; break;
        case kAllocator: allocator = part.bytes; break;
        case kSerial: serial = part.integer; break;
        case kAddress: address = part.integer; break;
      }
    }
    references = static_cast<const TensorHead*>(tensor)->buffer->references;
    if (address) buffers.push_back(buffer);
  }
}

}  // namespace leakcheck
