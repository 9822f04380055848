// Ops that run on the host, because their results' shapes depend on the data.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <queue>

#include "absl/container/flat_hash_map.h"
#include "graph/ops/formulas.h"
#include "graph/primitives/evaluator_kernels.h"

namespace tracefuse {
namespace {

using Tensors = absl::Span<const Tensor>;
using Results = absl::StatusOr<std::vector<Tensor>>;

Tensor Vector(DType dtype, DimsView numbers) {
  return Tensor::FromInts(dtype, {std::ssize(numbers)}, numbers);
}

// Rows of `x`, each of `row_dims`.
Tensor Rows(const Tensor& x, const Dims& rows, const Dims& row_dims) {
  Tensor y(x.dtype(), Joined({std::ssize(rows)}, row_dims));
  const int64_t bytes = ElementCount(row_dims) * SizeOf(x.dtype());
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    std::memcpy(y.mutable_data() + i * bytes, x.data() + rows[i] * bytes, bytes);
  return y;
}

Results Where(const AttrMap&, Tensors inputs) {
  const Tensor& x = inputs[0];
  const int parts = IsComplex(x.dtype()) ? 2 : 1;
  const Tensor flat = Tensor::Wrap(RealDType(x.dtype()), {x.size() * parts},
                                   {std::shared_ptr<void>(), const_cast<std::byte*>(x.data())});
  const Tensor truth = evaluator::Convert(flat, DType::kBool);
  Dims coordinates;
  Dims index(x.rank());
  int64_t count = 0;
  for (int64_t i = 0; i < x.size(); ++i, evaluator::Advance(index, x.dims())) {
    if (!truth.elements<bool>()[i * parts] && !truth.elements<bool>()[(i + 1) * parts - 1])
      continue;
    coordinates.insert(coordinates.end(), index.begin(), index.end());
    ++count;
  }
  return std::vector{Tensor::FromInts(DType::kInt64, {count, x.rank()}, coordinates)};
}

// Gives the distinct elements, each element's place among them, and their counts.
std::vector<Tensor> Distinct(const AttrMap& attrs, const Tensor& x) {
  absl::flat_hash_map<int64_t, int64_t> seen;
  Dims firsts, places, counts;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double real = IsFloat(x.dtype()) ? x.DoubleAt(i) : 0;
    const int64_t key = real != 0 ? std::bit_cast<int64_t>(real) : x.IntAt(i);
    // No two NaNs are equal.
    const int64_t place =
        std::isnan(real) ? std::ssize(firsts) : seen.try_emplace(key, firsts.size()).first->second;
    if (place == std::ssize(firsts)) {
      firsts.push_back(i);
      counts.push_back(0);
    }
    places.push_back(place);
    ++counts[place];
  }
  const DType index = attrs.Get<DType>("out_idx");
  return {Rows(x, firsts, {}), Vector(index, places), Vector(index, counts)};
}

Results Partition(const AttrMap& attrs, Tensors inputs) {
  std::vector<Dims> rows(attrs.Int("num_partitions"));
  for (int64_t i = 0; i < inputs[1].size(); ++i) {
    const int64_t part = inputs[1].IntAt(i);
    if (part < 0 || part >= std::ssize(rows))
      return InvalidArgument("partition ", part, " is out of range [0, ", rows.size(), ")");
    rows[part].push_back(i);
  }
  std::vector<Tensor> parts;
  for (const Dims& chosen : rows)
    parts.push_back(Rows(inputs[0], chosen, Part(inputs[0].dims(), inputs[1].rank())));
  return parts;
}

// Intersection over union of two boxes, whose corners may be in any order.
float Overlap(const float* a, const float* b) {
  float shared = 1;
  for (int i = 0; i < 2; ++i) {
    const float low = std::max(std::min(a[i], a[i + 2]), std::min(b[i], b[i + 2]));
    shared *= std::max(std::min(std::max(a[i], a[i + 2]), std::max(b[i], b[i + 2])) - low, 0.0F);
  }
  const auto area = [](const float* box) {
    return std::abs((box[2] - box[0]) * (box[3] - box[1]));
  };
  return shared > 0 ? shared / (area(a) + area(b) - shared) : 0;
}

// Gives the kept boxes' indices, their scores, and their number. Later versions have more inputs.
Results Suppress(const AttrMap& attrs, Tensors inputs) {
  const auto option = [&](size_t i, float otherwise) {
    return i < inputs.size() ? static_cast<float>(inputs[i].DoubleAt(0)) : otherwise;
  };
  const int64_t limit = inputs[2].IntAt(0);
  const float max_overlap = option(3, attrs.Float("iou_threshold"));
  const float min_score = option(4, std::numeric_limits<float>::lowest());
  const float sigma = option(5, 0);
  if (limit < 0 || !(max_overlap >= 0 && max_overlap <= 1) || sigma < 0) {
    return InvalidArgument(
        "the overlap threshold must be in [0, 1], and the size and sigma must not be negative");
  }
  const Tensor corners = evaluator::Convert(inputs[0], DType::kFloat32);
  const auto box = [&](int64_t i) { return corners.elements<float>().data() + 4 * i; };

  // The score, the negated index, and how many of the kept boxes have already lowered the score.
  std::priority_queue<std::tuple<float, int64_t, int64_t>> queue;
  for (int64_t i = 0; i < inputs[1].size(); ++i) {
    if (const auto score = static_cast<float>(inputs[1].DoubleAt(i)); score > min_score)
      queue.emplace(score, -i, 0);
  }
  Dims kept;
  std::vector<float> scores;
  while (std::ssize(kept) < limit && !queue.empty()) {
    const auto [original, negated, applied] = queue.top();
    queue.pop();
    float score = original;
    bool dropped = false;
    for (int64_t j = std::ssize(kept) - 1; j >= applied && !dropped; --j) {
      const float overlap = Overlap(box(-negated), box(kept[j]));
      if (sigma > 0) score *= std::exp(-0.5F / sigma * overlap * overlap);
      dropped = sigma > 0 ? score <= min_score : overlap > max_overlap;
    }
    if (dropped) continue;
    if (score == original) {
      kept.push_back(-negated);
      scores.push_back(score);
    } else {
      queue.emplace(score, negated, kept.size());
    }
  }
  const Dims dims = {attrs.Bool("pad_to_max_output_size") ? limit : std::ssize(kept)};
  return std::vector{Tensor::FromInts(DType::kInt32, dims, kept),
                     evaluator::Convert(Tensor::Of(dims, scores), inputs[1].dtype()),
                     Tensor::Scalar(static_cast<int32_t>(kept.size()))};
}

void DefineSuppression(OpLibrary& ops, const char* signature, const Dims& outputs) {
  ops.Define("NonMaxSuppression", signature)
      .Shape([outputs](Op op) {
        MergeShapes(op[0].shape(), Dims{WithRank(op[1], 1)[0], 4});
        for (size_t i = 2; i < op.inputs.size(); ++i) WithRank(op.inputs[i], 0);
        const Dims kept = {op.attrs.Bool("pad_to_max_output_size") ? KnownSize(op[2], "the size")
                                                                   : kUnknownDim};
        Types types;
        for (const int64_t output : outputs)
          types.push_back({.shape = output == 2 ? Dims() : kept});
        return types;
      })
      .NoGradient()
      .VariableDims()
      .Host([outputs](const AttrMap& attrs, Tensors inputs) -> Results {
        TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> all, Suppress(attrs, inputs));
        std::vector<Tensor> results;
        for (const int64_t output : outputs) results.push_back(all[output]);
        return results;
      });
}

