#include "platform.h"
#if LEAKCHECK_HOOKS

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "slots.h"

namespace leakcheck {
namespace {

#if defined(__x86_64__)
constexpr unsigned kCall = R_X86_64_JUMP_SLOT, kAddress = R_X86_64_GLOB_DAT, kInData = R_X86_64_64;
#else
constexpr unsigned kCall = R_AARCH64_JUMP_SLOT, kAddress = R_AARCH64_GLOB_DAT, kInData = R_AARCH64_ABS64;
#endif

std::uintptr_t page_size() { return static_cast<std::uintptr_t>(getpagesize()); }
std::uintptr_t page_of(std::uintptr_t address) { return address & ~(page_size() - 1); }

std::uintptr_t dynamic_value(const LoadedLibrary& library, ElfW(Sxword) tag) {
  for (const auto& segment : library) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (auto* entry = reinterpret_cast<const ElfW(Dyn)*>(library.start_of(segment)); entry->d_tag; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
  }
  return 0;
}

// glibc relocates these pointers, unless the dynamic section is read-only.
template <typename Entry>
const Entry* dynamic_table(const LoadedLibrary& library, ElfW(Sxword) tag) {
  std::uintptr_t address = dynamic_value(library, tag);
  if (address && !library.contains(address)) address += library.info.dlpi_addr;
  return address && library.contains(address) ? reinterpret_cast<const Entry*>(address) : nullptr;
}

// The loader protects the whole pages of this segment, and leaves a last partial one writable.
bool is_protected(const LoadedLibrary& library, std::uintptr_t address) {
  return std::any_of(library.begin(), library.end(), [&](const auto& segment) {
    const std::uintptr_t start = library.start_of(segment);
    return segment.p_type == PT_GNU_RELRO && page_of(start) <= address && address < page_of(start + segment.p_memsz);
  });
}

const Replacement* replacement_of(const char* name) {
  if (name[0] == '_' && (name[1] != 'Z' || (name[2] != 'n' && name[2] != 'd'))) return nullptr;  // most of C++
  for (const Replacement& row : replacements()) {
    if (row.name[0] == name[0] && *row.real && std::strcmp(row.name, name) == 0) return &row;
  }
  return nullptr;
}

// Has the kernel add zero to a word, atomically, and wake nobody. That fails where a write would crash.
bool is_writable(void* page) {
  int unused = 0;
  return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, page,
                 FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

// Keeps at most one read-only page writable.
class PageOpener {
 public:
  explicit PageOpener(bool may_be_loading) : may_be_loading_(may_be_loading) {}
  ~PageOpener() { shut(); }
  bool open(void* address) {
    void* page = reinterpret_cast<void*>(page_of(reinterpret_cast<std::uintptr_t>(address)));
    if (page == page_) return true;
    shut();
    if (may_be_loading_ && is_writable(page)) return false;
    if (mprotect(page, page_size(), PROT_READ | PROT_WRITE) == 0) page_ = page;
    return page_;
  }

 private:
  void shut() {
    if (page_) mprotect(page_, page_size(), PROT_READ);
    page_ = nullptr;
  }
  const bool may_be_loading_;
  void* page_ = nullptr;
};

void* value_of(const Slot& slot) { return __atomic_load_n(slot.address, __ATOMIC_RELAXED); }

bool is_unbound(const LoadedLibrary& library, const Slot& slot) {
  return slot.may_be_lazy && value_of(slot) != *slot.replacement->real && library.contains(value_of(slot));
}

bool has_other_malloc(const LoadedLibrary& library, const std::vector<Slot>& slots) {
  return std::any_of(slots.begin(), slots.end(), [&](const Slot& slot) {
    const Replacement& row = *slot.replacement;
    void* value = value_of(slot);
    return &row == &replacements().front() && (slot.may_be_lazy || slot.is_read_only) && value != *row.real &&
           value != row.hook && value != row.stub && !is_unbound(library, slot);
  });
}

}  // namespace

void each_reference(const LoadedLibrary& library, const std::function<void(const Reference&)>& visit) {
  const auto* symbols = dynamic_table<ElfW(Sym)>(library, DT_SYMTAB);
  const auto* names = dynamic_table<char>(library, DT_STRTAB);
  if (!symbols || !names) return;

  auto search = [&](ElfW(Sxword) table, ElfW(Sxword) size, std::size_t skipped) {
    const auto* relocations = dynamic_table<ElfW(Rela)>(library, table);
    const std::size_t count = relocations ? dynamic_value(library, size) / sizeof *relocations : 0;
    for (std::size_t index = skipped; index < count; ++index) {
      const ElfW(Rela)& relocation = relocations[index];
      const unsigned type = ELF64_R_TYPE(relocation.r_info);
      const std::uintptr_t address = library.info.dlpi_addr + relocation.r_offset;
      if ((type != kCall && type != kAddress && type != kInData) || relocation.r_addend || address % sizeof(void*)) {
        continue;
      }
      const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      const std::uintptr_t definition = symbol.st_shndx == SHN_UNDEF ? 0 : library.info.dlpi_addr + symbol.st_value;
      visit({names + symbol.st_name, reinterpret_cast<void**>(address), type == kCall,
             reinterpret_cast<void*>(definition), symbol.st_size});
    }
  };
  search(DT_RELA, DT_RELASZ, dynamic_value(library, DT_RELACOUNT));  // the first ones name no symbol
  search(DT_JMPREL, DT_PLTRELSZ, 0);
}

Slot slot_at(const LoadedLibrary& library, const Reference& reference, const Replacement& replacement) {
  const bool is_read_only = is_protected(library, reinterpret_cast<std::uintptr_t>(reference.address));
  return {reference.address, &replacement, is_read_only, reference.may_be_lazy};
}

std::vector<Slot> find_slots(const LoadedLibrary& library) {
  std::vector<Slot> slots;
  each_reference(library, [&](const Reference& reference) {
    const Replacement* row = replacement_of(reference.name);
    if (row && library.contains(reinterpret_cast<std::uintptr_t>(reference.address), PF_W)) {
      slots.push_back(slot_at(library, reference, *row));
    }
  });
  std::sort(slots.begin(), slots.end(), [](const Slot& a, const Slot& b) { return a.address < b.address; });
  return slots;
}

// A slot that holds some other function is left alone, so no block ever goes to another allocator than it would have.
bool set_slots(const LoadedLibrary& library, const std::vector<Slot>& slots, bool hooked, bool may_be_loading) {
  if (hooked && has_other_malloc(library, slots)) return false;
  PageOpener pages(may_be_loading);
  for (const Slot& slot : slots) {
    const Replacement& row = *slot.replacement;
    void* value = value_of(slot);
    const bool is_due = hooked ? value == *row.real || (row.is_global && is_unbound(library, slot)) : value == row.hook;
    if (!is_due || (slot.is_read_only && !pages.open(slot.address))) continue;
    __atomic_compare_exchange_n(slot.address, &value, hooked ? row.hook : *row.real, false, __ATOMIC_RELEASE,
                                __ATOMIC_RELAXED);
  }
  return true;
}

}  // namespace leakcheck

#endif
