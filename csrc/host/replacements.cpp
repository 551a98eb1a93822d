#include "platform.h"
#if LEAKCHECK_HOOKS

#include <dlfcn.h>
#include <link.h>

#include <new>

#include "patcher.h"
#include "recorder.h"
#include "replacements.h"

// dlopen and dlsym search on behalf of the library that their return address is in, so a hook must jump to them and
// cannot act afterwards. But a library is loaded in order to look something up in it, so dlsym's hook acts first.
extern "C" {
__attribute__((visibility("hidden"), used)) void* leakcheck_real_dlsym;
__attribute__((visibility("hidden"))) void leakcheck_dlsym();
__attribute__((visibility("hidden"), used)) void* leakcheck_before_dlsym() noexcept {
  leakcheck::patch_new_libraries();
  return leakcheck_real_dlsym;
}
}

asm(".pushsection .text\n"
    ".p2align 4\n"
    ".globl leakcheck_dlsym\n"
    ".hidden leakcheck_dlsym\n"
    ".type leakcheck_dlsym, %function\n"
    "leakcheck_dlsym:\n"
    ".cfi_startproc\n"
#if defined(__x86_64__)
    "endbr64\n"
    "sub $24, %rsp\n"
    ".cfi_adjust_cfa_offset 24\n"
    "mov %rdi, (%rsp)\n"
    "mov %rsi, 8(%rsp)\n"
    "call leakcheck_before_dlsym\n"
    "mov (%rsp), %rdi\n"
    "mov 8(%rsp), %rsi\n"
    "add $24, %rsp\n"
    ".cfi_adjust_cfa_offset -24\n"
    "jmp *%rax\n"
#else
    "hint 34\n"  // bti c
    "stp x29, x30, [sp, -32]!\n"
    ".cfi_adjust_cfa_offset 32\n"
    ".cfi_offset 30, -24\n"
    "stp x0, x1, [sp, 16]\n"
    "bl leakcheck_before_dlsym\n"
    "mov x16, x0\n"
    "ldp x0, x1, [sp, 16]\n"
    "ldp x29, x30, [sp], 32\n"
    ".cfi_adjust_cfa_offset -32\n"
    ".cfi_restore 30\n"
    "br x16\n"
#endif
    ".cfi_endproc\n"
    ".size leakcheck_dlsym, . - leakcheck_dlsym\n"
    ".popsection\n");

