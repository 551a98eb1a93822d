#include "platform.h"
#if LEAKCHECK_HOOKS

#include <pthread.h>

#include <new>
#include <utility>

#include "recorder.h"

namespace leakcheck {
namespace {

// None of these has a destructor, since threads go on allocating while the process exits.
pthread_mutex_t mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
Ledger* ledger = nullptr;
std::uint64_t ledger_serial = 0;

}  // namespace

__thread ThreadState this_thread __attribute__((tls_model("initial-exec")));
std::atomic<std::uint64_t> sample_interval{kNotRecording};

LedgerLock::LedgerLock() : was_busy_(std::exchange(this_thread.busy, true)) { pthread_mutex_lock(&mutex); }

LedgerLock::~LedgerLock() {
  pthread_mutex_unlock(&mutex);
  this_thread.busy = was_busy_;
}

Ledger* LedgerLock::get() const { return ledger; }

void LedgerLock::create() {
  ledger = new Ledger;
  ++ledger_serial;
}

void LedgerLock::destroy() {
  sample_interval = kNotRecording;
  delete std::exchange(ledger, nullptr);
}

void abandon_ledger() {
  sample_interval = kNotRecording;
  ledger = nullptr;
  mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

void consider(void* address, std::uint64_t size, Caller caller, bool is_python) noexcept {
  const std::uint64_t interval = sample_interval.load(std::memory_order_relaxed);
  if (interval == kNotRecording || !address || this_thread.busy || !is_sampled(size, interval)) return;
  LedgerLock lock;
  if (!ledger || !is_recording()) return;
  try {
    const std::uint64_t weight = weight_of(size, interval, is_python);
    ledger->add(reinterpret_cast<std::uintptr_t>(address), size, weight, caller, is_python);
  } catch (const std::bad_alloc&) {
    // The program got its memory, so it must not see this. The block goes unrecorded.
  }
}

void forget(void* address) noexcept {
  LedgerLock lock;
  try {
    if (ledger) ledger->remove(reinterpret_cast<std::uintptr_t>(address));
  } catch (const std::bad_alloc&) {
  }
}

void make_way_for_chunk(void* chunk) noexcept {
  if (!may_be_recorded(chunk)) return;
  LedgerLock lock;
  const Block region = ledger ? ledger->take(reinterpret_cast<std::uintptr_t>(chunk)) : Block{};
  try {
    if (region.address) ledger->put_back({region.address - 1, 0, region.weight, region.site, region.epoch});
  } catch (const std::bad_alloc&) {
  }
}

void MovingBlock::take(void* address) noexcept {
  LedgerLock lock;
  if (ledger) block_ = ledger->take(reinterpret_cast<std::uintptr_t>(address));
  ledger_serial_ = ledger_serial;
}

void MovingBlock::finish(bool is_gone) noexcept {
  LedgerLock lock;
  if (!ledger || ledger_serial != ledger_serial_) return;
  try {
    is_gone ? ledger->release(block_) : ledger->put_back(block_);
  } catch (const std::bad_alloc&) {
  }
}

}  // namespace leakcheck

#endif
