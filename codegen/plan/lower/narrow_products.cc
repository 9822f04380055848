// Products whose weights stay narrow. The operands' forms (graph/primitives/narrow_forms.h) and the
// target choose a micro-kernel, and the left operand is stored as that reads it:
//
//   dot(convert(x: uint8) - 3, convert(w: int8))
//     =>    on AVX2:  (x - 3 as int16) * w           with VNNI:  x * w - 3 * (w's column sums)
#include <algorithm>
#include <cstring>

#include "codegen/plan/constants.h"
#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/contractions.h"

namespace tracefuse::plan {
namespace {

using enum DType;
using Method = MicroKernel::Method;

constexpr int64_t kPanelColumns = kCacheLineBytes / 4;

// `x` as the kernel's left operand, if that can hold it.
std::optional<Operand> AsLeft(const Value& x, DType dtype, bool may_shift, const JitOptions& jit) {
  Operand left(x);
  left.dtype = dtype;
  if (IsFloat(x.dtype()) || IsFloat(dtype)) {
    const bool rounds = dtype == kBFloat16 && x.dtype() == kFloat32 && jit.precision == "bf16";
    return rounds || dtype == x.dtype() || dtype == ComputeDType(x.dtype()) ? std::optional(left)
                                                                            : std::nullopt;
  }
  // Padding is zeros.
  prim::Range range = prim::IntegerRange(x);
  range = {std::min<int64_t>(range.low, 0), std::max<int64_t>(range.high, 0)};
  const prim::Range room = prim::RangeOf(dtype);
  if (!range.IsWithin(room)) {
    if (!may_shift || SizeOf(dtype) > 1 || range.high - range.low > room.high - room.low)
      return std::nullopt;
    left.offset = static_cast<int>(room.low - range.low);
  }
  if (x.node()->primitive() == Primitive::kConvert && x.node()->input(0).dtype() == dtype)
    left.value = x.node()->input(0);
  return left;
}

// `run` is the length of the runs of the depth that no step may cross.
std::optional<Narrow> Choose(const Node& node, const Product& p, const RightView& view,
                             const std::optional<prim::Blocks>& blocks, int64_t run,
                             const Options& options) {
  std::optional<prim::Blocks> left = blocks ? prim::AsBlocks(node.input(0), 0) : std::nullopt;
  if (left && (left->size != blocks->size || left->zeros)) left.reset();
  const Tensor& weights = *view.value.constant();
  Packing packing = *view.strides;
  packing.panel = kPanelColumns;
  const bool has_nibbles = HoldsNibbles(weights);
  for (const MicroKernel& kernel : AllMicroKernels()) {
    // Few weights are widened while compiling, which also halves the sums to be added up.
    const bool widens = weights.dtype() == kInt8 && PrefersWidenedWeights(p.depth, p.columns);
    const bool holds_weights = kernel.method == Method::kPairs
                                   ? widens || weights.dtype() == kInt16
                                   : kernel.right == weights.dtype() &&
                                         (kernel.right_bits > 4 || (has_nibbles && blocks)) &&
                                         !(widens && kernel.method == Method::kWidenedQuads);
    if (!holds_weights || (kernel.features & ~options.target.features) != 0 ||
        run % kernel.levels != 0)
      continue;
    if (kernel.method == Method::kGuardedQuads &&
        ShareThatMaySaturate(weights, packing) > kMostSaturatingShare)
      continue;
    const bool has_numbers = left && IsInteger(kernel.left);
    if (const auto operand =
            AsLeft(has_numbers ? left->numbers : node.input(0), kernel.left, !blocks, options.jit))
      return Narrow{&kernel, *operand, blocks, has_numbers ? left->scales : Value()};
  }
  return std::nullopt;
}

BufferId AddPacked(Fusion& fusion, DType dtype, const Tensor& tensor, const Packing& packing,
                   int64_t size) {
  return fusion.program().AddBuffer({.space = Buffer::Space::kConstant,
                                     .dtype = dtype,
                                     .size = size,
                                     .contents = tensor,
                                     .packing = packing});
}

// The float that one block of the depth adds: (sum - zero * the left's sum) * scales.
class BlockTerm {
 public:
  BlockTerm(Fusion& fusion, const Product& p)
      : fusion_(fusion),
        p_(p),
        blocks_(*p.narrow->right_blocks),
        count_(p.depth / blocks_.size),
        // Nibbles that become floats are first made signed, so that less has to cancel.
        applied_zero_(p.narrow->kernel->method == Method::kWidenWord ? 8 : 0) {
    const Tensor* zeros = blocks_.zeros ? prim::ShownConstant(blocks_.zeros) : nullptr;
    if (zeros == nullptr || zeros->size() == 1) only_zero_ = zeros ? zeros->DoubleAt(0) : 0;
    if (only_zero_ != applied_zero_) left_sums_ = AddLeftSums();
  }

