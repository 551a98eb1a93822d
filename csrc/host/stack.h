// The native stack of the calling thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace leakcheck {

// The executable part of a loaded library.
struct CodeRange {
  std::uintptr_t begin, end;
  bool is_interpreter;
};
using CodeMap = std::vector<CodeRange>;  // sorted

// The registers of the function that called a hook.
struct Caller {
  std::uintptr_t pc, frame_pointer, stack_pointer;
};

// A macro, since it has to be evaluated in the hook's own frame.
#define LEAKCHECK_CALLER()                                                   \
  (::leakcheck::Caller{reinterpret_cast<std::uintptr_t>(__builtin_return_address(0)), \
                       *static_cast<std::uintptr_t*>(__builtin_frame_address(0)),     \
                       reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) + 2 * sizeof(void*)})

// Deep enough to get from the inside of a graph optimizer to the cache that it works for.
constexpr std::size_t kMostFrames = 64;

// Writes return addresses, innermost first, up to the first one in the interpreter, and returns how many.
std::size_t walk_stack(Caller caller, const CodeMap& code, std::uintptr_t (&frames)[kMostFrames]);

}  // namespace leakcheck
