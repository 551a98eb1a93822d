#include "platform.h"
#if LEAKCHECK_HOOKS

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "elf_file.h"

namespace leakcheck {

constexpr std::size_t kSymbolsAtOnce = 4096;  // 96 KiB
constexpr std::size_t kLongestName = 1024;    // the demangler refuses longer ones, to spare its stack

ElfFile::ElfFile(const std::string& path, const std::string& loaded_headers)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  ElfW(Ehdr) file;
  std::string headers(loaded_headers.size(), '\0');
  if (!read(&file, sizeof file, 0) || std::memcmp(file.e_ident, ELFMAG, SELFMAG) ||
      !read(headers.data(), headers.size(), file.e_phoff) || headers != loaded_headers) {
    return;
  }
  std::vector<ElfW(Shdr)> sections(file.e_shnum);
  if (!read(sections.data(), sections.size() * sizeof sections[0], file.e_shoff)) return;
  for (const auto& section : sections) {
    const bool is_better = section.sh_type == SHT_SYMTAB || (section.sh_type == SHT_DYNSYM && !symbols_.sh_size);
    if (is_better && section.sh_link < sections.size()) symbols_ = section, names_ = sections[section.sh_link];
  }
}

ElfFile::~ElfFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool ElfFile::read(void* into, std::size_t size, std::uint64_t offset) const {
  return pread(descriptor_, into, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
}

std::vector<std::uint32_t> ElfFile::find_names(const std::vector<std::uintptr_t>& addresses) const {
  std::vector<std::uint32_t> names(addresses.size());
  std::vector<ElfW(Sym)> piece;
  const std::size_t count = symbols_.sh_size / sizeof piece[0];
  for (std::size_t first = 0; first < count; first += piece.size()) {
    piece.resize(std::min(kSymbolsAtOnce, count - first));
    if (!read(piece.data(), piece.size() * sizeof piece[0], symbols_.sh_offset + first * sizeof piece[0])) break;
    for (const auto& symbol : piece) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      auto inside = std::lower_bound(addresses.begin(), addresses.end(), symbol.st_value);
      for (; inside != addresses.end() && *inside - symbol.st_value < symbol.st_size; ++inside) {
        names[inside - addresses.begin()] = symbol.st_name;  // of aliases the last wins, and exported ones come last
      }
    }
  }
  return names;
}

std::string ElfFile::name_at(std::uint32_t offset) const {
  if (offset == 0 || offset >= names_.sh_size) return "";
  std::string name(std::min<std::uint64_t>(kLongestName, names_.sh_size - offset), '\0');
  return read(name.data(), name.size(), names_.sh_offset + offset) ? name.c_str() : "";
}

}  // namespace leakcheck

#endif
