#include "platform.h"
#if LEAKCHECK_HOOKS

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "stack.h"
#include "thread_state.h"

extern "C" void* __libc_stack_end;

namespace leakcheck {
namespace {

constexpr std::uintptr_t kSmallestPage = 4096;
constexpr std::uintptr_t kDeepestStack = 64 << 20;  // Linux maps nothing else within 128 MiB of the main stack

// The kernel copies the new signal mask before it looks at `how`, so a bad `how` changes nothing.
bool is_readable(std::uintptr_t address) {
  constexpr int kBadHow = -1, kMaskBytes = 8;
  return syscall(SYS_rt_sigprocmask, kBadHow, address, nullptr, kMaskBytes) == -1 && errno == EINVAL;
}

// Returns an address up to which all from `here` can be read: `here` itself on the stack of a coroutine or signal.
// pthread_getattr_np would deadlock when it is the one that allocates. glibc keeps a thread's descriptor at the top
// of its stack, and each page below that is proved once.
std::uintptr_t readable_above(std::uintptr_t here) {
  ThreadState& thread = this_thread;
  if (!thread.stack_top) {
    for (auto top : {reinterpret_cast<std::uintptr_t>(__libc_stack_end), std::uintptr_t{pthread_self()}}) {
      if (!thread.stack_top && top - here < kDeepestStack) thread.stack_top = thread.readable_from = top;
    }
  }
  if (thread.stack_top - here >= kDeepestStack) return here;
  while (here < thread.readable_from && !thread.stack_exhausted) {
    const std::uintptr_t page = (thread.readable_from - 1) & ~(kSmallestPage - 1);
    thread.stack_exhausted = !is_readable(page);
    if (!thread.stack_exhausted) thread.readable_from = page;
  }
  return here >= thread.readable_from ? thread.stack_top : here;
}

const CodeRange* range_of(std::uintptr_t pc, const CodeMap& code, const CodeRange* likely) {
  if (likely && likely->begin <= pc && pc < likely->end) return likely;
  auto after = std::partition_point(code.begin(), code.end(), [pc](const CodeRange& r) { return r.end <= pc; });
  return after != code.end() && after->begin <= pc ? &*after : nullptr;
}

__attribute__((no_sanitize("address"))) bool read_word(std::uintptr_t at, std::uintptr_t low, std::uintptr_t high,
                                                       std::uintptr_t& word) {
  if (at % sizeof word || at < low || at >= high || high - at < sizeof word) return false;
  word = *reinterpret_cast<const std::uintptr_t*>(at);
  return true;
}

// Code without frame pointers keeps anything in that register. So it is followed only upwards, within the stack.
bool follow_frame_pointer(Caller& at, std::uintptr_t top) {
  const std::uintptr_t record = at.frame_pointer, low = at.stack_pointer;
  at.stack_pointer = record + 2 * sizeof record;
  return read_word(record, low, top, at.frame_pointer) && read_word(record + sizeof record, low, top, at.pc);
}

}  // namespace

std::size_t walk_stack(Caller at, const CodeMap& code, std::uintptr_t (&frames)[kMostFrames]) {
  const std::uintptr_t top = readable_above(at.stack_pointer);
  const CodeRange* range = range_of(at.pc, code, nullptr);
  std::size_t depth = 0;
  do {
    frames[depth++] = at.pc;
    if (depth == kMostFrames || (range && range->is_interpreter) || !follow_frame_pointer(at, top)) break;
    range = range_of(at.pc, code, range);
  } while (range);
  return depth;
}

}  // namespace leakcheck

#endif
