#include <Python.h>

#include "platform.h"
#if LEAKCHECK_HOOKS

#include "python_allocator.h"
#include "recorder.h"

namespace leakcheck {
namespace {

// A large object goes on to malloc. The pause keeps malloc's hook from recording it a second time.
template <PyMemAllocatorDomain Domain>
struct Wrapper {
  static inline PyMemAllocatorEx inner;
  static inline std::atomic<bool> was_called;

  static void* allocate(void*, std::size_t size) {
    void* block = (Pause(), inner.malloc(inner.ctx, size));
    LEAKCHECK_ALLOCATED(block, size, true);
    return block;
  }

  static void* allocate_zeroed(void*, std::size_t count, std::size_t size) {
    was_called.store(true, std::memory_order_relaxed);
    void* block = (Pause(), inner.calloc(inner.ctx, count, size));
    LEAKCHECK_ALLOCATED(block, count * size, true);
    return block;
  }

  static void* resize(void*, void* old, std::size_t size) {
    MovingBlock moving(old);
    void* block = (Pause(), inner.realloc(inner.ctx, old, size));
    moving.settle(block);
    LEAKCHECK_ALLOCATED(block, size, true);
    return block;
  }

  static void release(void*, void* block) {
    freeing(block);
    inner.free(inner.ctx, block);
  }

  static PyMemAllocatorEx outermost() {
    PyMemAllocatorEx allocator;
    PyMem_GetAllocator(Domain, &allocator);
    return allocator;
  }

  // tracemalloc may have wrapped the hooks, or dropped them when it put back what it had found. Only a call tells.
  static bool is_in_chain() {
    const PyMemAllocatorEx outer = outermost();
    if (outer.malloc == allocate) return true;
    was_called = false;
    outer.free(outer.ctx, outer.calloc(outer.ctx, 1, 1));
    return was_called;
  }

  static bool wrap() {
    if (is_in_chain()) return false;
    inner = outermost();
    // The context stays the same, for an interpreter with a GIL of its own that reads half of the change.
    PyMemAllocatorEx hooks{inner.ctx, allocate, allocate_zeroed, resize, release};
    PyMem_SetAllocator(Domain, &hooks);
    return true;
  }

  static void unwrap() {
    if (outermost().malloc == allocate) PyMem_SetAllocator(Domain, &inner);
  }
};

}  // namespace

bool wrap_python_allocators() {
  Pause pause;
  const bool objects = Wrapper<PYMEM_DOMAIN_OBJ>::wrap(), memory = Wrapper<PYMEM_DOMAIN_MEM>::wrap();
  return objects || memory;
}

void unwrap_python_allocators() {
  Wrapper<PYMEM_DOMAIN_OBJ>::unwrap();
  Wrapper<PYMEM_DOMAIN_MEM>::unwrap();
}

}  // namespace leakcheck

#endif
