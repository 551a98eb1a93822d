// The library and function of a return address. All of this needs the GIL.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace leakcheck {

bool is_looked_up(std::uintptr_t address);

// One pass over a library's symbols serves any number of addresses, so give all that may be asked for.
void look_up(std::vector<std::uintptr_t> addresses);

// The library's file name and the demangled function. Each is empty if it is unknown.
std::pair<std::string, std::string> name_of(std::uintptr_t address);

// Forgets all if a library has been unloaded, since its addresses can then be another's. Returns how often it has.
std::uint64_t drop_stale_names();

}  // namespace leakcheck
