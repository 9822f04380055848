// The arithmetic of collectives. Internal.
#pragma once

#include "graph/ir/collective.h"

namespace tracefuse::internal {

// Merges the elements [begin, end) of `parts`, always from the first part to the last, divides them
// and writes them to the same elements of `out`. The dtype is real.
void Reduce(Collective::Merge merge, DType dtype, absl::Span<const std::byte* const> parts,
            int64_t begin, int64_t end, int64_t divisor, std::byte* out);

// The `index`th of `count` equal parts of the first axis, sharing the elements of `whole`.
Tensor PartOf(const Tensor& whole, int64_t index, int64_t count);

}  // namespace tracefuse::internal
