// Ops that draw random numbers, and the stateless ops that stand for them once they have a seed.
#pragma once

#include "graph/ir/graph.h"

namespace tracefuse {

// Whether the op gives other numbers each time that it runs, as RandomUniform does.
bool IsRandom(const NodeSpec& node);

// Whether such an op has a seed, and so draws the same numbers in every process. Those without one
// are seeded by the operating system.
bool HasSeed(const NodeSpec& random);

// Whether the graph, or one nested in it, has such an op.
bool DrawsRandomNumbers(const Graph& graph);

// The stateless form of such an op, whose types must be set. `seed` is an int64[2].
NodeSpec Seeded(NodeSpec random, Value seed);

// A seed for Seeded() that is the same for ops whose own seeds are equal.
Dims OwnSeed(const NodeSpec& random);

// How far TensorFlow moves an op's stream on for each number that it draws.
inline constexpr int64_t kRandomStreamSkip = 256;

// The stateless form that gives what TensorFlow's op does once it has drawn `drawn` numbers, an
// int64 scalar. It adds what that needs to the current builder.
NodeSpec Resumed(NodeSpec random, const Value& drawn);

// By how much `drawn` goes up when the op gives this result.
Value NumbersDrawn(const NodeSpec& random, const Value& result);

// A seed that differs between calls and between processes.
int64_t SystemSeed();

}  // namespace tracefuse
