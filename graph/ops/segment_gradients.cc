// The gradients that TensorFlow stores for SparseSegmentSum and its kin, as for embeddings.
#include "graph/ops/formulas.h"

namespace tracefuse {
namespace {

using Results = std::vector<Counted>;

// The gradient of a sparse segment op: each segment's share goes to the rows that it read.
Value SpreadOverRows(Op op, const Value& rows, const Input& count) {
  Value shares = Gather(op[0], op[2]);
  if (op.def.name.find("Sum") == std::string::npos) {
    const Value sizes = Call("UnsortedSegmentSum", {OnesLike(op[2]), op[2], op[0].dim(0)});
    const Value size = Reshape(Cast(Gather(sizes, op[2]), shares.dtype()),
                               With(Dims(shares.rank(), 1), 0, op[2].dim(0)));
    shares = shares / (op.def.name.find("Mean") != std::string::npos ? size : Sqrt(size));
  }
  AssertThat(All((op[1] >= 0) & (op[1] < Cast(op[3], op[1].dtype()))), "an index is out of range");
  return Call("UnsortedSegmentSum", {shares, rows, count});
}

// Only the rows that were read, and which those are.
Results SpreadOverReadRows(Op op) {
  const auto [read, rows] = DistinctAscending(op[1]);
  const Value wide = Cast(op[0], ComputeDType(op[0].dtype()));
  const Value sums =
      SpreadOverRows({op.def, {wide, op[1], op[2], op[3]}, op.attrs, {}}, rows, op[1].dim(0));
  return {{Cast(sums, op[0].dtype()), read.count}, read};
}

}  // namespace

void RegisterSegmentGradients(OpLibrary& ops) {
  const auto rows = [](Op op, int64_t count) {
    MergeShapes(WithRank(op[1], 1), op[2].shape());
    WithRank(op[3], 0);
    return HasRankAtLeast(op[0], 1) ? With(op[0].dims(), 0, count) : Shape();
  };
  const std::string types = "; T: floating, Tidx: index, Tsegmentids: index";
  for (const std::string kind : {"Sum", "Mean", "SqrtN"}) {
    const std::string head = "(grad: T, indices: Tidx, segment_ids: Tsegmentids, ";
    ByFormula(ops.Define(Cat("SparseSegment", kind, "Grad", head,
                             "static output_dim0: int32) -> output: T", types)),
              [](Op op) { return Values{SpreadOverRows(op, op[1], op[3])}; })
        .InFloat32()
        .Shape([rows](Op op) { return rows(op, KnownSize(op[3], "the number of rows")); });
    WithCountedResults(
        ops.Define(Cat("SparseSegment", kind, "GradV2", head,
                       "dense_output_dim0: int32) -> output: T, sorted_unique_indices: Tidx",
                       types)),
        SpreadOverReadRows)
        .Shape([rows](Op op) {
          return Types{{.shape = rows(op, kUnknownDim)}, {.shape = Shape::OfRank(1)}};
        })
        .Gradient([kind](Op op, const Values& ys, const Values& dys) {
          return Values{
              Call(Cat("SparseSegment", kind, "WithNumSegments"),
                   {dys[0], CountBelow(ys[1], op[1]), op[2], Index(ShapeOf(op[0]), {0})})};
        });
  }
}

}  // namespace tracefuse
