// The way from a device to its tsl::Allocator. Both functions throw Doubt.
#pragma once

#include <string>

namespace leakcheck {

// The allocator of a local device such as "GPU:0", given a TFE_Context.
void* allocator_of(void* eager_context, const std::string& device);

// The allocator that CPU devices share. It is made if need be, which fixes its settings for good.
void* cpu_allocator();

}  // namespace leakcheck
