// What the hooks know about one thread.
#pragma once

#include <cerrno>
#include <cstdint>

namespace leakcheck {

struct ThreadState {
  std::int64_t until_sample;  // bytes
  std::uint64_t interval;     // what `until_sample` was drawn for
  std::uint64_t random;
  std::uintptr_t stack_top, readable_from;
  std::uint32_t paused;  // allocations are not recorded, and frees are
  bool busy;             // neither is: the thread holds the ledger's lock, or is forking
  bool stack_exhausted;  // the page below `readable_from` cannot be read
};

// The default model allocates on a thread's first access, under a lock of the loader's.
extern __thread ThreadState this_thread __attribute__((tls_model("initial-exec")));

// One allocator often calls another. Only the outermost records the block.
struct Pause {
  Pause() { ++this_thread.paused; }
  ~Pause() { --this_thread.paused; }
  Pause(const Pause&) = delete;
};

struct KeepErrno {
  const int saved = errno;
  ~KeepErrno() { errno = saved; }
};

}  // namespace leakcheck
