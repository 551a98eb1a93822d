// The way from a device to its tsl::Allocator. These functions throw Doubt.
#pragma once

#include <string>
#include <vector>

namespace leakcheck {

// The local devices of a running tensorflow::EagerContext.
std::vector<void*> devices_of(void* eager_context);

// The allocator of a local device such as "GPU:0", given a TFE_Context.
void* allocator_of(void* eager_context, const std::string& device);

// The allocator that CPU devices share. It is made if need be, which fixes its settings for good.
void* cpu_allocator();

}  // namespace leakcheck
