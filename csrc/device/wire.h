// Just enough of the protocol buffer wire format to read a memory map. A protobuf library of our own would
// have to match the one inside TensorFlow.
#pragma once

#include <cstdint>
#include <string_view>

#include "doubt.h"

namespace leakcheck {

class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  // Steps to the next field, which sets `number` and one of `integer` and `bytes`. False at the end.
  bool next() {
    if (rest_.empty()) return false;
    const std::uint64_t tag = varint();
    number = tag >> 3;
    integer = 0;
    bytes = {};
    switch (tag & 7) {
      case 0: integer = varint(); break;
      case 1: take(8); break;
      case 2: bytes = take(varint()); break;
      case 5: take(4); break;
      default: throw Doubt("the memory map has a field of an unknown type");
    }
    return true;
  }

  std::uint64_t number = 0;
  std::uint64_t integer = 0;
  std::string_view bytes;

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) throw Doubt("the memory map is cut short");
    const std::string_view taken = rest_.substr(0, static_cast<std::size_t>(size));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(take(1)[0]);
      value |= std::uint64_t{byte & 0x7fu} << shift;
      if (byte < 0x80) return value;
    }
    throw Doubt("the memory map has an overlong number");
  }

  std::string_view rest_;
};

}  // namespace leakcheck
