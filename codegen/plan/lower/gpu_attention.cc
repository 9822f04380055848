// Finds attention among the primitives, and makes it one stage whose scores never reach memory:
//
//   s = f(dot(q, k));  e = exp(s - max(s));  y = dot(e / sum(e), v)
//
// `f` is any elementwise formula, such as a scale and a mask. Values are followed at one symbolic
// point, so the reshapes and transposes that an exporter puts between them make no difference.
#include <algorithm>
#include <limits>

#include "codegen/plan/gpu_model.h"
#include "codegen/plan/lower/gpu.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::plan {
namespace {

using enum Primitive;

// The elementwise ops that may lie between the first product and the softmax.
constexpr int kMostScoreOps = 8;

// An element of a value that is no view.
struct Element {
  Value value;
  Point point;

  const Node& node() const { return *value.node(); }
  bool Is(Primitive primitive) const { return node().primitive() == primitive; }
  Index address() const { return Linearize(point, value.dims()); }
  bool operator==(const Element& other) const {
    return value == other.value && address() == other.address();
  }
};

Point MatrixPoint(Value x, const Index& batch, const Index& row, const Index& column) {
  Point point = Delinearize(batch, DimsView(x.dims()).first(x.rank() - 2));
  point.insert(point.end(), {row, column});
  return point;
}

bool IsConstant(const Element& element, double number) {
  const Tensor* tensor = element.value.constant();
  for (int64_t i = 0; tensor != nullptr && i < tensor->size(); ++i) {
    if (tensor->DoubleAt(i) != number) return false;
  }
  return tensor != nullptr;
}

class Attention {
 public:
  Attention(Fusion& fusion, const Node& dot)
      : fusion_(fusion),
        weights_(dot.input(0)),
        values_(dot.input(1)),
        sizes_(fusion.SizesOf(dot.output())),
        key_count_(fusion.SizesOf(weights_).back()) {
    stage_.contraction = {
        .batch = stage_.AddVar(ElementCount(DimsView(values_.dims()).first(values_.rank() - 2))),
        .row = stage_.AddVar(weights_.dim(-2)),
        .column = stage_.AddVar(values_.dim(-1)),
        .depth = {stage_.AddVar(weights_.dim(-1))}};
    batch_ = stage_.At(stage_.contraction.batch);
    row_ = stage_.At(stage_.contraction.row);
    key_ = stage_.At(stage_.contraction.depth[0]);
  }

  bool Lower(BufferId result) {
    const std::optional<Element> score = SoftmaxInput();
    if (!score || !FindProduct(*score, kMostScoreOps)) return false;
    Stage& stage = fusion_.AddStage("attention");
    stage.kind = Stage::Kind::kProduct;
    stage.vars = stage_.vars;
    for (const Node* node : passed_) stage.AddOrigin(node->origin());
    Contraction& c = stage.contraction = stage_.contraction;
    const Index column = stage.At(c.column);
    const DimsView batches = DimsView(sizes_).first(sizes_.size() - 2);
    fusion_.Limit(stage, Delinearize(batch_, Bounds(batches)), batches);
    fusion_.Limit(stage, {row_, column, key_}, {sizes_.end()[-2], sizes_.back(), key_count_});

    const Node& first = path_.front().node();
    stage.scores = {.batch = c.batch,
                    .row = c.row,
                    .column = c.depth[0],
                    .depth = {stage.AddVar(first.input(0).dim(-1))}};
    const Index feature = stage.At(stage.scores.depth[0]);
    const ExprId has_feature =
        fusion_.Below(stage, feature, fusion_.SizesOf(first.input(0)).back());
    stage.scores.left = Load(stage, first.input(0), row_, feature, has_feature);
    stage.scores.right = Load(stage, first.input(1), feature, key_, has_feature);

    const ExprId has_key = fusion_.Below(stage, key_, key_count_);
    const ExprId sum = stage.Add({.kind = Expr::Kind::kAccumulator, .dtype = DType::kFloat32});
    c.left = stage.Select(has_key, stage.Convert(Score(stage, sum), DType::kFloat32),
                          stage.Identity(DType::kFloat32, Combiner::kMax));
    c.right = Load(stage, values_, key_, column, has_key);
    stage.loops = {c.batch, c.row};
    stage.stores.push_back({result, (batch_ * weights_.dim(-2) + row_) * values_.dim(-1) + column,
                            stage.Convert(sum, values_.dtype())});
    stage.takes_epilogue = true;
    return true;
  }

 private:
  Element At(Value value, Point point) const {
    auto [viewed, at] = fusion_.Unview(value, std::move(point));
    return {viewed, std::move(at)};
  }
  Element Operand(const Element& of, int index) const {
    return At(of.node().input(index), of.point);
  }
  // Inside the softmax, a change of precision is only rounding.
  Element Unrounded(Element x) {
    while (x.Is(kConvert) && IsFloat(x.node().input(0).dtype())) x = Operand(x, 0);
    passed_.push_back(&x.node());
    return x;
  }

