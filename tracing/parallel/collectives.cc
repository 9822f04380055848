#include "tracing/parallel/collectives.h"

#include <algorithm>

#include "graph/ir/collective.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/function.h"
#include "tracing/transforms/tape.h"

namespace tracefuse {
namespace {

// Copying a tensor of this size into a bucket and out again takes about as long as a collective
// waits for its replicas.
constexpr int64_t kMaxBucketedBytes = 256 << 10;
// Larger buckets gain nothing more, and would leave the cache.
constexpr int64_t kMaxBucketBytes = 4 << 20;

Value Exchange(const char* op, const Input& x, AttrMap attrs = {}) {
  const std::vector<Tensor> keys = CollectiveKeys(ReplicaCount());
  return Call(op, {x, keys[0], keys[1], keys[2]}, std::move(attrs));
}

AttrMap AttrsOf(Reduction reduction) {
  const char* merge = reduction == Reduction::kMin   ? "Min"
                      : reduction == Reduction::kMax ? "Max"
                                                     : "Add";
  return {{"merge_op", std::string(merge)},
          {"final_op", std::string(reduction == Reduction::kMean ? "Div" : "Id")}};
}

// The positions of values that are reduced as one.
struct Bucket {
  DType dtype;
  int64_t bytes;
  std::vector<size_t> members;
};

std::vector<Bucket> FillBuckets(const Values& values) {
  std::vector<Bucket> buckets;
  for (size_t i = 0; i < values.size(); ++i) {
    const Value& x = values[i];
    const int64_t bytes =
        x.shape().is_static() ? ElementCount(x.dims()) * SizeOf(x.dtype()) : INT64_MAX;
    const auto has_room = [&](const Bucket& bucket) {
      return bucket.dtype == x.dtype() && bucket.bytes + bytes <= kMaxBucketBytes;
    };
    const bool is_small = bytes <= kMaxBucketedBytes;
    auto bucket = is_small ? std::ranges::find_if(buckets, has_room) : buckets.end();
    if (bucket == buckets.end()) bucket = buckets.insert(bucket, {x.dtype(), 0});
    bucket->bytes += is_small ? bytes : kMaxBucketBytes + 1;
    bucket->members.push_back(i);
  }
  return buckets;
}

// TensorFlow has one op for the sender and another for the receivers.
Value TraceBroadcast(const Value& x, int root) {
  const std::vector<Tensor> keys = CollectiveKeys(ReplicaCount());
  const auto send = [&] { return Call("CollectiveBcastSendV2", {x, keys[0], keys[1], keys[2]}); };
  const auto receive = [&] {
    return Call("CollectiveBcastRecvV2", {keys[0], keys[1], keys[2], ShapeOf(x)},
                {{"T", x.dtype()}});
  };
  return Cond(Equal(ReplicaId(), root), send, receive)[0];
}

// The same without compiling that branch for every call.
Value RunBroadcast(EagerContext& context, const Value& x, int root) {
  const int count = ReplicaCount();
  const auto work = [&](const internal::Site&,
                        absl::Span<const Tensor> in) -> absl::StatusOr<std::vector<Tensor>> {
    if (!IsNumeric(in[0].dtype())) return InvalidArgument("cannot broadcast ", in[0].dtype());
    TRACEFUSE_ASSIGN_OR_RETURN(const Tensor result,
                               RunCollective({.kind = Collective::Kind::kBroadcast,
                                              .group_size = count,
                                              .dtype = in[0].dtype(),
                                              .dims = in[0].dims(),
                                              .sends = in[1].IntAt(0) == root},
                                             in[0]));
    return std::vector{result};
  };
  const absl::StatusOr<Values> results =
      context.Compute({x, ReplicaId()}, internal::Reach::kOtherReplicas, work);
  return results.ok() ? results->front() : ToValue(results.status());
}

}  // namespace

absl::StatusOr<Reduction> ReductionFromName(absl::string_view name) {
  constexpr absl::string_view kNames[] = {"sum", "mean", "min", "max"};
  const auto* found = std::ranges::find(kNames, name);
  if (found != std::end(kNames)) return static_cast<Reduction>(found - kNames);
  return InvalidArgument("there is no reduction '", name,
                         "'; they are 'sum', 'mean', 'min' and 'max'");
}

int ReplicaCount() {
  const Context* context = Context::Current();
  return context != nullptr ? context->replicas().count : 1;
}

Value ReplicaId() {
  const Context* context = Context::Current();
  return context != nullptr && context->replicas().ids ? context->replicas().ids
                                                       : Scalar(0, DType::kInt32);
}

Value AllReduce(const Input& x, Reduction reduction) {
  // Alone, the function stays one cluster, and can be compiled ahead of time.
  return ReplicaCount() == 1 ? Identity(x) : Exchange("CollectiveReduceV2", x, AttrsOf(reduction));
}

Values AllReduce(const Values& values, Reduction reduction) {
  if (ReplicaCount() == 1) return values;
  Values reduced(values.size());
  for (const Bucket& bucket : FillBuckets(values)) {
    if (bucket.members.size() == 1) {
      reduced[bucket.members[0]] = AllReduce(values[bucket.members[0]], reduction);
      continue;
    }
    Values flat;
    Dims sizes;
    for (const size_t i : bucket.members)
      flat.push_back(Reshape(values[i], Dims{sizes.emplace_back(ElementCount(values[i].dims()))}));
    const Values parts = CallMulti("SplitV", {AllReduce(Concat(flat, 0), reduction), sizes, 0},
                                   {{"num_split", std::ssize(sizes)}});
    for (size_t j = 0; j < sizes.size(); ++j) {
      const size_t i = bucket.members[j];
      reduced[i] = Reshape(parts[std::min(j, parts.size() - 1)], values[i].dims());
    }
  }
  return reduced;
}

Value AllGather(const Input& x) { return Exchange("CollectiveGatherV2", x); }

Value ReduceScatter(const Input& x, Reduction reduction) {
  return Exchange("CollectiveReduceScatterV2", x, AttrsOf(reduction));
}

Value BroadcastFrom(const Input& input, int root) {
  if (root < 0 || root >= ReplicaCount()) {
    return internal::Failures(
        1, InvalidArgument("there is no replica ", root, " among ", ReplicaCount()))[0];
  }
  const Value x = input.As();
  if (ReplicaCount() == 1) return Identity(x);
  EagerContext* context = internal::CurrentEagerContext();
  const Value y = context != nullptr ? RunBroadcast(*context, x, root) : TraceBroadcast(x, root);
  if (!IsFloat(x.dtype())) return y;
  return CustomGradient({x}, {y}, [root](const Values& dy) {
    return Values{Select(Equal(ReplicaId(), root), AllReduce(dy[0]), 0)};
  })[0];
}

}  // namespace tracefuse
