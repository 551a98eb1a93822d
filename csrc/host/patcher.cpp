#include <Python.h>

#include "platform.h"
#if LEAKCHECK_HOOKS

#include <dlfcn.h>
#include <sys/auxv.h>

#include <algorithm>
#include <mutex>

#include "patcher.h"
#include "recorder.h"
#include "slots.h"
#include "tensor_pool.h"

namespace leakcheck {
namespace {

// A try falls short only if another thread loads a library just then. The next epoch tries again.
constexpr int kMostTries = 3;

std::mutex mutex;
using Lock = std::unique_lock<std::mutex>;

struct Known {
  std::unordered_map<std::uint64_t, std::vector<Slot>> slots;  // by the library's identity
  LoaderCounts counts;
  CodeMap code;
};

Known& known() {
  static Known* const instance = new Known;
  return *instance;
}

bool is_interpreter(const LoadedLibrary& library) { return library.contains(reinterpret_cast<void*>(&Py_GetVersion)); }

// The loader and a preloaded allocator allocate at moments when no hook may run. glibc allocates for its callers.
bool is_left_alone(const LoadedLibrary& library) {
  static const char here = 0;
  const bool is_allocator = library.contains(*replacements().front().real) && *library.info.dlpi_name &&
                            !std::strstr(library.info.dlpi_name, "/libc.so");
  return is_allocator || library.contains(&here) || library.contains(getauxval(AT_BASE));
}

std::vector<Slot> slots_to_hook(const LoadedLibrary& library) {
  if (is_left_alone(library)) return {};
  std::vector<Slot> slots = find_slots(library);
  for (const Slot& slot : find_pool_slots(library)) slots.push_back(slot);
  return slots;
}

// If the loader has been at work since `counts` was read, they stay behind its own, and so mark the list as unsettled.
void learn_libraries(LoaderCounts counts) {
  Known now{{}, counts, {}};
  bool has_memory = true;
  each_library([&](const LoadedLibrary& library) {
    try {
      const auto before = known().slots.find(library.identity());
      now.slots[library.identity()] = before != known().slots.end() ? before->second : slots_to_hook(library);
      for (const auto& segment : library) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
        const std::uintptr_t start = library.start_of(segment);
        now.code.push_back({start, start + segment.p_memsz, is_interpreter(library)});
      }
    } catch (const std::bad_alloc&) {
      has_memory = false;
    }
    return has_memory;
  });
  if (!has_memory) return;
  std::sort(now.code.begin(), now.code.end(), [](auto& a, auto& b) { return a.begin < b.begin; });
  known() = std::move(now);
}

// The loader lists a library before it has relocated it, and protecting its pages then would crash the loader.
// dladdr waits for a load on another thread to end. That load may call dlsym's hook, so the lock is let go.
bool catch_up(Lock& lock, bool may_wait) {
  for (int tries = 0; tries < kMostTries; ++tries) {
    const LoaderCounts counts = loader_counts();
    if (counts == known().counts) break;
    lock.unlock();
    Dl_info unused;
    dladdr(&mutex, &unused);
    if (may_wait) {
      lock.lock();
    } else if (!lock.try_lock()) {
      return false;
    }
    learn_libraries(counts);
  }
  return true;
}

bool set_all(bool hooked) {
  bool has_interpreter = true;
  each_library([&](const LoadedLibrary& library) {
    const bool is_settled = known().counts == LoaderCounts{library.info.dlpi_adds, library.info.dlpi_subs};
    const auto slots = known().slots.find(library.identity());
    if (slots != known().slots.end() && !set_slots(library, slots->second, hooked, !is_settled) &&
        is_interpreter(library)) {
      has_interpreter = false;
    }
    return true;
  });
  return has_interpreter;
}

void publish_code() {
  LedgerLock ledger;
  if (ledger.get()) ledger->sites.stack.set_code(known().code, known().counts.loads + known().counts.unloads);
}

}  // namespace

bool patch_libraries() {
  Pause pause;
  replacements();
  Lock lock(mutex);
  catch_up(lock, true);
  publish_code();
  return set_all(true);
}

void restore_libraries() {
  Lock lock(mutex);
  set_all(false);
}

void patch_new_libraries() noexcept {
  if (!is_recording() || this_thread.busy) return;
  KeepErrno keep;
  Pause pause;
  Lock lock(mutex, std::try_to_lock);
  if (!lock || loader_counts() == known().counts) return;
  try {
    if (!catch_up(lock, false) || !is_recording()) return;
    publish_code();
    set_all(true);
  } catch (const std::bad_alloc&) {
    // The next epoch tries again.
  }
}

void lock_patcher() { mutex.lock(); }
void unlock_patcher() { mutex.unlock(); }

}  // namespace leakcheck

#endif
