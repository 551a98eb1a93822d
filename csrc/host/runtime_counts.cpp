#include "runtime_counts.h"

#include <map>

#include "../device/devices.h"
#include "../device/doubt.h"
#include "../device/symbols.h"

namespace leakcheck {
namespace {

// ImmediateExecutionContext::CacheStats, with room for fields that a later version may add at its end.
struct CacheStats {
  std::int64_t kernels, devices;
  std::map<std::string, std::int64_t> kernels_by_function;
  std::int64_t spare[32];
};

// TensorFlow's strings are destroyed here, so they have to be of the same kind as ours.
void require_same_strings() {
#if !defined(_GLIBCXX_USE_CXX11_ABI) || !_GLIBCXX_USE_CXX11_ABI
  throw Doubt("this build has another std::string than TensorFlow");
#endif
  symbol("_ZNK10tensorflow11ResourceMgr11DebugStringB5cxx11Ev");
}

}  // namespace

std::optional<std::int64_t> cached_kernels(void* eager_context) try {
  require_same_strings();
  if (!is_a(eager_context, "_ZTIN10tensorflow12EagerContextE")) return std::nullopt;
  return function<CacheStats(void*)>("_ZN10tensorflow12EagerContext13GetCacheStatsEv")(eager_context).kernels;
} catch (const Doubt&) {
  return std::nullopt;
}

std::optional<std::string> describe_resources(void* eager_context) try {
  require_same_strings();
  auto* manager_of = function<void*(void*)>("_ZN10tensorflow6Device16resource_managerEv");
  auto* describe = function<std::string(const void*)>("_ZNK10tensorflow11ResourceMgr11DebugStringB5cxx11Ev");
  std::string text;
  for (void* device : devices_of(eager_context)) {
    if (!is_a(device, "_ZTIN10tensorflow6DeviceE")) return std::nullopt;
    if (void* manager = manager_of(device)) text += describe(manager) + "\n";
  }
  return text;
} catch (const Doubt&) {
  return std::nullopt;
}

}  // namespace leakcheck
