// The last step of a detector: the best boxes of all classes, less those that overlap a better one.
#include <algorithm>

#include "graph/ops/rules.h"
#include "graph/ops/structured.h"

namespace tracefuse {
namespace {

using enum DType;

// Intersection over union. The last axis holds two corners, in any order.
Value Overlap(const Value& a, const Value& b) {
  const auto edge = [](const Value& box, int axis, const char* which) {
    return Call(which, {Index(box, {kEllipsis, axis}), Index(box, {kEllipsis, axis + 2})});
  };
  const auto common = [&](const Value& x, const Value& y) {
    const auto side = [&](int axis) {
      return Maximum(Minimum(edge(x, axis, "Maximum"), edge(y, axis, "Maximum")) -
                         Maximum(edge(x, axis, "Minimum"), edge(y, axis, "Minimum")),
                     0);
    };
    return side(0) * side(1);
  };
  const Value shared = common(a, b);
  return Select(shared > 0, shared / (common(a, a) + common(b, b) - shared), 0);
}

Types DetectionTypes(Op op) {
  const Dims scores = WithRank(op[1], 3);
  const Dims boxes = MergeShapes(op[0].shape(), Dims{scores[0], scores[1], kUnknownDim, 4}).dims();
  if (boxes[2] != 1) MergeDims(boxes[2], scores[2], "the numbers of classes");
  for (int i = 2; i < 6; ++i) WithRank(op[i], 0);
  const int64_t each = KnownSize(op[2], "the size for each class");
  int64_t count = KnownSize(op[3], "the total size");
  Require(each != 0 && count != 0, "the sizes must be positive");
  if (op.attrs.Bool("pad_per_class")) count = std::min(count, MultiplyDims(each, scores[2]));
  const Type row{.shape = Dims{boxes[0], count}};
  return {{.shape = Dims{boxes[0], count, 4}}, row, row, {.shape = Dims{boxes[0]}}};
}

// Each step takes every image's best box that is left, which only changes the scores of its own
// class. So the work follows the number of results, and not that of the classes.
Values LowerDetection(Op op) {
  const int64_t images = op[1].dim(0);
  const int64_t count = op[1].dim(1);
  const int64_t classes = op[1].dim(2);
  const int64_t wanted = op.dims()[1];
  AssertThat((op[4] >= 0) & (op[4] <= 1), "the overlap threshold must be in [0, 1]");
  Values results = {Full(kFloat32, {wanted, images, 4}, 0), Full(kFloat32, {wanted, images}, 0),
                    Full(kFloat32, {wanted, images}, 0), Full(kInt32, {images}, 0)};
  if (ElementCount(op[1].dims()) > 0) {
    // Rows for each image and class.
    const Value boxes = Reshape(MoveAxis(op[0], 2, 1), {-1, count, 4});
    const Value left =
        Reshape(MoveAxis(Select(op[1] > op[5], op[1], -kInfinity), 2, 1), {-1, count});
    const Value image = Positions({images}, 0);
    enum Slot : uint8_t { kValid = 3, kLeft, kBest, kTaken, kStep };
    results.insert(results.end(),
                   {left, Max(left, 1), Full(kInt32, {images * classes}, 0), Scalar(0, kInt32)});
    const auto goes_on = [&](const Values& now) {
      return (now[kStep] < wanted) & (Max(now[kBest]) > -kInfinity);
    };
    results = WhileLoop(results, goes_on, [&](const Values& now) {
      const Value label = ArgMax(Reshape(now[kBest], {images, classes}), 1);
      const Value row = image * classes + label;
      const Value score = Gather(now[kBest], row);
      const Value is_found = score > -kInfinity;
      const Value scores = Gather(now[kLeft], row);
      const Value place = ExpandDims(ArgMax(scores, 1), 1);
      const Value rivals = op[0].dim(2) == 1 ? boxes : Gather(boxes, row);
      const Value box = Gather(rivals, place, 1, 1);
      const Value taken = Gather(now[kTaken], row) + 1;
      const Value is_out = (Overlap(rivals, box) > op[4]) |
                           Equal(Positions(scores.dims(), 1), place) |
                           ExpandDims(taken >= op[2], 1);
      const Value rest = Select(is_out, -kInfinity, scores);
      const auto put = [](const Value& all, const Value& at, const Value& x) {
        return ScatterRows(all, at, x, Combiner::kReplace);
      };
      const auto record = [&](int i, const Value& x) {
        return put(now[i], now[kStep], Select(AlongAxis(is_found, 0, x.rank()), x, 0));
      };
      return Values{record(0, op.attrs.Bool("clip_boxes") ? Clip(box, 0, 1) : box),
                    record(1, score),
                    record(2, Cast(label, kFloat32)),
                    now[kValid] + Cast(is_found, kInt32),
                    put(now[kLeft], row, rest),
                    put(now[kBest], row, Max(rest, 1)),
                    put(now[kTaken], row, taken),
                    now[kStep] + 1};
    });
  }
  return {MoveAxis(results[0], 0, 1), MoveAxis(results[1], 0, 1), MoveAxis(results[2], 0, 1),
          results[3]};
}

}  // namespace

void RegisterDetectionOps(OpLibrary& ops) {
  ops.Define(
         "CombinedNonMaxSuppression(boxes: float32, scores: float32, static "
         "max_output_size_per_class: int32, "
         "static max_total_size: int32, iou_threshold: float32, score_threshold: float32) -> "
         "nmsed_boxes: float32, "
         "nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32; pad_per_class = "
         "false, clip_boxes = true")
      .Shape(DetectionTypes)
      .Lower(LowerDetection)
      .NoGradient();
}

}  // namespace tracefuse
