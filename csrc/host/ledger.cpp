#include "platform.h"
#if LEAKCHECK_HOOKS

#include <algorithm>

#include "ledger.h"
#include "sampling.h"

namespace leakcheck {

// Sampling afresh what an exact recording has left costs precision, so it waits for 1 MiB or so of table.
constexpr std::size_t kBlocksWorthThinning = 1 << 14;
// CPython passes larger requests on to malloc, where their frees are seen in any case.
constexpr std::uint64_t kLargestSmallObject = 512;

const Epoch::Share* Epoch::share_of(const Account& account) const {
  for (const Share& share : shares) {
    if (share.account.get() == &account) return &share;
  }
  return nullptr;
}

void Ledger::open(const std::shared_ptr<Account>& account) {
  accounts_.push_back(account);
  account->is_open = true;
  begin_epoch();
  sites.set_library_folders(account->library_folders);
}

void Ledger::close(Account& account) {
  account.is_open = false;
  account.bytes_by_label = decltype(account.bytes_by_label)();
  account.library_folders = std::vector<std::string>();
  accounts_.erase(std::remove_if(accounts_.begin(), accounts_.end(), [](auto& each) { return !each->is_open; }),
                  accounts_.end());
  if (accounts_.empty()) return;
  begin_epoch();
  sites.set_library_folders(accounts_.back()->library_folders);
  if (blocks_.size() > after_thinning_ + kBlocksWorthThinning) thin();
  blocks_.shrink();
}

void Ledger::relabel(Account& account, std::uint32_t label) {
  if (label == account.label) return;
  account.label = label;
  begin_epoch();
}

std::uint64_t Ledger::interval() const {
  std::uint64_t finest = UINT64_MAX;
  for (const auto& account : accounts_) finest = std::min(finest, account->interval);
  return finest;
}

void Ledger::begin_epoch() {
  sites.is_sampled = interval() > 0;
  std::list<Epoch> next(1);
  next.back().position = next.begin();
  for (const auto& account : accounts_) next.back().shares.push_back({account, account->label});
  if (!epochs_.empty()) {
    credit(epochs_.back(), static_cast<std::int64_t>(epochs_.back().bytes));
    if (epochs_.back().blocks == 0) epochs_.pop_back();
  }
  epochs_.splice(epochs_.end(), next);
}

void Ledger::credit(Epoch& epoch, std::int64_t bytes) {
  if (bytes == 0) return;
  for (const auto& [account, label] : epoch.shares) {
    if (!account->is_open) continue;
    account->bytes += bytes;
    if ((account->bytes_by_label[label] += bytes) == 0) account->bytes_by_label.erase(label);
  }
}

void Ledger::add(std::uintptr_t address, std::uint64_t size, std::uint64_t weight, const Caller& caller,
                 bool is_python) {
  if (BlockTable::may_hold(address)) remove(address);  // it was freed by a way that is not hooked
  const Block block{address, size, weight, sites.here(caller, is_python), &epochs_.back()};
  if (!blocks_.insert(block)) return;
  ++block.site->blocks;
  ++block.epoch->blocks;
  block.epoch->bytes += weight;
}

void Ledger::remove(std::uintptr_t address) {
  if (const Block block = blocks_.take(address); block.address) release(block);
}

void Ledger::release(const Block& block) {
  Epoch& epoch = *block.epoch;
  --block.site->blocks;
  --epoch.blocks;
  epoch.bytes -= block.weight;
  if (&epoch == &epochs_.back()) return;
  credit(epoch, -static_cast<std::int64_t>(block.weight));
  if (epoch.blocks == 0) epochs_.erase(epoch.position);
}

void Ledger::put_back(const Block& block) {
  if (!blocks_.insert(block)) release(block);
}

void Ledger::forget_small_python_blocks() {
  blocks_.filter([this](const Block& block) {
    if (!block.site->is_python || block.size > kLargestSmallObject) return true;
    release(block);
    return false;
  });
}

// Drops the blocks of closed recordings, and samples those that were recorded more finely than is now asked for.
void Ledger::thin() {
  const std::uint64_t coarse = interval();
  blocks_.filter([&](Block& block) {
    Epoch& epoch = *block.epoch;
    const bool wanted =
        std::any_of(epoch.shares.begin(), epoch.shares.end(), [](auto& share) { return share.account->is_open; });
    if (wanted && block.weight >= coarse) return true;
    if (!wanted || uniform() * static_cast<double>(coarse) > static_cast<double>(block.weight)) {
      release(block);
      return false;
    }
    epoch.bytes += coarse - block.weight;
    if (&epoch != &epochs_.back()) credit(epoch, static_cast<std::int64_t>(coarse - block.weight));
    block.weight = coarse;
    return true;
  });
  after_thinning_ = blocks_.size();
}

std::uint64_t Ledger::live_bytes(const Account& account, std::uint32_t label) const {
  const auto settled = account.bytes_by_label.find(label);
  return (settled == account.bytes_by_label.end() ? 0 : settled->second) +
         (label == account.label ? epochs_.back().bytes : 0);
}

}  // namespace leakcheck

#endif
