#include <Python.h>

#include "heap_totals.h"
#include "platform.h"

#if LEAKCHECK_HOOKS

#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <string_view>

#include "replacements.h"

namespace leakcheck {
namespace {

// A function of the library that malloc comes from. One that is merely loaded would count an idle heap.
template <typename Signature>
Signature* beside_malloc(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  dlerror();
  Dl_info own, mallocs;
  const bool is_beside = function && dladdr(function, &own) && dladdr(*replacements().front().real, &mallocs) &&
                         own.dli_fbase == mallocs.dli_fbase;
  return is_beside ? reinterpret_cast<Signature*>(function) : nullptr;
}

std::optional<HeapTotals> of_jemalloc() {
  static auto* const control = beside_malloc<int(const char*, void*, size_t*, void*, size_t)>("mallctl");
  if (!control) return std::nullopt;
  std::uint64_t epoch = 1;
  size_t allocated = 0, resident = 0, metadata = 0, size = sizeof(size_t);
  if (control("epoch", nullptr, nullptr, &epoch, sizeof epoch) ||  // refreshes the statistics
      control("stats.allocated", &allocated, &size, nullptr, 0) ||
      control("stats.resident", &resident, &size, nullptr, 0) ||
      control("stats.metadata", &metadata, &size, nullptr, 0)) {
    return std::nullopt;
  }
  return HeapTotals{allocated, resident > allocated + metadata ? resident - allocated - metadata : 0};
}

std::optional<HeapTotals> of_tcmalloc() {
  static auto* const property = beside_malloc<int(const char*, size_t*)>("MallocExtension_GetNumericProperty");
  size_t allocated = 0, heap = 0, returned = 0;
  if (!property || !property("generic.current_allocated_bytes", &allocated) ||
      !property("generic.heap_size", &heap) || !property("tcmalloc.pageheap_unmapped_bytes", &returned)) {
    return std::nullopt;
  }
  return HeapTotals{allocated, heap > allocated + returned ? heap - allocated - returned : 0};
}

std::optional<HeapTotals> of_glibc() {
  struct Counts {  // struct mallinfo2, which headers before glibc 2.33 lack
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
  };
  static auto* const read = beside_malloc<Counts()>("mallinfo2");
  if (!read) return std::nullopt;
  const Counts counts = read();
  if (counts.arena == 0) return std::nullopt;  // a sanitizer's stand-in
  return HeapTotals{counts.uordblks + counts.hblkhd, counts.fordblks};
}

// The number, written with commas, after the "=" that follows `title`.
std::uint64_t figure(std::string_view report, std::string_view title) {
  std::uint64_t number = 0;
  for (size_t at = report.find('=', report.find(title)); at < report.size() && report[at] != '\n'; ++at) {
    if (report[at] >= '0' && report[at] <= '9') number = 10 * number + (report[at] - '0');
  }
  return number;
}

}  // namespace

std::optional<HeapTotals> malloc_totals() {
  if (auto totals = of_jemalloc()) return totals;
  if (auto totals = of_tcmalloc()) return totals;
  return of_glibc();
}

HeapTotals small_object_totals() {
  static auto* const print = reinterpret_cast<int (*)(FILE*)>(dlsym(RTLD_DEFAULT, "_PyObject_DebugMallocStats"));
  static std::optional<PyMemAllocatorEx> bare;
  char report[8192] = "";  // it takes about 3,500
  FILE* stream = print ? fmemopen(report, sizeof report - 1, "w") : nullptr;
  if (!stream) return {};
  PyMemAllocatorEx current;
  PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &current);
  if (print(stream)) {
    bare = current;
  } else if (bare) {
    // CPython prints nothing while its allocator is wrapped, and the total would jump. Printing makes no object.
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &*bare);
    print(stream);
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &current);
  }
  std::fclose(stream);
  return {figure(report, "# bytes in allocated blocks"),
          figure(report, "# bytes in available blocks") + figure(report, " unused pools * ")};
}

}  // namespace leakcheck

#else

namespace leakcheck {

std::optional<HeapTotals> malloc_totals() { return std::nullopt; }
HeapTotals small_object_totals() { return {}; }

}  // namespace leakcheck

#endif