  ExprId At(Stage& stage, const Index& row, const Index& block, const Index& column) const {
    const auto op = [&](Primitive primitive, ExprId a, ExprId b) {
      return stage.Op(primitive, kFloat32, {a, b});
    };
    const auto fused_product = [&](ExprId a, ExprId b) {
      const ExprId product = op(Primitive::kMul, a, b);
      stage.exprs[product].contracts = true;
      return product;
    };
    ExprId sum = stage.Convert(
        stage.Add({.kind = Expr::Kind::kAccumulator, .dtype = p_.narrow->kernel->sum()}), kFloat32);
    if (left_sums_ != kNone) {
      const ExprId zero = only_zero_
                              ? stage.Literal(kFloat32, *only_zero_ - applied_zero_)
                              : op(Primitive::kSub, LoadPacked(stage, blocks_.zeros, block, column),
                                   stage.Literal(kFloat32, applied_zero_));
      sum = op(Primitive::kSub, sum,
               fused_product(zero, stage.Load(kFloat32, left_sums_, row * count_ + block)));
    }
    ExprId scale = LoadPacked(stage, blocks_.scales, block, column);
    if (const Value& left = p_.narrow->left_scales) {
      const ExprId own = stage.Load(left.dtype(), fusion_.Stored(left), row * count_ + block);
      scale = op(Primitive::kMul, scale, stage.Convert(own, kFloat32));
    }
    return fused_product(sum, scale);
  }

 private:
  BufferId AddLeftSums() const {
    const BufferId sums = fusion_.AddTemporary(kFloat32, p_.rows * count_);
    fusion_.AddMap("sum", sums, {p_.rows, count_}, [&](const Site& site) {
      Stage& stage = *site.stage;
      LimitAxes(fusion_, stage, site.point[0], p_.row_sizes);
      const VarId level = stage.AddVar(blocks_.size);
      const auto [buffer, address] =
          p_.left(0, site.point[0], site.point[1] * blocks_.size + stage.At(level));
      const DType dtype = p_.narrow->kernel->sum();
      const ExprId term = stage.Convert(stage.Load(p_.narrow->left.dtype, buffer, address), dtype);
      return stage.Convert(
          stage.Add(
              {.kind = Expr::Kind::kReduce, .dtype = dtype, .operands = {term}, .vars = {level}}),
          kFloat32);
    });
    return sums;
  }

  // Scales and zeros lie in panels too, so that they stream in beside the weights.
  ExprId LoadPacked(Stage& stage, const Value& numbers, const Index& block,
                    const Index& column) const {
    const Product matrix{.depth = count_,
                         .columns = p_.columns,
                         .right = numbers,
                         .right_point = [](const Index&, const Index& level, const Index& own) {
                           return Point{level, 0, own};
                         }};
    const RightView view = ViewRight(fusion_, matrix);
    if (!view.strides || view.value.constant() == nullptr) {
      return stage.Convert(
          stage.Load(numbers.dtype(), fusion_.Stored(numbers), block * p_.columns + column),
          kFloat32);
    }
    Packing packing = *view.strides;
    packing.panel = kPanelColumns;
    const BufferId buffer =
        AddPacked(fusion_, numbers.dtype(), *view.value.constant(), packing, packing.size());
    return stage.Convert(stage.Load(numbers.dtype(), buffer, packing.Address(0, block, column)),
                         kFloat32);
  }

