// Functions that add primitives to the current builder. graph/ir/primitive.h says what they
// compute.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/ir/builder.h"

namespace tracefuse::prim {

// "add" for Primitive::kAdd.
absl::string_view Name(Primitive primitive);

// Any elementwise primitive without attrs. The operands are first broadcast, as NumPy does.
Value Elementwise(Primitive primitive, Values operands);
Value Convert(Value x, DType dtype);
Value Bitcast(Value x, DType dtype);

// These return `x` itself where they would change nothing.
Value Iota(DType dtype, Dims dims, int axis);
Value Broadcast(Value x, Dims dims);  // First adds leading dims, as NumPy does.
Value Reshape(Value x, Dims dims);
Value Transpose(Value x, Dims permutation);
Value Slice(Value x, Dims starts, Dims strides, Dims dims);
Value Pad(Value x, Value scalar, Dims low, Dims high);
Value Concat(Values parts, int axis);
Value Gather(Value x, Value indices, int axis);
Value Scatter(Value x, Value indices, Value updates, Combiner combiner);

// How a window moves over some axes, with one entry for each.
struct Window {
  Dims strides;
  Dims dilations;
  Dims low;
  Dims high;
};

Value Reduce(Value x, Combiner combiner, Dims axes);
Value ReduceWindow(Value x, Combiner combiner, Dims sizes, const Window& window);
Value Scan(Value x, Combiner combiner, int axis);
Value Dot(Value a, Value b);
Value Convolution(Value x, Value filter, const Window& window, int64_t groups,
                  bool skips_padding = false);
Value ArgSort(Value keys, int64_t count);

// The message gets the user's node before it: "node 'lookup' (GatherV2): ...".
void Check(Value holds, Value detail, const std::string& message);
void Print(Value is_wanted, Value numbers, std::string format, int64_t stream);

// The functions may read any enclosing value. Those values, and state that the body returns
// unchanged, become invariants; constants are copied into the graphs that read them.
Values While(const Values& state, const std::function<Value(const Values&)>& cond,
             const std::function<Values(const Values&)>& body);
Values Case(Value index, const std::vector<std::function<Values()>>& branches);

// What a combiner gives for no elements. Tensor::Full turns an infinity into an integer's limit.
double IdentityOf(Combiner combiner, DType dtype);

inline Combiner CombinerOf(const Node& node) {
  return static_cast<Combiner>(node.attrs().Int("combiner"));
}

}  // namespace tracefuse::prim
