#pragma once

#include <stdexcept>

namespace leakcheck {

// Something is not as this reader expects. The caller falls back to TensorFlow's public figure.
struct Doubt : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace leakcheck
