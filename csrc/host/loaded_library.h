// A library, or the executable, as the loader has mapped it.
#pragma once

#include <link.h>

#include <cstdint>
#include <string_view>

#include "hashing.h"

namespace leakcheck {

// Valid during a callback of dl_iterate_phdr, which keeps the library from being unloaded.
struct LoadedLibrary {
  const dl_phdr_info& info;

  const ElfW(Phdr)* begin() const { return info.dlpi_phdr; }
  const ElfW(Phdr)* end() const { return info.dlpi_phdr + info.dlpi_phnum; }
  std::string_view headers() const { return {reinterpret_cast<const char*>(begin()), info.dlpi_phnum * sizeof *begin()}; }
  std::uintptr_t start_of(const ElfW(Phdr)& segment) const { return info.dlpi_addr + segment.p_vaddr; }

  bool contains(std::uintptr_t address, ElfW(Word) flags = 0) const {
    for (const auto& segment : *this) {
      if (segment.p_type == PT_LOAD && (segment.p_flags & flags) == flags &&
          address - start_of(segment) < segment.p_memsz) {
        return true;
      }
    }
    return false;
  }
  bool contains(const void* address) const { return contains(reinterpret_cast<std::uintptr_t>(address)); }

  // Tells it from another that is later loaded at the same address.
  std::uint64_t identity() const { return mix(mix(info.dlpi_addr, std::string_view(info.dlpi_name)), headers()); }
};

// Stops when `visit` returns false.
template <typename Visit>
void each_library(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* data) { return (*static_cast<Visit*>(data))(LoadedLibrary{*info}) ? 0 : 1; },
      &visit);
}

struct LoaderCounts {
  unsigned long long loads = 0, unloads = 0;
  bool operator==(const LoaderCounts& other) const { return loads == other.loads && unloads == other.unloads; }
};

inline LoaderCounts loader_counts() {
  LoaderCounts counts;
  each_library([&](const LoadedLibrary& library) {
    counts = {library.info.dlpi_adds, library.info.dlpi_subs};
    return false;
  });
  return counts;
}

}  // namespace leakcheck
