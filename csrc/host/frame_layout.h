// Where a function that keeps no frame pointer has its return address, from the library's unwind tables.
#pragma once

#include <cstdint>

namespace leakcheck {

struct FrameLayout {
  enum Kind : std::uint8_t { kUnknown, kByFramePointer, kByStackPointer } kind = kUnknown;
  std::int32_t size = 0;            // from the stack pointer up to the caller's
  std::int32_t frame_pointer = 0;   // where that register is saved, from the caller's stack pointer; 0 if it is not
  std::uintptr_t function = 0;
};

// Call it once before `layout_at`, outside any hook.
void prepare_layouts();

// For a return address on this thread's stack. It takes no lock and allocates nothing, unlike libgcc's unwinder.
// It needs x86-64 and glibc 2.35. On AArch64 compilers keep frame pointers anyway.
FrameLayout layout_at(std::uintptr_t return_address);

}  // namespace leakcheck
