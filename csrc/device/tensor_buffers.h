// The allocations behind an eager tensor: its own, and the copies that it keeps on other devices.
//
// TensorFlow describes them as it does for its own step statistics, on the host. No device is touched.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace leakcheck {

// The allocator's name, the address, the bytes asked for, the bytes of the chunk, the allocator's serial number for
// it, and its count of references. A slice gives the whole allocation that it keeps.
using TensorBuffer = std::tuple<std::string, std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t, std::int64_t>;

class TensorBuffers {
 public:
  // `extension` is the path of a loaded library that leads to EagerTensor_Handle. Throws Doubt.
  TensorBuffers(void* eager_context, const std::string& extension);

  // `eager_tensor` must be an EagerTensor. One that is remote, packed or still being computed has none.
  std::vector<TensorBuffer> of(const void* eager_tensor);

 private:
  struct Status;
  void add(const void* tensor, std::vector<TensorBuffer>& buffers) const;

  std::vector<void*> devices_;
  const void* handle_vtable_ = nullptr;
  void* (*handle_of_)(const void*);
  int (*handle_type_)(const void*);
  bool (*is_ready_)(const void*);
  bool (*has_mirror_)(const void*, const void*);
  Status (*own_tensor_)(const void*, const void**);
  Status (*mirror_tensor_)(const void*, const void*, const void**);
  void (*new_description_)(void*, void*, bool);
  void (*destroy_description_)(void*);
  void (*describe_)(const void*, void*);
  std::size_t (*byte_size_)(const void*);
  bool (*serialize_)(const void*, void*, int);
};

}  // namespace leakcheck
