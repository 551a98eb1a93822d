// The recorded blocks, by address.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "hashing.h"

namespace leakcheck {

struct Site;
struct Epoch;

struct Block {
  std::uintptr_t address;  // 0 in an empty slot
  std::uint64_t size, weight;
  Site* site;
  Epoch* epoch;
};

// Open addressing in pages of its own, so that the table is no part of the heap that is being measured.
// There is one at a time, and all but `may_hold` need the ledger's lock.
class BlockTable {
 public:
  BlockTable();
  ~BlockTable();
  BlockTable(const BlockTable&) = delete;

  // Never wrongly false. It spares nearly every free the lock while blocks are sampled.
  static bool may_hold(std::uintptr_t address) { return counter(address).load(std::memory_order_relaxed); }

  bool insert(const Block& block);  // of an address that is not there; false if there is no memory for it
  Block take(std::uintptr_t address);  // an empty block if it is not there
  std::size_t size() const { return size_; }

  template <typename Visit>
  void each(Visit visit) const {
    for (std::size_t slot = 0; slot < capacity(); ++slot) {
      if (slots_[slot].address) visit(slots_[slot]);
    }
  }

  // `keep` may change a block's weight, and sees each block once.
  template <typename Keep>
  void filter(Keep keep) {
    if (size_ == 0) return;
    // Closing a gap moves later blocks back. Starting after an empty slot, none moves past the cursor.
    std::size_t start = 0;
    while (slots_[start].address) ++start;
    for (std::size_t step = 1; step < capacity(); ++step) {
      const std::size_t slot = (start + step) & (capacity() - 1);
      while (slots_[slot].address && !keep(slots_[slot])) erase(slot);
    }
    shrink();
  }

  void shrink();

 private:
  static constexpr int kCounterBits = 18;  // 6% false alarms with 1 GiB sampled every 64 KiB; fits a core's cache
  static std::atomic<std::uint8_t> counters_[1 << kCounterBits];
  // Neighbouring blocks have neighbouring counters. A hash would cost each free a cache line of its own.
  static std::atomic<std::uint8_t>& counter(std::uintptr_t address) {
    constexpr int kGranuleBits = 5;
    return counters_[(address >> kGranuleBits ^ address >> (kGranuleBits + kCounterBits)) % (1 << kCounterBits)];
  }
  static void count(std::uintptr_t address, int change);

  std::size_t capacity() const { return slots_ ? std::size_t{1} << bits_ : 0; }
  std::size_t home(std::uintptr_t address) const { return address * kGoldenRatio >> (64 - bits_); }
  std::size_t find(std::uintptr_t address) const;
  void erase(std::size_t slot);
  bool resize(int bits);

  Block* slots_ = nullptr;
  int bits_ = 0;
  std::size_t size_ = 0;
};

}  // namespace leakcheck
