// What the standard's attention ops and ONNX Runtime's share.
#pragma once

#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {

// [batch, length, heads * width] as [batch, heads, length, width], and back.
Value SplitHeads(const Value& x, const Input& heads);
Value JoinHeads(const Value& x);

// The scaled products [batch, heads, queries, keys]. Neighbouring heads of the queries may share
// one of the keys. A scale of 0 stands for one over the root of the width.
Value Scores(const Value& queries, const Value& keys, float scale);
// Scores squeezed into (-cap, cap), unless that is 0.
Value Capped(const Value& scores, float cap);
// The sums of `values` by those weights, with heads shared in the same way.
Value Mixed(const Value& weights, const Value& values);

// How far each key lies ahead of each query, [queries, keys], where the first query is at position
// `offset`. An offset [batch, 1, 1, 1] gives [batch, 1, queries, keys].
Value Leads(const Value& scores, const Value& offset);

// Rotates pairs of elements along the last axis, as many pairs as `cos` has elements there. A pair
// is neighbours if `interleaved`, and otherwise one element from each half.
Value Rotated(const Value& x, const Value& cos, const Value& sin, bool interleaved);

}  // namespace tracefuse::onnx