  Fusion& fusion_;
  const Product& p_;
  const prim::Blocks& blocks_;
  int64_t count_;
  double applied_zero_;
  std::optional<double> only_zero_;
  BufferId left_sums_ = kNone;
};

}  // namespace

bool HoldsNibbles(const Tensor& numbers) {
  if (numbers.dtype() != kUInt8) return false;
  uint64_t all = 0;
  int64_t i = 0;
  for (uint64_t eight = 0; i + 8 <= numbers.size(); i += 8, all |= eight)
    std::memcpy(&eight, numbers.data() + i, 8);
  for (; i < numbers.size(); ++i) all |= numbers.IntAt(i);
  return (all & 0xF0F0F0F0F0F0F0F0) == 0;
}

void ChooseNarrowKernel(Fusion& fusion, const Node& node, Product& p, int64_t run) {
  const Options& options = fusion.options();
  const DType sum = ComputeDType(p.dtype);
  if (options.target.IsGpu() || (sum != kFloat32 && sum != kInt32) || Varies(p.depth_size) ||
      Varies(p.column_size) ||
      (node.primitive() == Primitive::kConvolution && node.attrs().Bool("skips_padding")))
    return;
  Product narrow = p;
  const std::optional<prim::Blocks> blocks = prim::AsBlocks(p.right, 1);
  if (blocks) {
    if (p.batches > 1 || run % blocks->size != 0 || blocks->size > kLongestProductRun) return;
    narrow.right = blocks->numbers;
    run = blocks->size;
  } else if (p.right.node()->primitive() == Primitive::kConvert) {
    narrow.right = p.right.node()->input(0);
  }
  // Converting must not have rounded the weights.
  if (SizeOf(narrow.right.dtype()) > 2 || (narrow.right != p.right && p.dtype != sum)) return;
  const RightView view = ViewRight(fusion, narrow);
  if (view.value.constant() == nullptr || !view.strides) return;
  narrow.narrow = Choose(node, p, view, blocks, run, options);
  if (narrow.narrow) p = std::move(narrow);
}

void LowerNarrowProduct(Fusion& fusion, const Product& p, const char* label, BufferId result) {
  const MicroKernel& kernel = *p.narrow->kernel;
  const RightView view = ViewRight(fusion, p);
  const Tensor& weights = *view.value.constant();
  Packing packing = *view.strides;
  packing.panel = kPanelColumns;
  packing.word_levels = kernel.word_levels();
  const BufferId right = AddPacked(fusion, kernel.right, weights, packing, packing.size());
  const std::optional<BlockTerm> term =
      p.narrow->right_blocks ? std::optional<BlockTerm>(std::in_place, fusion, p) : std::nullopt;

  Stage& stage = fusion.AddStage(label);
  Contraction c = AddLoops(fusion, stage, p);
  c.narrow = &kernel;
  c.right_is_packed = true;
  const int64_t block = term ? p.narrow->right_blocks->size : kernel.levels;
  c.depth = {stage.AddVar(p.depth / block)};
  std::vector<VarId> in_block;
  if (term) in_block.push_back(stage.AddVar(block / kernel.levels));
  if (kernel.levels > 1) in_block.push_back(stage.AddVar(kernel.levels));
  const Index level =
      stage.At(c.depth[0]) * block + Linearize(stage.At(in_block), stage.Extents(in_block));
  const Index batch = packing.batches > 1 ? stage.At(c.batch) : 0;
  const Index column = stage.At(c.column);
  const auto [left, left_address] = p.left(stage.At(c.batch), stage.At(c.row), level);
  c.left = stage.Load(kernel.left, left, left_address);
  c.right = stage.Load(kernel.right, right, packing.Address(batch, level, column));
  if (kernel.method == Method::kGuardedQuads) {
    Packing flags = packing;
    flags.flags_lines = true;
    c.saturates = stage.Load(
        kBool, AddPacked(fusion, kBool, weights, flags, packing.size() / kCacheLineBytes),
        packing.Address(batch, level, column) / kCacheLineBytes);
  }
  if (term) c.block_term = term->At(stage, stage.At(c.row), stage.At(c.depth[0]), column);
  stage.SplitAtDivisions(c.depth);
  c.depth.insert(c.depth.end(), in_block.begin(), in_block.end());

  ExprId correction = kNone;
  if (p.narrow->left.offset != 0) {
    Packing sums = *view.strides;
    sums.sum_factor = -p.narrow->left.offset;
    correction =
        stage.Load(kInt32, AddPacked(fusion, kInt32, weights, sums, sums.batches * p.columns),
                   batch * p.columns + column);
  }
  AddSum(fusion, stage, p, c, /*inner_products=*/false, result, correction);
}

}  // namespace tracefuse::plan
