// The functions that stand in for malloc, operator new and their families.
#pragma once

#include <vector>

namespace leakcheck {

struct Replacement {
  const char* name;
  void* hook;
  void** real;  // what the hook calls; null until `replacements` has found it, or if the process has none
  void* stub = nullptr;    // the PLT entry that is the function's address in an executable of fixed position
  bool is_global = false;  // every library that binds the name lazily will get `real`
};

// The first is malloc. A library may keep a hook's address, so each works for good, recording or not.
const std::vector<Replacement>& replacements();

}  // namespace leakcheck
