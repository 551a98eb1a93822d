#include "platform.h"
#if LEAKCHECK_HOOKS

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>

#include "patcher.h"
#include "python_allocator.h"
#include "recorder.h"
#include "recording.h"

namespace leakcheck {
namespace {

std::uint64_t forks = 0;  // that lie between the first process and this one
bool is_exiting = false;

// The ledger is not locked across a fork: another library's handler may wait for a thread that allocates. Instead
// the forking thread keeps out of it, since in the child its lock may belong to a thread that is gone.
void before_fork() {
  lock_patcher();
  this_thread.busy = true;
}

void after_fork_in_parent() {
  this_thread.busy = false;
  unlock_patcher();
}

void after_fork_in_child() {
  abandon_ledger();
  ++forks;
  this_thread.random = this_thread.interval = 0;
  after_fork_in_parent();
}

void prepare_process() {
  for (const char* marker : {"__tsan_init", "__msan_init", "__hwasan_init"}) {
    if (dlsym(RTLD_DEFAULT, marker)) throw Unavailable("a sanitizer that the hooks cannot work with is running");
  }
  prepare_layouts();
  dlerror();
  if (pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child)) throw std::bad_alloc();
}

// Small objects that were freed while the hooks were out of the chain would look alive for good.
void mend_python_hooks() {
  if (wrap_python_allocators()) LedgerLock()->forget_small_python_blocks();
}

}  // namespace

Recording::Recording(std::uint64_t interval, std::vector<std::string> library_folders)
    : account_(std::make_shared<Account>()), forks_(forks) {
  [[maybe_unused]] static const bool prepared = (prepare_process(), true);
  account_->interval = interval;
  account_->library_folders = std::move(library_folders);
  try {
    {
      LedgerLock ledger;
      if (!ledger.get()) ledger.create();
      ledger->sites.reads_python = !is_exiting;
      ledger->open(account_);
    }
    if (!patch_libraries()) throw Unavailable("another tool, such as a memory profiler, has hooked malloc");
    mend_python_hooks();
    // Only now that every free is seen may a block be recorded.
    sample_interval = LedgerLock()->interval();
  } catch (...) {
    close();
    throw;
  }
}

Recording::~Recording() {
  try {
    close();
  } catch (const std::bad_alloc&) {
  }
}

bool Recording::is_open() const { return forks_ == forks && account_->is_open; }

void Recording::close() {
  if (!is_open()) return;
  {
    LedgerLock ledger;
    ledger->close(*account_);
    if (ledger->is_needed()) {
      sample_interval = ledger->interval();
      return;
    }
    ledger.destroy();
  }
  unwrap_python_allocators();
  restore_libraries();
}

void Recording::label(std::uint32_t label) {
  if (!is_open()) return;
  patch_libraries();
  mend_python_hooks();
  LedgerLock()->relabel(*account_, label);
}

std::uint64_t Recording::live_bytes(std::optional<std::uint32_t> label) {
  if (!is_open()) return 0;
  mend_python_hooks();
  LedgerLock ledger;
  return label ? ledger->live_bytes(*account_, *label) : ledger->live_bytes(*account_);
}

void Recording::keep(const Site& site) {
  if (!sites_.count(site.id)) sites_.emplace(site.id, site.shared_from_this());
}

std::unordered_map<std::uint32_t, std::uint64_t> Recording::levels() {
  std::unordered_map<std::uint32_t, std::uint64_t> levels;
  if (!is_open()) return levels;
  patch_libraries();
  mend_python_hooks();
  LedgerLock()->each_block(*account_, [&](const Block& block, std::uint32_t) {
    const auto [level, is_new] = levels.try_emplace(block.site->id);
    if (is_new) keep(*block.site);
    level->second += block.weight;
  });
  return levels;
}

std::vector<PackedBlock> Recording::blocks() {
  std::vector<PackedBlock> blocks;
  if (!is_open()) return blocks;
  mend_python_hooks();
  LedgerLock()->each_block(*account_, [&](const Block& block, std::uint32_t label) {
    keep(*block.site);
    blocks.push_back({block.address, block.size, block.weight, label, block.site->id});
  });
  std::sort(blocks.begin(), blocks.end(), [](auto& a, auto& b) { return a.address < b.address; });
  return blocks;
}

void stop_reading_python() {
  is_exiting = true;
  LedgerLock ledger;
  if (ledger.get()) ledger->sites.reads_python = false;
}

}  // namespace leakcheck

#endif
