#include "platform.h"
#if LEAKCHECK_HOOKS

#include <sys/mman.h>

#include "block_table.h"

namespace leakcheck {

constexpr int kLeastBits = 10;

std::atomic<std::uint8_t> BlockTable::counters_[];

BlockTable::BlockTable() {
  for (auto& counter : counters_) counter.store(0, std::memory_order_relaxed);
}

BlockTable::~BlockTable() {
  if (slots_) munmap(slots_, capacity() * sizeof(Block));
}

// A counter that has overflowed stays full.
void BlockTable::count(std::uintptr_t address, int change) {
  const std::uint8_t now = counter(address).load(std::memory_order_relaxed);
  if (now != UINT8_MAX) counter(address).store(static_cast<std::uint8_t>(now + change), std::memory_order_relaxed);
}

std::size_t BlockTable::find(std::uintptr_t address) const {
  std::size_t slot = home(address);
  while (slots_[slot].address && slots_[slot].address != address) slot = (slot + 1) & (capacity() - 1);
  return slot;
}

bool BlockTable::insert(const Block& block) {
  if (3 * size_ >= 2 * capacity() && !resize(slots_ ? bits_ + 1 : kLeastBits)) return false;
  slots_[find(block.address)] = block;
  count(block.address, +1);
  ++size_;
  return true;
}

Block BlockTable::take(std::uintptr_t address) {
  if (size_ == 0) return {};
  const std::size_t slot = find(address);
  const Block block = slots_[slot];
  if (block.address) erase(slot);
  return block;
}

void BlockTable::erase(std::size_t gap) {
  count(slots_[gap].address, -1);
  --size_;
  const std::size_t mask = capacity() - 1;
  for (std::size_t slot = (gap + 1) & mask; slots_[slot].address; slot = (slot + 1) & mask) {
    if (((slot - home(slots_[slot].address)) & mask) >= ((slot - gap) & mask)) {
      slots_[gap] = slots_[slot];
      gap = slot;
    }
  }
  slots_[gap] = {};
}

void BlockTable::shrink() {
  int bits = kLeastBits;
  while ((std::size_t{1} << bits) < 4 * size_) ++bits;
  if (bits < bits_) resize(bits);
}

bool BlockTable::resize(int bits) {
  void* pages = mmap(nullptr, sizeof(Block) << bits, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return false;
  Block* const old = slots_;
  const std::size_t old_capacity = capacity();
  slots_ = static_cast<Block*>(pages);
  bits_ = bits;
  for (std::size_t slot = 0; slot < old_capacity; ++slot) {
    if (old[slot].address) slots_[find(old[slot].address)] = old[slot];
  }
  if (old) munmap(old, old_capacity * sizeof(Block));
  return true;
}

}  // namespace leakcheck

#endif