namespace leakcheck {
namespace {

using std::size_t;
using Alignment = std::align_val_t;
using NoThrow = const std::nothrow_t&;

template <int Id>
void* real_function;

// Not noexcept: bad_alloc passes through.
template <int Id, typename Result, typename... Arguments>
inline Result call_real(Arguments... arguments) {
  Pause pause;
  return reinterpret_cast<Result (*)(Arguments...)>(real_function<Id>)(arguments...);
}

template <int Id, typename... Rest>
void* size_first(size_t size, Rest... rest) {
  void* block = call_real<Id, void*, size_t, Rest...>(size, rest...);
  LEAKCHECK_ALLOCATED(block, size, false);
  return block;
}

template <int Id>
void* alignment_first(size_t alignment, size_t size) {
  void* block = call_real<Id, void*>(alignment, size);
  LEAKCHECK_ALLOCATED(block, size, false);
  return block;
}

template <int Id>
void* zeroed(size_t count, size_t size) {
  void* block = call_real<Id, void*>(count, size);
  LEAKCHECK_ALLOCATED(block, count * size, false);
  return block;
}

template <int Id>
int through_pointer(void** block, size_t alignment, size_t size) {
  const int error = call_real<Id, int>(block, alignment, size);
  if (!error) LEAKCHECK_ALLOCATED(*block, size, false);
  return error;
}

template <int Id, typename... Factors>
void* resized(void* old, Factors... factors) {
  MovingBlock moving(old);
  void* block = call_real<Id, void*>(old, factors...);
  moving.settle(block || ((factors == 0) || ...));  // a size of 0 frees
  LEAKCHECK_ALLOCATED(block, (factors * ...), false);
  return block;
}

template <int Id, typename... Rest>
void released(void* block, Rest... rest) {
  freeing(block);
  reinterpret_cast<void (*)(void*, Rest...)>(real_function<Id>)(block, rest...);
}

#define ROW(name, hook, ...) \
  Replacement { name, reinterpret_cast<void*>(&hook<__LINE__, ##__VA_ARGS__>), &real_function<__LINE__> }

std::vector<Replacement> table() {
  return {
      ROW("malloc", size_first),
      ROW("valloc", size_first),
      ROW("pvalloc", size_first),
      ROW("calloc", zeroed),
      ROW("memalign", alignment_first),
      ROW("aligned_alloc", alignment_first),
      ROW("posix_memalign", through_pointer),
      ROW("realloc", resized, size_t),
      ROW("reallocarray", resized, size_t, size_t),
      ROW("free", released),
      ROW("free_sized", released, size_t),
      ROW("free_aligned_sized", released, size_t, size_t),
      ROW("sdallocx", released, size_t, int),  // jemalloc's, which gRPC and BoringSSL use on blocks from malloc
      ROW("_Znwm", size_first),
      ROW("_Znam", size_first),
      ROW("_ZnwmRKSt9nothrow_t", size_first, NoThrow),
      ROW("_ZnamRKSt9nothrow_t", size_first, NoThrow),
      ROW("_ZnwmSt11align_val_t", size_first, Alignment),
      ROW("_ZnamSt11align_val_t", size_first, Alignment),
      ROW("_ZnwmSt11align_val_tRKSt9nothrow_t", size_first, Alignment, NoThrow),
      ROW("_ZnamSt11align_val_tRKSt9nothrow_t", size_first, Alignment, NoThrow),
      ROW("_ZdlPv", released),
      ROW("_ZdaPv", released),
      ROW("_ZdlPvm", released, size_t),
      ROW("_ZdaPvm", released, size_t),
      ROW("_ZdlPvRKSt9nothrow_t", released, NoThrow),
      ROW("_ZdaPvRKSt9nothrow_t", released, NoThrow),
      ROW("_ZdlPvSt11align_val_t", released, Alignment),
      ROW("_ZdaPvSt11align_val_t", released, Alignment),
      ROW("_ZdlPvmSt11align_val_t", released, size_t, Alignment),
      ROW("_ZdaPvmSt11align_val_t", released, size_t, Alignment),
      ROW("_ZdlPvSt11align_val_tRKSt9nothrow_t", released, Alignment, NoThrow),
      ROW("_ZdaPvSt11align_val_tRKSt9nothrow_t", released, Alignment, NoThrow),
      Replacement{"dlsym", reinterpret_cast<void*>(&leakcheck_dlsym), &leakcheck_real_dlsym},
  };
}

bool is_stub(void* address) {
  Dl_info info;
  void* symbol = nullptr;
  return dladdr1(address, &info, &symbol, RTLD_DL_SYMENT) && symbol &&
         static_cast<ElfW(Sym)*>(symbol)->st_shndx == SHN_UNDEF;
}

// The first definition in the order of loading, which is the one that the executable's own stub leads to.
void* behind_stub(void* program, const char* name) {
  link_map* library = nullptr;
  if (dlinfo(program, RTLD_DI_LINKMAP, &library)) return nullptr;
  while ((library = library->l_next)) {
    void* handle = dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle) continue;
    void *address = dlsym(handle, name), *owner = nullptr;
    dlclose(handle);
    Dl_info info;
    if (address && dladdr1(address, &info, &owner, RTLD_DL_LINKMAP) && owner == library) return address;
  }
  return nullptr;
}

std::vector<Replacement> resolved() {
  std::vector<Replacement> rows = table();
  void* program = dlopen(nullptr, RTLD_LAZY);
  for (Replacement& row : rows) {
    void* address = dlsym(program, row.name);
    row.is_global = address;
    if (address && is_stub(address)) {  // calling it would come back to the hook
      row.stub = address;
      address = behind_stub(program, row.name);
    }
    *row.real = row.is_global ? address : dlsym(RTLD_DEFAULT, row.name);
  }
  dlclose(program);
  dlerror();
  return rows;
}

}  // namespace

const std::vector<Replacement>& replacements() {
  static const auto* rows = new std::vector<Replacement>(resolved());
  return *rows;
}

}  // namespace leakcheck

#endif
