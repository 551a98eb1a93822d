// The places where the loader has written the address of a function that has a replacement.
#pragma once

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

std::vector<Slot> find_slots(const LoadedLibrary& library);

// Points the slots at their hooks, or back. Returns false if the library has its malloc from somewhere else.
bool set_slots(const LoadedLibrary& library, const std::vector<Slot>& slots, bool hooked);

}  // namespace leakcheck
