#include <Python.h>

#include "platform.h"
#if LEAKCHECK_HOOKS

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "hashing.h"
#include "stack.h"
#include "thread_state.h"

extern "C" void* __libc_stack_end;

namespace leakcheck {
namespace {

constexpr std::uintptr_t kSmallestPage = 4096;
constexpr std::uintptr_t kDeepestStack = 64 << 20;  // Linux maps nothing else within 128 MiB of the main stack
// How many of the interpreter's frames may lie between an allocation and the extension that asked for the object.
constexpr std::size_t kDeepestApiCall = 6;
// After this many places with frame pointers and none without, a library's unwind tables are left unread. Reading on
// would make tens of MiB of TensorFlow's resident.
constexpr int kEnoughFramePointers = 16;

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

bool follow_layout(Caller& at, const FrameLayout& layout, std::uintptr_t top) {
  const std::uintptr_t low = at.stack_pointer;
  at.stack_pointer += layout.size;
  return read_word(at.stack_pointer - sizeof at.pc, low, top, at.pc) &&
         (!layout.frame_pointer || read_word(at.stack_pointer + layout.frame_pointer, low, top, at.frame_pointer));
}

}  // namespace

void StackWalker::set_code(const CodeMap& code, std::uint64_t version) {
  if (version == version_) return;
  code_ = code;
  version_ = version;
  for (auto& entry : cache_) entry.pc = 0;
}

CodeRange* StackWalker::range_of(std::uintptr_t pc, CodeRange* likely) {
  if (likely && likely->begin <= pc && pc < likely->end) return likely;
  auto after = std::partition_point(code_.begin(), code_.end(), [pc](const CodeRange& r) { return r.end <= pc; });
  return after != code_.end() && after->begin <= pc ? &*after : nullptr;
}

FrameLayout StackWalker::layout_of(std::uintptr_t pc, CodeRange* range) {
  if (range && !range->is_interpreter && !range->without && range->with_frame_pointer >= kEnoughFramePointers) {
    return {FrameLayout::kByFramePointer};
  }
  auto& entry = cache_[pc * kGoldenRatio >> (64 - kCacheBits)];
  if (entry.pc != pc) {
    entry = {pc, layout_at(pc)};
    if (range && entry.layout.kind == FrameLayout::kByStackPointer) range->without = true;
    if (range && !range->without) ++range->with_frame_pointer;
  }
  return entry.layout;
}

std::size_t StackWalker::walk(Caller at, std::uintptr_t (&frames)[kMostFrames]) {
  const std::uintptr_t top = readable_above(at.stack_pointer);
  CodeRange* range = range_of(at.pc, nullptr);
  std::size_t depth = 0;
  bool is_native = false;  // whether the walk has been outside the interpreter
  for (std::size_t step = 0; step < kMostFrames; ++step) {
    const bool in_interpreter = range && range->is_interpreter;
    if (step == 0 || is_native || !in_interpreter) frames[depth++] = at.pc;
    if (in_interpreter && (is_native || step == kDeepestApiCall)) break;
    is_native = !in_interpreter;
    const FrameLayout layout = layout_of(at.pc, range);
    if (in_interpreter && (layout.kind == FrameLayout::kUnknown ||
                           layout.function == reinterpret_cast<std::uintptr_t>(&_PyEval_EvalFrameDefault))) {
      break;
    }
    const bool has_caller =
        layout.kind == FrameLayout::kByStackPointer ? follow_layout(at, layout, top) : follow_frame_pointer(at, top);
    if (!has_caller || !(range = range_of(at.pc, range))) break;
  }
  return depth;
}

}  // namespace leakcheck

#endif
