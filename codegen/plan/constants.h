// The read-only memory of one or more plans: their constants, packed, each stored once.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/plan/program.h"

namespace tracefuse::plan {

class ConstantPool {
 public:
  // The byte offset of a constant buffer. Adding them in the order of their use lets a kernel's
  // prefetches run on into the next kernel's weights.
  int64_t Add(const Buffer& constant);

  int64_t bytes() const { return bytes_; }
  size_t count() const { return entries_.size(); }
  // Writes one constant, and the padding after it, into the pool's memory at `base`.
  void Write(size_t entry, std::byte* base) const;

 private:
  std::vector<Buffer> entries_;  // With their offsets as positions.
  absl::flat_hash_map<size_t, std::vector<size_t>> by_hash_;
  int64_t bytes_ = 0;
};

// The share of the lines of these packed bytes that Packing::flags_lines would flag, from a sample.
double ShareThatMaySaturate(const Tensor& weights, const Packing& packing);

}  // namespace tracefuse::plan
