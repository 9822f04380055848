// TensorFlow's collective ops. They run on the host, through the communicator of a replica's
// thread.
#include <atomic>

#include "graph/ir/collective.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

using Kind = Collective::Kind;
using Merge = Collective::Merge;
using Tensors = absl::Span<const Tensor>;

constexpr char kKeys[] = "static group_size: int32, group_key: int32, instance_key: int32";
constexpr char kMerging[] = "T: real, merge_op: 'Min'|'Max'|'Mul'|'Add', final_op: 'Id'|'Div'";

Merge MergeOf(const AttrMap& attrs) {
  const std::string& name = attrs.String("merge_op");
  if (name.empty()) return Merge::kNone;
  return name == "Add"   ? Merge::kAdd
         : name == "Mul" ? Merge::kMul
         : name == "Min" ? Merge::kMin
                         : Merge::kMax;
}

absl::StatusOr<std::vector<Tensor>> Run(const Collective& collective, const Tensor& input) {
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor result, RunCollective(collective, input));
  return std::vector{std::move(result)};
}

HostKernel Kernel(Kind kind) {
  return [kind](const AttrMap& attrs, Tensors inputs) {
    const bool merges = kind == Kind::kAllReduce || kind == Kind::kReduceScatter;
    return Run(
        {kind, merges ? MergeOf(attrs) : Merge::kNone, merges && attrs.String("final_op") == "Div",
         inputs[1].IntAt(0), inputs[0].dtype(), inputs[0].dims(), kind == Kind::kBroadcast},
        inputs[0]);
  };
}

int64_t GroupSize(const Value& size) {
  WithRank(size, 0);
  const int64_t known = KnownSize(size, "the group's size");
  Require(known != 0, "the group is empty");
  return known;
}

// Another collective among the same replicas.
Value Again(Op op, const char* name, const Value& x, AttrMap attrs = {}) {
  const std::vector<Tensor> keys = CollectiveKeys(1);
  return Call(name, {x, op[1], op[2], keys[2]}, std::move(attrs));
}

AttrMap Merging(const char* merge_op, const std::string& final_op = "Id") {
  return {{"merge_op", std::string(merge_op)}, {"final_op", final_op}};
}

// What is differentiated is the sum over all replicas of their targets. `dy` is that sum's gradient
// for the whole reduced tensor, which `y` gives.
Value ReductionGradient(Op op, const Value& dy, absl::FunctionRef<Value()> y) {
  const Merge merge = MergeOf(op.attrs);
  const bool divides = op.attrs.String("final_op") == "Div";
  Require(merge != Merge::kMul && (merge == Merge::kAdd || !divides),
          "this reduction has no gradient");
  if (merge == Merge::kAdd) return divides ? dy / Cast(op[1], dy.dtype()) : dy;
  const Value won = Cast(Equal(op[0], y()), dy.dtype());
  return won * dy / Again(op, "CollectiveReduceV2", won, Merging("Add"));
}

}  // namespace

std::string Collective::Describe() const {
  constexpr const char* kKinds[] = {"an all-reduce", "an all-gather", "a reduce-scatter",
                                    "a broadcast"};
  constexpr const char* kMerges[] = {"", "sum", "product", "min", "max"};
  std::string how = kMerges[static_cast<int>(merge)];
  if (divides) how = merge == Merge::kAdd ? "mean" : how + ", divided";
  return Cat(kKinds[static_cast<int>(kind)], how.empty() ? "" : " (" + how + ")", " of ", dtype,
             Shape(dims), " among ", group_size);
}

Communicator*& Communicator::OfThisThread() {
  thread_local Communicator* communicator = nullptr;
  return communicator;
}

absl::StatusOr<Tensor> RunCollective(const Collective& collective, const Tensor& input) {
  if (Communicator* communicator = Communicator::OfThisThread())
    return communicator->Exchange(collective, input);
  if (collective.group_size == 1 && input.dtype() != DType::kInvalid) return input;
  return InvalidArgument(collective.Describe(), " needs a parallel device");
}

std::vector<Tensor> CollectiveKeys(int64_t group_size) {
  static std::atomic<uint32_t> instances = 0;
  const auto size = static_cast<int32_t>(group_size);
  return {Tensor::Scalar(size), Tensor::Scalar(size),
          Tensor::Scalar(static_cast<int32_t>(++instances & INT32_MAX))};
}

void RegisterCollectiveOps(OpLibrary& ops) {
  const auto define = [&](const char* name, const char* attrs, Kind kind) {
    return ops.Define(name, Cat("(input: T, ", kKeys, ") -> data: T; ", attrs))
        .Shape([](Op op) {
          GroupSize(op[1]);
          return op[0].shape();
        })
        .Host(Kernel(kind))
        .Stateful()
        .HasEffect();
  };
  define("CollectiveReduceV2", kMerging, Kind::kAllReduce).Gradient([](Op op, Value y, Value dy) {
    return ReductionGradient(op, Again(op, "CollectiveReduceV2", dy, Merging("Add")),
                             [&] { return y; });
  });
  define("CollectiveReduceScatterV2", kMerging, Kind::kReduceScatter)
      .Shape([](Op op) {
        const int64_t size = GroupSize(op[1]);
        if (!HasRankAtLeast(op[0], 1)) return Shape();
        return Shape(
            With(op[0].dims(), 0,
                 size == kUnknownDim ? size : DivideDims(op[0].dim(0), size, "the first dim")));
      })
      .Gradient([](Op op, Value y, Value dy) {
        return ReductionGradient(op, Again(op, "CollectiveGatherV2", dy),
                                 [&] { return Again(op, "CollectiveGatherV2", y); });
      });
  define("CollectiveGatherV2", "T: numeric", Kind::kAllGather)
      .Shape([](Op op) {
        const int64_t size = GroupSize(op[1]);
        if (!HasRankAtLeast(op[0], 1)) return Shape();
        return Shape(With(op[0].dims(), 0, MultiplyDims(op[0].dim(0), size)));
      })
      .Gradient([](Op op, Value, Value dy) {
        return Again(op, "CollectiveReduceScatterV2", dy, Merging("Add"));
      });
  // The receivers have no input to give a gradient to, so tracing/parallel gives the pair one.
  define("CollectiveBcastSendV2", "T: numeric", Kind::kBroadcast);
  ops.Define("CollectiveBcastRecvV2",
             Cat("(", kKeys, ", static shape: Tshape) -> data: T; T: numeric, Tshape: index"))
      .Shape([](Op op) {
        GroupSize(op[0]);
        return HeldShape(op[3]);
      })
      .Host([](const AttrMap& attrs, Tensors inputs) {
        return Run({.kind = Kind::kBroadcast,
                    .group_size = inputs[0].IntAt(0),
                    .dtype = attrs.Get<DType>("T"),
                    .dims = inputs[3].ToInts()},
                   {});
      })
      .Stateful()
      .HasEffect()
      .NoGradient();
}

}  // namespace tracefuse
