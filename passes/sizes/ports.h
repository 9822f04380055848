// How a whole graph of primitives meets its caller: which values are state, and how variable dims
// come in and go out.
#pragma once

#include <string>
#include <vector>

#include "passes/normalize/resolve_state.h"

namespace tracefuse {

// A graph with its parameters and results named.
struct WholeGraph {
  // It takes the inputs, then an int64 vector of `dims` if there are any, and then the state. It
  // gives the outputs, then a vector of `output_sizes` if there are any, and then the next state.
  GraphPtr graph;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<StateValue> state;
  Dims dims;          // The variables that the caller gives.
  Dims output_sizes;  // The outputs' dims that vary, each once.
};

// An output that becomes an input of the next call, by their positions.
struct Feedback {
  size_t input = 0;
  size_t output = 0;
  // Whether it stays an output: always, never, or unless the state grows.
  enum class Keep : uint8_t { kAlways, kNever, kUnlessGrowing } keep = Keep::kUnlessGrowing;
};

// Makes those inputs state, which starts as zeros. A dim that no other input has is then the
// state's own, and starts at 0. An output that appends to such state does so in place:
//
//   next = concat(keys, key)    =>    cache[past] = key;  next = cache[:past + 1]
absl::StatusOr<WholeGraph> FeedBack(const WholeGraph& whole, absl::Span<const Feedback> loops);

// Adds the vectors of sizes, and checks the caller's. `order` lists the variables in the order
// that the caller is to give them, with any others.
absl::StatusOr<WholeGraph> PassSizes(const WholeGraph& whole, DimsView order);

// The same graph for smaller sizes only: each of `dims` ends at its entry of `bounds`.
GraphPtr WithBounds(const Graph& graph, DimsView dims, DimsView bounds);

// Code that is planned for large sizes is slow on small ones, so there is a variant of it for each
// of these bounds, largest first.
std::vector<Dims> VariantBounds(DimsView dims);

}  // namespace tracefuse
