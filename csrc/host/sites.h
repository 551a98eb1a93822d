// Where blocks were allocated: each distinct place is stored once.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "stack.h"

namespace leakcheck {

struct Site : std::enable_shared_from_this<Site> {
  std::uint32_t id;  // never used again for another
  bool is_python;
  int line;
  std::string function, file;
  std::vector<std::uintptr_t> frames;
  std::uint64_t blocks = 0;  // live ones
};

// Needs the ledger's lock.
class Sites {
 public:
  // The site of an allocation that the calling thread is making.
  Site* here(const Caller& caller, bool is_python);
  void set_library_folders(std::vector<std::string> folders);
  std::size_t size() const { return by_hash_.size(); }

  StackWalker stack;
  bool reads_python = true;
  bool is_sampled = false;

 private:
  struct Place {
    std::string_view function, file;
    int line = 0;
  };

  Place place_of(void* frame);
  bool is_library(std::string_view file);
  Site* intern(const std::uintptr_t* frames, std::size_t depth, const Place& place, bool is_python, bool must);
  void sweep();

  std::unordered_map<std::uint64_t, std::shared_ptr<Site>> by_hash_;
  std::vector<std::string> library_folders_;  // sorted, and none inside another
  std::string library_files_[256];            // the latest files that were found in them, by a hash
  std::size_t until_sweep_ = 0;
  std::uint32_t next_id_ = 0;
  Site* published_ = nullptr;  // the last that had a line of the user's
  std::string function_buffer_, file_buffer_;
};

}  // namespace leakcheck
