// The places where the loader has written the address of a function that has a replacement.
#pragma once

#include <functional>
#include <vector>

#include "loaded_library.h"
#include "replacements.h"

namespace leakcheck {

struct Slot {
  void** address;
  const Replacement* replacement;
  bool is_read_only;
  bool may_be_lazy;
};

// A place where the loader writes the address of a symbol.
struct Reference {
  const char* name;
  void** address;
  bool may_be_lazy;
  void* definition;  // null unless the same library defines the symbol
  std::size_t size;  // of that definition
};

void each_reference(const LoadedLibrary& library, const std::function<void(const Reference&)>& visit);
Slot slot_at(const LoadedLibrary& library, const Reference& reference, const Replacement& replacement);

std::vector<Slot> find_slots(const LoadedLibrary& library);

// Points the slots at their hooks, or back. Returns false if the library has its malloc from somewhere else.
// With `may_be_loading`, pages that the loader has yet to protect are left to it.
bool set_slots(const LoadedLibrary& library, const std::vector<Slot>& slots, bool hooked, bool may_be_loading);

}  // namespace leakcheck
