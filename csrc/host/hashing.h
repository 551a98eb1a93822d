#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace leakcheck {

constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

inline std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * kGoldenRatio;
  return hash ^ (hash >> 29);
}

inline std::uint64_t mix(std::uint64_t hash, std::string_view text) {
  hash = mix(hash, text.size());
  for (; text.size() >= 8; text.remove_prefix(8)) {
    std::uint64_t word;
    std::memcpy(&word, text.data(), 8);
    hash = mix(hash, word);
  }
  std::uint64_t rest = 0;
  for (unsigned char byte : text) rest = rest << 8 | byte;
  return mix(hash, rest);
}

}  // namespace leakcheck
