// The symbol table of a library on disk.
#pragma once

#include <link.h>

#include <cstdint>
#include <string>
#include <vector>

namespace leakcheck {

// It is read piece by piece, not mapped: TensorFlow's is over 100 MiB, and a mapped file that shrinks raises SIGBUS.
// A file that is missing, damaged or no longer the one that was loaded has no symbols.
class ElfFile {
 public:
  ElfFile(const std::string& path, const std::string& loaded_headers);
  ~ElfFile();
  ElfFile(const ElfFile&) = delete;

  // For each of the sorted addresses, where the name of the function around it is, or 0. It reads the whole table.
  std::vector<std::uint32_t> find_names(const std::vector<std::uintptr_t>& addresses) const;
  std::string name_at(std::uint32_t offset) const;

 private:
  bool read(void* into, std::size_t size, std::uint64_t offset) const;

  int descriptor_;
  ElfW(Shdr) symbols_{}, names_{};
};

}  // namespace leakcheck