  // Whether `total` combines `term` over all the keys.
  bool Reduces(Element total, Combiner combiner, const Element& term) {
    if (!total.Is(kReduce) || prim::CombinerOf(total.node()) != combiner) return false;
    const Dims& axes = total.node().attrs().Ints("axes");
    const Value terms = total.node().input(0);
    if (axes.size() != 1 || fusion_.SizesOf(terms)[axes[0]] != key_count_) return false;
    total.point.insert(total.point.begin() + axes[0], key_);
    return Unrounded(At(terms, total.point)) == term;
  }

  std::optional<Element> SoftmaxInput() {
    const Element weight = Unrounded(At(weights_, MatrixPoint(weights_, batch_, row_, key_)));
    // Weights that something else reads, such as a gradient, must be stored in any case.
    if (!(weight.Is(kDiv) || weight.Is(kMul)) || weight.node().uses().size() != 1)
      return std::nullopt;
    const Element power = Unrounded(Operand(weight, 0));
    Element sum = Unrounded(Operand(weight, 1));
    if (weight.Is(kMul)) {
      if (!sum.Is(kDiv) || !IsConstant(Operand(sum, 0), 1)) return std::nullopt;
      sum = Unrounded(Operand(sum, 1));
    }
    if (!power.Is(kExp) || !Reduces(sum, Combiner::kAdd, power)) return std::nullopt;
    const Element shifted = Unrounded(Operand(power, 0));
    if (!shifted.Is(kSub)) return std::nullopt;
    Element largest = Unrounded(Operand(shifted, 1));
    for (const int side : {0, 1}) {
      if (largest.Is(kMax) &&
          IsConstant(Operand(largest, side), -std::numeric_limits<double>::infinity()))
        largest = Unrounded(Operand(largest, 1 - side));
    }
    const Element score = Operand(shifted, 0);
    if (!Reduces(largest, Combiner::kMax, Unrounded(score))) return std::nullopt;
    return score;
  }

  // Fills the path from a product of the scores' shape up to `x`.
  bool FindProduct(const Element& x, int most_ops) {
    bool found = x.Is(kDot) && x.value.dtype() == values_.dtype() &&
                 x.value.dim(-2) == weights_.dim(-2) && x.value.dim(-1) == weights_.dim(-1) &&
                 ElementCount(x.value.dims()) == ElementCount(weights_.dims()) &&
                 x.node().input(0).dim(-1) > 0 &&
                 x == Element{x.value, MatrixPoint(x.value, batch_, row_, key_)};
    const bool passes = most_ops > 0 && IsElementwise(x.node().primitive());
    for (int i = 0; passes && !found && i < std::ssize(x.node().inputs()); ++i)
      found = FindProduct(Operand(x, i), most_ops - 1);
    if (found) path_.push_back(x);
    return found;
  }

  ExprId Score(Stage& stage, ExprId sum) {
    ExprId score = stage.Convert(sum, values_.dtype());
    stage.AddOrigin(path_[0].node().origin());
    for (size_t i = 1; i < path_.size(); ++i) {
      const Node& node = path_[i].node();
      const Site site{&stage, path_[i].point, plan::kNone, 1.0 * ElementCount(weights_.dims())};
      absl::InlinedVector<ExprId, 3> operands;
      for (const Value& input : node.inputs())
        operands.push_back(At(input, site.point) == path_[i - 1] ? score
                                                                 : fusion_.Read(input, site));
      score = stage.Op(node.primitive(), node.output().dtype(), operands);
      stage.AddOrigin(node.origin());
    }
    return score;
  }

  ExprId Load(Stage& stage, Value matrix, const Index& row, const Index& column, ExprId guard) {
    const Element element = At(matrix, MatrixPoint(matrix, batch_, row, column));
    return stage.Load(matrix.dtype(), fusion_.Stored(element.value), element.address(), guard);
  }

  Fusion& fusion_;
  Value weights_;
  Value values_;
  Dims sizes_;  // Of the result.
  int64_t key_count_;
  Stage stage_;  // It has only the variables, until the pattern is known to hold.
  Index batch_;
  Index row_;
  Index key_;
  std::vector<const Node*> passed_;
  std::vector<Element> path_;
};

}  // namespace

bool LowerAttention(Fusion& fusion, const Node& dot, BufferId result) {
  const Value y = dot.output();
  return ComputeDType(y.dtype()) == DType::kFloat32 &&
         std::min({y.dim(-2), y.dim(-1), dot.input(0).dim(-1)}) >= kGpuLeastProductSide &&
         Attention(fusion, dot).Lower(result);
}

}  // namespace tracefuse::plan
