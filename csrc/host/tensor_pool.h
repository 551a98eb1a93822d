// Records the tensors inside TensorFlow's CPU pool as blocks of their own.
//
// With oneDNN on, as it is on most servers, every tensor of 256 KiB or more comes from that pool. With CPU statistics
// on, all do. The pool calls malloc only to double its size, so a leak inside it would otherwise go unseen.
#pragma once

#include <vector>

#include "slots.h"

namespace leakcheck {

// The entries of the pool's table of virtual methods. There are none in any other library.
std::vector<Slot> find_pool_slots(const LoadedLibrary& library);

}  // namespace leakcheck
