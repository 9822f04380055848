#include "graph/ops/update_slice.h"

#include "graph/ops/rules.h"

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

}  // namespace tracefuse
