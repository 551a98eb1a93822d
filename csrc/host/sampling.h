// Which blocks are recorded, and for how many bytes each one stands.
#pragma once

#include <time.h>

#include <algorithm>
#include <cmath>

#include "hashing.h"
#include "thread_state.h"

namespace leakcheck {

// In (0, 1]. The generator is the thread's own, so the program's random numbers are left alone.
inline double uniform() {
  std::uint64_t& state = this_thread.random;
  if (state == 0) {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    state = mix(reinterpret_cast<std::uintptr_t>(&state), now.tv_sec * 1000000000ull + now.tv_nsec);
  }
  state += kGoldenRatio;
  return static_cast<double>((mix(mix(state, state >> 32), 1) >> 11) + 1) * 0x1p-53;
}

// Gaps are exponential: a fixed one would fall in step with a loop, and pick the same allocation every time.
inline void draw_gap(std::uint64_t interval) {
  this_thread.interval = interval;
  this_thread.until_sample = static_cast<std::int64_t>(-std::log(uniform()) * static_cast<double>(interval));
}

// Whether a block is picked. An interval of 0 picks all.
inline bool is_sampled(std::uint64_t size, std::uint64_t interval) {
  if (size >= interval) return true;
  if (this_thread.interval != interval) draw_gap(interval);
  this_thread.until_sample -= static_cast<std::int64_t>(size);
  if (this_thread.until_sample >= 0) return false;
  draw_gap(interval);
  return true;
}

// With the header and rounding of glibc's allocator or CPython's. They are a fifth of a heap of small blocks.
inline std::uint64_t size_on_heap(std::uint64_t size, bool is_python) {
  const bool has_header = !is_python || size > 512;
  return has_header ? std::max<std::uint64_t>((size + 8 + 15) & ~15ull, 32) : (size + 15) & ~15ull;
}

// What a sampled block takes on the heap, divided by the chance that it was picked. Any other counts as its size.
inline std::uint64_t weight_of(std::uint64_t size, std::uint64_t interval, bool is_python) {
  if (size >= interval) return size;
  const double chance = -std::expm1(-static_cast<double>(size) / static_cast<double>(interval));
  return static_cast<std::uint64_t>(static_cast<double>(size_on_heap(size, is_python)) / chance + 0.5);
}

}  // namespace leakcheck
