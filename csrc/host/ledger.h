// The one table of live blocks, and each open recording's account of it.
#pragma once

#include <list>
#include <memory>
#include <unordered_map>

#include "block_table.h"
#include "sites.h"

namespace leakcheck {

struct Account {
  std::uint64_t interval = 0;
  std::vector<std::string> library_folders;
  std::uint32_t label = 0;
  // Both leave out the current epoch, so that allocating touches no map.
  std::uint64_t bytes = 0;
  std::unordered_map<std::uint32_t, std::uint64_t> bytes_by_label;
  bool is_open = false;
};

// A stretch of time in which no recording opened, closed or changed its label. It ends with its last block.
struct Epoch {
  struct Share {
    std::shared_ptr<Account> account;
    std::uint32_t label;
  };
  std::vector<Share> shares;
  std::uint64_t blocks = 0, bytes = 0;
  std::list<Epoch>::iterator position;

  const Share* share_of(const Account& account) const;
};

// Not thread-safe: recorder.h has the lock.
class Ledger {
 public:
  void open(const std::shared_ptr<Account>& account);
  void close(Account& account);
  void relabel(Account& account, std::uint32_t label);
  bool is_needed() const { return !accounts_.empty(); }
  std::uint64_t interval() const;  // the finest that an account asks for

  void add(std::uintptr_t address, std::uint64_t size, std::uint64_t weight, const Caller& caller, bool is_python);
  void remove(std::uintptr_t address);

  // A block that is being reallocated is out of the table, and still counted until it is released or put back.
  Block take(std::uintptr_t address) { return blocks_.take(address); }
  void release(const Block& block);
  void put_back(const Block& block);

  void forget_small_python_blocks();

  std::uint64_t live_bytes(const Account& account) const { return account.bytes + epochs_.back().bytes; }
  std::uint64_t live_bytes(const Account& account, std::uint32_t label) const;

  template <typename Visit>
  void each_block(const Account& account, Visit visit) {
    blocks_.shrink();
    blocks_.each([&](const Block& block) {
      if (const Epoch::Share* share = block.epoch->share_of(account)) visit(block, share->label);
    });
  }

  std::size_t block_count() const { return blocks_.size(); }
  std::size_t epoch_count() const { return epochs_.size(); }

  Sites sites;

 private:
  void begin_epoch();
  void credit(Epoch& epoch, std::int64_t bytes);
  void thin();

  BlockTable blocks_;
  std::list<Epoch> epochs_;  // the last is the current one
  std::vector<std::shared_ptr<Account>> accounts_;
  std::size_t after_thinning_ = 0;
};

}  // namespace leakcheck
