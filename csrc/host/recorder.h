// What every hook does with a block, and the lock around the ledger.
#pragma once

#include <atomic>

#include "ledger.h"
#include "sampling.h"
#include "thread_state.h"

namespace leakcheck {

constexpr std::uint64_t kNotRecording = UINT64_MAX;
extern std::atomic<std::uint64_t> sample_interval;

// Its holder must not call Python or the loader: a thread that holds one of their locks may be waiting for this one.
class LedgerLock {
 public:
  LedgerLock();
  ~LedgerLock();
  LedgerLock(const LedgerLock&) = delete;

  Ledger* get() const;  // null while nothing is recorded
  Ledger* operator->() const { return get(); }
  void create();
  void destroy();

 private:
  KeepErrno errno_;
  bool was_busy_;
};

// For a forked child. Another thread may have been halfway through a change, so the ledger is not even freed.
void abandon_ledger();

void consider(void* address, std::uint64_t size, Caller caller, bool is_python) noexcept;
void forget(void* address) noexcept;

inline bool is_recording() { return sample_interval.load(std::memory_order_relaxed) != kNotRecording; }

// The whole cost of nearly every allocation while blocks are sampled.
inline bool is_passed_over(std::uint64_t size) {
  const std::uint64_t interval = sample_interval.load(std::memory_order_relaxed);
  ThreadState& thread = this_thread;
  if (thread.paused) return true;
  if (thread.interval != interval || size >= interval) return interval == kNotRecording;
  if (thread.until_sample < static_cast<std::int64_t>(size)) return false;
  thread.until_sample -= static_cast<std::int64_t>(size);
  return true;
}

// A macro, since the caller has to be read in the hook's own frame.
#define LEAKCHECK_ALLOCATED(address, size, is_python) \
  (::leakcheck::is_passed_over(size) ? void() : ::leakcheck::consider(address, size, LEAKCHECK_CALLER(), is_python))

inline bool may_be_recorded(void* address) {
  return BlockTable::may_hold(reinterpret_cast<std::uintptr_t>(address)) && address && is_recording() &&
         !this_thread.busy;
}

// Call it before the block is freed: after that, another thread can be given the same address.
inline void freeing(void* address) {
  if (may_be_recorded(address)) forget(address);
}

// A pool's region starts at the same address as its first chunk. So the region's record moves one byte down, and keeps
// only its weight.
void make_way_for_chunk(void* chunk) noexcept;

// The old block of a realloc, which lives on if the call fails.
class MovingBlock {
 public:
  explicit MovingBlock(void* address) {
    if (may_be_recorded(address)) take(address);
  }
  void settle(bool is_gone) {
    if (block_.address) finish(is_gone);
  }

 private:
  void take(void* address) noexcept;
  void finish(bool is_gone) noexcept;

  Block block_{};
  std::uint64_t ledger_serial_ = 0;
};

}  // namespace leakcheck
