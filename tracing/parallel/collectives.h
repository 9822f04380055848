// Ops that join the replicas of the current parallel device, eagerly or in a trace. Without such a
// device there is one replica. Every replica must run the same ones, in the same order.
//
// Gradients are those of the sum, over all replicas, of their targets.
#pragma once

#include "graph/ops/functions.h"

namespace tracefuse {

enum class Reduction : uint8_t { kSum, kMean, kMin, kMax };
// "sum", "mean", "min" or "max".
absl::StatusOr<Reduction> ReductionFromName(absl::string_view name);

int ReplicaCount();
// An int32 scalar.
Value ReplicaId();

// Every replica gets the same bits, and so does every run on a device of the same make.
Value AllReduce(const Input& x, Reduction reduction = Reduction::kSum);
// The same for each of `values`. The small ones of a dtype travel together.
Values AllReduce(const Values& values, Reduction reduction = Reduction::kSum);
// The replicas' values, joined along the first axis.
Value AllGather(const Input& x);
// Each replica's equal part of the first axis of AllReduce(x).
Value ReduceScatter(const Input& x, Reduction reduction = Reduction::kSum);
// The value of the replica `root`. The others give one of the same type.
Value BroadcastFrom(const Input& x, int root = 0);

}  // namespace tracefuse
