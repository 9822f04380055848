// What the lowerings of products and convolutions share.
#pragma once

#include "codegen/plan/lower/fusion.h"
#include "graph/primitives/narrow_forms.h"

namespace tracefuse::plan {

// A matrix's element, by batch, row and column.
using PointOf = std::function<Point(const Index&, const Index&, const Index&)>;

// What a micro-kernel reads: `value` as `dtype`, plus an offset that moves it into a byte's range.
struct Operand {
  // In the dtype that it accumulates in.
  Operand(const Value& x) : value(x), dtype(ComputeDType(x.dtype())) {}

  Value value;
  DType dtype;
  int offset = 0;
};

// How a product of narrow numbers is computed.
struct Narrow {
  const MicroKernel* kernel = nullptr;
  Operand left;
  std::optional<prim::Blocks> right_blocks;
  Value left_scales;  // If the left operand is in the same blocks.
};

struct Product {
  int64_t batches = 1;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  std::function<std::pair<BufferId, Index>(const Index&, const Index&, const Index&)> left;
  Value right;
  PointOf right_point;
  DType dtype = DType::kInvalid;   // Of the result.
  std::optional<Narrow> narrow;    // `right` is then the stored weights.
  bool batch_is_outermost = true;  // The result is [batch][row][column], else [row][batch][column].
  // On a GPU: whether the left operand's element, by row and level, is inside the image.
  std::function<ExprId(Stage&, const Index&, const Index&)> left_guard;
  // The sizes of the axes that the batch and the rows run over, and those of the depth and columns.
  Dims batch_sizes;
  Dims row_sizes;
  int64_t depth_size = 0;
  int64_t column_size = 0;
  bool is_masked = false;  // As HasMaskedWeights finds.
};

// Where the right operand's elements are, as a function of three variables.
struct RightView {
  Value value;
  std::optional<Packing> strides;  // If the address is linear in the level and the column.
  // The batch's part of the address, over variable 0, if that is not linear. Heads that share their
  // keys have such an address.
  std::optional<Index> batch_offset;
};

RightView ViewRight(Fusion& fusion, const Product& p);

// The operand in a dense buffer of `dims`, where it starts at `low` and has zeros round it.
BufferId StoreOperand(Fusion& fusion, const Operand& operand, const Dims& dims, const Dims& low);
BufferId StoreOperand(Fusion& fusion, const Operand& operand);
// Sets `p.left`. It reads `x` through its views, so that transposes and slices cost nothing.
void ReadLeft(Fusion& fusion, Product& p, Value x, const PointOf& point_of);

// Limits the axes of `sizes`, which `position` runs over together.
void LimitAxes(Fusion& fusion, Stage& stage, const Index& position, DimsView sizes);
Contraction AddLoops(Fusion& fusion, Stage& stage, const Product& p);
// Makes the stage the contraction `c`, or a map that reduces along the depth. Any correction is
// added to each sum.
void AddSum(Fusion& fusion, Stage& stage, const Product& p, const Contraction& c,
            bool inner_products, BufferId result, ExprId correction = kNone);
void LowerProduct(Fusion& fusion, const Product& p, const char* label, BufferId result);

// In narrow_products.cc. The first sets `p.narrow` if a micro-kernel suits the node's operands. The
// left one's levels lie in runs of `run`.
void ChooseNarrowKernel(Fusion& fusion, const Node& node, Product& p, int64_t run);
void LowerNarrowProduct(Fusion& fusion, const Product& p, const char* label, BufferId result);
// Whether they are uint8 numbers below 16.
bool HoldsNibbles(const Tensor& numbers);

// In gpu_products.cc.
void LowerGpuProduct(Fusion& fusion, const Product& p, const char* label, BufferId result);

// In masked_attention.cc. Whether the left operand is long attention's weights, after a mask.
bool HasMaskedWeights(const Node& dot, const Product& p);

// Adds the stages that find which levels each row needs. `Apply` has the product keep to those.
class WeightBounds {
 public:
  WeightBounds(Fusion& fusion, const Product& p);
  void Apply(Stage& stage, Contraction& c) const;

 private:
  BufferId taint_;
  BufferId firsts_;
  BufferId lasts_;
};

// In convolutions.cc.
void LowerConvolution(Fusion& fusion, const Node& node, BufferId result);

}  // namespace tracefuse::plan
