#include "platform.h"
#if LEAKCHECK_HOOKS

#include <cxxabi.h>

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "elf_file.h"
#include "frame_names.h"
#include "loaded_library.h"

namespace leakcheck {
namespace {

struct Library {
  std::string path, name, headers;
  std::uintptr_t base;
};

struct Found {
  std::shared_ptr<const Library> library;
  std::uint32_t name = 0;
};

std::unordered_map<std::uintptr_t, Found>& found() {
  static auto* const instance = new std::unordered_map<std::uintptr_t, Found>;
  return *instance;
}

Library describe(const LoadedLibrary& library) {
  const std::string path = library.info.dlpi_name;
  return {path.empty() ? "/proc/self/exe" : path, path.empty() ? "python" : path.substr(path.rfind('/') + 1),
          std::string(library.headers()), library.info.dlpi_addr};
}

std::string demangle(const std::string& name) {
  if (name.compare(0, 2, "_Z")) return name;  // it would read a C function named `f` as the type float
  std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), free);
  return plain ? plain.get() : name;
}

}  // namespace

bool is_looked_up(std::uintptr_t address) { return found().count(address); }

void look_up(std::vector<std::uintptr_t> addresses) {
  std::sort(addresses.begin(), addresses.end());
  addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());

  // A return address is past its call, which can be the last instruction of a function.
  std::vector<std::pair<std::shared_ptr<const Library>, std::vector<std::uintptr_t>>> calls;
  each_library([&](const LoadedLibrary& library) {
    std::vector<std::uintptr_t> inside;
    for (const auto& segment : library) {
      if (segment.p_type != PT_LOAD) continue;
      const std::uintptr_t start = library.start_of(segment);
      auto address = std::upper_bound(addresses.begin(), addresses.end(), start);
      for (; address != addresses.end() && *address - start <= segment.p_memsz; ++address) {
        inside.push_back(*address - 1 - library.info.dlpi_addr);
      }
    }
    if (!inside.empty()) calls.emplace_back(std::make_shared<Library>(describe(library)), std::move(inside));
    return true;
  });
  for (std::uintptr_t address : addresses) found().try_emplace(address);
  for (const auto& [library, inside] : calls) {
    const auto names = ElfFile(library->path, library->headers).find_names(inside);
    for (std::size_t index = 0; index < inside.size(); ++index) {
      found()[inside[index] + 1 + library->base] = {library, names[index]};
    }
  }
}

std::pair<std::string, std::string> name_of(std::uintptr_t address) {
  const auto entry = found().find(address);
  if (entry == found().end() || !entry->second.library) return {};
  const Library& library = *entry->second.library;
  return {library.name, demangle(ElfFile(library.path, library.headers).name_at(entry->second.name))};
}

std::uint64_t drop_stale_names() {
  static unsigned long long unloads = 0;
  const unsigned long long now = loader_counts().unloads;
  if (std::exchange(unloads, now) != now) found().clear();
  return now;
}

}  // namespace leakcheck

#endif
