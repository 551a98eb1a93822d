// What a running tensorflow::EagerContext says of its caches. Each gives nothing if this version cannot be read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace leakcheck {

std::optional<std::int64_t> cached_kernels(void* eager_context);

// ResourceMgr::DebugString of every local device: container, type, name and details of each resource.
std::optional<std::string> describe_resources(void* eager_context);

}  // namespace leakcheck
