// Primitives for variable dims: sizes as values, arithmetic on those, and checks of them.
#pragma once

#include <optional>
#include <string>

#include "graph/base/size.h"
#include "graph/ir/builder.h"

namespace tracefuse::prim {

// A tensor of sizes over a common denominator. It is a constant unless one of them varies.
Value Sizes(DType dtype, Dims dims, Dims sizes, int64_t denominator = 1);
inline Value Size(int64_t size) { return Sizes(DType::kInt64, {}, {size}); }
// Whether the value follows from the variable dims alone, as a constant does.
bool IsKnown(const Value& x);

// Fails the call if the integer scalar is outside the variable's range.
void SetSize(int64_t variable, const Value& size);

// Fail the call unless that holds, or the compilation if it never can. `what` ends the message.
void CheckAtMost(Dim a, Dim b, const std::string& what);
void CheckEqual(Dim a, Dim b, const std::string& what);

// `x` with dims that must equal its own, though they are other expressions. Dims that plainly
// differ are left for the next shape rule to report.
Value Conform(const Value& x, const Dims& dims);

// Whether a list among the attrs holds a size that varies.
bool Varies(const AttrMap& attrs);

// The checked primitive's result as sizes, if its inputs are known and that is exact.
std::optional<Value> FoldSizes(const NodeSpec& spec);

}  // namespace tracefuse::prim
