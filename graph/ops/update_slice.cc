#include "graph/ops/update_slice.h"

#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {

// A scatter of rows, which are the trailing axes that the block covers whole.
Value UpdateSlice(const Value& x, const Value& update, const Values& starts) {
  int cut = x.rank();
  while (cut > 0 && update.dim(cut - 1) == x.dim(cut - 1)) --cut;
  if (cut == 0) return update;
  const Dims outer = Part(update.dims(), 0, cut);
  Value rows = Scalar(0, DType::kInt64);
  for (int axis = 0; axis < cut; ++axis)
    rows = rows * x.dim(axis) + Positions(outer, axis, DType::kInt64) +
           Cast(starts[axis], DType::kInt64);
  const Value table =
      prim::Reshape(x, {ElementCount(Part(x.dims(), 0, cut)), ElementCount(Part(x.dims(), cut))});
  return prim::Reshape(ScatterRows(table, prim::Broadcast(rows, outer), update, Combiner::kReplace),
                       x.dims());
}

void RegisterUpdateSlice(OpLibrary& ops) {
  ops.Define(
         "XlaDynamicUpdateSlice(input: T, update: T, indices: Tindices) -> output: T; Tindices: "
         "index")
      .Shape([](Op op) {
        if (op[0].shape().has_rank()) {
          WithRank(op[1], op[0].rank());
          MergeShapes(op[2].shape(), Dims{op[0].rank()});
        }
        return op[0].shape();
      })
      .Lower([](Op op) {
        // A block that would stick out is moved back inside.
        Values starts;
        for (int axis = 0; axis < op[0].rank(); ++axis) {
          prim::CheckAtMost(op[1].dim(axis), op[0].dim(axis), "the update is too large");
          starts.push_back(
              Clip(Index(op[2], {axis}), 0, int64_t{Dim(op[0].dim(axis)) - op[1].dim(axis)}));
        }
        return UpdateSlice(op[0], op[1], starts);
      })
      .Gradient(ByDecomposition)
      .VariableDims();
}

}  // namespace tracefuse
