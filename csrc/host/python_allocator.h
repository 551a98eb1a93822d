// The hooks around CPython's object and memory allocators. All of these need the GIL.
#pragma once

namespace leakcheck {

// Puts the hooks in the chain of allocators unless they are there. Returns whether it had to.
bool wrap_python_allocators();

// Hooks that another tool has wrapped in turn stay where they are, and pass every call on.
void unwrap_python_allocators();

}  // namespace leakcheck
