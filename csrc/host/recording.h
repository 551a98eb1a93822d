// One user of the hooks. They are on while there is one. All of this needs the GIL.
#pragma once

#include <optional>
#include <stdexcept>

#include "ledger.h"

namespace leakcheck {

struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The layout of `Blocks.packed`.
struct PackedBlock {
  std::uint64_t address, size, weight;
  std::uint32_t label, site;
};

// Once closed it has no blocks, and still knows the sites whose ids it gave out.
class Recording {
 public:
  Recording(std::uint64_t interval, std::vector<std::string> library_folders);
  ~Recording();
  Recording(const Recording&) = delete;

  void close();
  bool is_open() const;
  void label(std::uint32_t label);
  std::uint64_t live_bytes(std::optional<std::uint32_t> label);
  std::unordered_map<std::uint32_t, std::uint64_t> levels();
  std::vector<PackedBlock> blocks();  // sorted by address

  const std::unordered_map<std::uint32_t, std::shared_ptr<const Site>>& sites() const { return sites_; }

 private:
  void keep(const Site& site);

  std::shared_ptr<Account> account_;
  std::uint64_t forks_;
  std::unordered_map<std::uint32_t, std::shared_ptr<const Site>> sites_;
};

// For the interpreter's exit, which frees the frames of daemon threads while they run.
void stop_reading_python();

}  // namespace leakcheck
