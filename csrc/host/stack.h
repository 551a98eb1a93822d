// The native stack of the calling thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "frame_layout.h"

namespace leakcheck {

// The executable part of a loaded library.
struct CodeRange {
  std::uintptr_t begin, end;
  bool is_interpreter;
  // Of the places in it that have been looked up: how many keep a frame pointer, and whether any does not.
  int with_frame_pointer = 0;
  bool without = false;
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

// Needs the ledger's lock.
class StackWalker {
 public:
  // Writes return addresses, innermost first, and returns how many. It ends where the interpreter called native code.
  std::size_t walk(Caller caller, std::uintptr_t (&frames)[kMostFrames]);

  void set_code(const CodeMap& code, std::uint64_t version);

 private:
  static constexpr int kCacheBits = 11;  // a Keras model is built from about 1,000 places without frame pointers

  CodeRange* range_of(std::uintptr_t pc, CodeRange* likely);
  FrameLayout layout_of(std::uintptr_t pc, CodeRange* range);

  CodeMap code_;
  std::uint64_t version_ = 0;
  struct {
    std::uintptr_t pc = 0;
    FrameLayout layout;
  } cache_[1 << kCacheBits];
};

}  // namespace leakcheck