// The elements of x that y does not have, and their positions.
std::vector<Counted> Difference(Op op) {
  const Counted kept = TruePositions(~Any(Equal(ExpandDims(op[0], 1), op[1]), 1));
  return {Taken(op[0], kept), {Cast(kept.padded, op.attrs.Get<DType>("out_idx")), kept.count}};
}

}  // namespace

void RegisterHostOps(OpLibrary& ops) {
  WithCountedResults(
      ops.Define("ListDiff(x: T, y: T) -> out: T, idx: out_idx; T: real, out_idx: index = int32"),
      Difference)
      .Shape([](Op op) {
        WithRank(op[0], 1);
        WithRank(op[1], 1);
        return Types(2, {.shape = Shape::OfRank(1)});
      })
      .NoGradient();
  ops.Define("Where(input: T) -> index: int64; T: numeric")
      .Shape([](Op op) -> Shape {
        return Dims{kUnknownDim, op[0].shape().has_rank() ? op[0].rank() : kUnknownDim};
      })
      .NoGradient()
      .VariableDims()
      .Host(Where);
  for (const size_t count : {2, 3}) {
    ops.Define(count == 2 ? "Unique(x: T) -> y: T, idx: out_idx"
                          : "UniqueWithCounts(x: T) -> y: T, idx: out_idx, count: out_idx",
               "; T: real|bool, out_idx: index = int32")
        .Shape([count](Op op) {
          Types types(count, {.shape = Shape::OfRank(1)});
          types[1].shape = WithRank(op[0], 1);
          return types;
        })
        .NoGradient()
        .VariableDims()
        .Host([count](const AttrMap& attrs, Tensors inputs) -> Results {
          std::vector<Tensor> results = Distinct(attrs, inputs[0]);
          results.resize(count);
          return results;
        });
  }
  ops.Define(
         "DynamicPartition(data: T, partitions: int32) -> outputs: num_partitions*T; T: numeric")
      .Shape([](Op op) {
        const int64_t count = op.attrs.Int("num_partitions");
        Require(count > 0 && count <= 1 << 20, "it cannot make ", count, " partitions");
        if (!op[1].shape().has_rank() || !HasRankAtLeast(op[0], op[1].rank())) return Types(count);
        MergeShapes(Part(op[0].dims(), 0, op[1].rank()), op[1].shape());
        return Types(count, {.shape = Joined({kUnknownDim}, Part(op[0].dims(), op[1].rank()))});
      })
      .VariableDims()
      .Host(Partition)
      .Gradient([](Op op, const Values&, const Values& dys) {
        const Value places = Reshape(Call("Range", {0, Call("Size", {op[1]}), 1}), ShapeOf(op[1]));
        Values inputs =
            CallMulti("DynamicPartition", {places, op[1]}, {{"num_partitions", std::ssize(dys)}});
        inputs.insert(inputs.end(), dys.begin(), dys.end());
        return Values{ReshapeLike(Apply("DynamicStitch", inputs), op[0])};
      });
  DefineSuppression(ops,
                    "(boxes: float32, scores: float32, max_output_size: int32) -> "
                    "selected_indices: int32; iou_threshold = 0.5",
                    {0});
  DefineSuppression(ops,
                    "V2(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold) "
                    "-> selected_indices: int32; T: floating",
                    {0});
  DefineSuppression(ops,
                    "V3(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, "
                    "score_threshold: T_threshold) "
                    "-> selected_indices: int32; T: floating",
                    {0});
  DefineSuppression(ops,
                    "V4(boxes: T, scores: T, max_output_size: int32, iou_threshold: T_threshold, "
                    "score_threshold: T_threshold) "
                    "-> selected_indices: int32, valid_outputs: int32; T: floating, "
                    "pad_to_max_output_size = false",
                    {0, 2});
  DefineSuppression(ops,
                    "V5(boxes: T, scores: T, max_output_size: int32, iou_threshold: T, "
                    "score_threshold: T, soft_nms_sigma: T) "
                    "-> selected_indices: int32, selected_scores: T, valid_outputs: int32; T: "
                    "floating, pad_to_max_output_size = false",
                    {0, 1, 2});
}

}  // namespace tracefuse
