#include "platform.h"
#if LEAKCHECK_HOOKS

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "frame_layout.h"

namespace leakcheck {
namespace {

using Byte = std::uint8_t;

struct FoundObject {  // struct dl_find_object on x86-64, which older headers lack
  std::uint64_t flags;
  void *begin, *end, *link_map;
  const Byte* unwind_index;
  std::uint64_t reserved[7];
};
int (*find_object)(std::uintptr_t, FoundObject*) = nullptr;

constexpr std::uint64_t kFramePointer = 6, kStackPointer = 7;  // DWARF's numbers for rbp and rsp

struct Reader {
  const Byte* at;

  template <typename Number>
  Number fixed() {
    Number number;
    std::memcpy(&number, at, sizeof number);
    at += sizeof number;
    return number;
  }
  std::int64_t variable(bool is_signed = false) {
    std::uint64_t number = 0;
    unsigned shift = 0;
    do {
      number |= std::uint64_t{*at & 0x7Fu} << (shift & 63);
      shift += 7;
    } while (*at++ & 0x80);
    if (is_signed && shift < 64 && at[-1] & 0x40) number |= ~std::uint64_t{0} << shift;
    return static_cast<std::int64_t>(number);
  }
  void skip_block() {
    const std::int64_t size = variable();
    at += size;
  }
};

// Runs DWARF's call frame instructions, and follows two things: the frame's base, and where rbp is saved.
struct Machine {
  struct Row {
    std::uint64_t base = kStackPointer;
    std::int64_t size = 0, frame_pointer = 0;
  };
  static constexpr int kMostRemembered = 4;  // compilers nest one deep

  std::uintptr_t location, target;
  std::int64_t unit;
  Row row{}, remembered[kMostRemembered]{};
  int depth = 0;

  void save(std::uint64_t reg, std::int64_t units) {
    if (reg == kFramePointer) row.frame_pointer = units * unit;
  }

  // Returns false at an instruction that only hand-written or realigning code has.
  bool run(Reader in, const Byte* end) {
    while (in.at < end && location <= target) {
      const Byte code = in.fixed<Byte>(), operand = code & 0x3F;
      switch (code & 0xC0 ? code & 0xC0 : code) {
        case 0x00: break;                                        // nop
        case 0x40: location += operand; break;                   // advance_loc
        case 0x02: location += in.fixed<Byte>(); break;          // advance_loc1
        case 0x03: location += in.fixed<std::uint16_t>(); break; // advance_loc2
        case 0x04: location += in.fixed<std::uint32_t>(); break; // advance_loc4
        case 0x80: save(operand, in.variable()); break;          // offset
        case 0xC0: save(operand, 0); break;                      // restore
        case 0x0C: row.base = in.variable(); [[fallthrough]];    // def_cfa
        case 0x0E: row.size = in.variable(); break;              // def_cfa_offset
        case 0x0D: row.base = in.variable(); break;              // def_cfa_register
        case 0x2E: in.variable(); break;                         // GNU_args_size
        case 0x0A:                                               // remember_state
          if (depth == kMostRemembered) return false;
          remembered[depth++] = row;
          break;
        case 0x0B:  // restore_state
          if (depth == 0) return false;
          row = remembered[--depth];
          break;
        default: return false;
      }
    }
    return true;
  }
};

// The entry of .eh_frame_hdr for the last function that begins at or before `pc`.
const std::int32_t* index_entry(const Byte* index, std::uintptr_t pc) {
  constexpr Byte kUsualHeader[] = {1, 0x1B, 0x03, 0x3B};  // version 1, and every number in four bytes
  if (!index || std::memcmp(index, kUsualHeader, sizeof kUsualHeader)) return nullptr;
  using Entry = std::int32_t[2];
  const auto* first = reinterpret_cast<const Entry*>(index + 12);
  const auto* after = std::partition_point(first, first + Reader{index + 8}.fixed<std::uint32_t>(), [&](auto& entry) {
    return reinterpret_cast<std::uintptr_t>(index) + entry[0] <= pc;
  });
  return after == first ? nullptr : after[-1];
}

}  // namespace

void prepare_layouts() {
#if defined(__x86_64__)
  find_object = reinterpret_cast<decltype(find_object)>(dlsym(RTLD_DEFAULT, "_dl_find_object"));
#endif
}

FrameLayout layout_at(std::uintptr_t return_address) {
  const std::uintptr_t pc = return_address - 1;
  FoundObject object;
  const std::int32_t* entry = find_object && !find_object(pc, &object) ? index_entry(object.unwind_index, pc) : nullptr;
  if (!entry) return {};
  const std::uintptr_t function = reinterpret_cast<std::uintptr_t>(object.unwind_index) + entry[0];

  Reader own{object.unwind_index + entry[1]};
  const std::uint32_t own_size = own.fixed<std::uint32_t>();
  if (own_size == UINT32_MAX) return {};  // the 64-bit format
  const Byte* const own_start = own.at;
  Reader common{own_start - own.fixed<std::uint32_t>()};
  const auto relative_to = reinterpret_cast<std::uintptr_t>(own.at);
  if (relative_to + own.fixed<std::int32_t>() != function || pc - function >= own.fixed<std::uint32_t>()) return {};

  const std::uint32_t common_size = common.fixed<std::uint32_t>();
  const Byte* const common_end = common.at + common_size;
  common.at += 5;  // the id and the version
  if (*common.at != 'z') return {};
  common.at += std::strlen(reinterpret_cast<const char*>(common.at)) + 1;
  if (common.variable() != 1) return {};  // the unit of code
  Machine machine{function, pc, common.variable(true)};
  common.variable();  // the register of the return address
  common.skip_block();
  own.skip_block();
  if (!machine.run(common, common_end) || !machine.run(own, own_start + own_size)) return {};

  const Machine::Row& row = machine.row;
  if (row.base == kFramePointer) return {FrameLayout::kByFramePointer, 0, 0, function};
  if (row.base != kStackPointer || row.size <= 0 || row.size > INT32_MAX) return {};
  return {FrameLayout::kByStackPointer, static_cast<std::int32_t>(row.size),
          static_cast<std::int32_t>(row.frame_pointer), function};
}

}  // namespace leakcheck

#endif
