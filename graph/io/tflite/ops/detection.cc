// Non-max suppression, and the custom op that ends the object detection API's models.
#include <algorithm>

#include "graph/io/foreign/control_flow.h"
#include "graph/io/tflite/table.h"

namespace tracefuse::tflite {
namespace {

using enum DType;

// The op's options, all of which are floats.
struct Settings {
  explicit Settings(const Operator& op) : op(op) {
    for (const auto& [name, value] : op.node->attrs) {
      constexpr absl::string_view kKnown[] = {"detections_per_class",
                                              "h_scale",
                                              "max_classes_per_detection",
                                              "max_detections",
                                              "nms_iou_threshold",
                                              "nms_score_threshold",
                                              "num_classes",
                                              "use_regular_nms",
                                              "w_scale",
                                              "x_scale",
                                              "y_scale"};
      Require(name.starts_with('_') || std::ranges::count(kKnown, name) > 0, "the option '", name,
              "' is not supported");
    }
  }
  int64_t Count(const char* name, float fallback = 0) const {
    const float count = op.node->attrs.Find(name) != nullptr ? op.Float(name) : fallback;
    Require(count >= 1 && count <= 1 << 24, "the option '", name, "' must be positive");
    return static_cast<int64_t>(count);
  }
  const Operator& op;
};

// As [anchors, 4]: the least y and x, and then the greatest.
Value Decoded(const Operator& op) {
  const Value codes = Sliced(Squeezed(OfRank(op[0], 3), 0), 1, 0, 4);
  const Values moves =
      Parts(codes / Tensor::Of<float>({4}, {op.Float("y_scale"), op.Float("x_scale"),
                                            op.Float("h_scale"), op.Float("w_scale")}),
            1, 2);
  const Values anchors = Parts(op[2], 1, 2);
  const Value centre = moves[0] * anchors[1] + anchors[0];
  const Value half = Exp(moves[1]) * 0.5 * anchors[1];
  return Concat({centre - half, centre + half}, 1);
}

// Intersection over union of each of `chosen` with each of `boxes`.
Value Overlaps(const Value& chosen, const Value& boxes) {
  const Values a = Parts(ExpandDims(chosen, 1), 2, 2);
  const Values b = Parts(boxes, 1, 2);
  const auto area = [](const Value& sides) {
    return Index(sides, {kEllipsis, 0}) * Index(sides, {kEllipsis, 1});
  };
  const Value shared = area(Maximum(Minimum(a[1], b[1]) - Maximum(a[0], b[0]), 0));
  return Select(shared > 0, shared / (area(a[1] - a[0]) + area(b[1] - b[0]) - shared), 0);
}

// For each row of `scores`, takes the best box that is left `count` times, and then `lower`s the
// others' scores by how they overlap it. Gives the scores and the indices as [rows, count], with a
// score of -infinity once none is left. Every shape is fixed, so this compiles ahead of time.
Values Picked(const Value& boxes, const Value& scores, const Value& count,
              const std::function<Value(const Value& scores, const Value& overlaps)>& lower) {
  const Values last = Repeat(count, {}, {scores}, [&](const Value&, const Values& left) {
    const Value best = ArgMax(left[0], 1);
    const Value lowered = lower(left[0], Overlaps(Gather(boxes, best), boxes));
    return Trip{{Select(Equal(ExpandDims(best, 1), Count(Dim(boxes, 0))), -kInfinity, lowered)},
                {Max(left[0], 1), best}};
  });
  return {Moved(Stacked(last[1]), 0, 1), Moved(Stacked(last[2]), 0, 1)};
}

// Unlike TensorFlow's, it drops a box whose overlap equals the threshold, and does so even where
// suppression is soft.
Values NonMaxSuppression(Operator& op) {
  const Values corners = Parts(OfRank(op[0], 2), 1, 2);
  const Value boxes = Concat({Minimum(corners[0], corners[1]), Maximum(corners[0], corners[1])}, 1);
  const auto sifted = [&](const Value& scores) {
    return Select(scores > op[4], scores, -kInfinity);
  };
  const auto lower = [&](const Value& scores, const Value& overlaps) {
    const Value soft =
        op[5] ? scores * Exp(Select(op[5] > 0, -0.5 / op[5], 0) * Square(overlaps)) : scores;
    return Select(overlaps >= op[3], -kInfinity, sifted(soft));
  };
  const Values picks = Picked(boxes, sifted(ExpandDims(op[1], 0)), AsSize(op[2]), lower);
  const Value is_found = Squeezed(picks[0], 0) > -kInfinity;
  const auto listed = [&](const Value& x) { return Select(is_found, Squeezed(x, 0), 0); };
  const Value indices = Cast(listed(picks[1]), kInt32);
  const Value count = Sum(Cast(is_found, kInt32), 0);
  return op[5] ? Values{indices, listed(picks[0]), count} : Values{indices, count};
}

Values Suppressed(const Operator& op, const Value& boxes, const Value& scores, int64_t count) {
  const Value first = Select(scores >= op.Float("nms_score_threshold"), scores, -kInfinity);
  return Picked(boxes, first, AsSize(count), [&](const Value& left, const Value& overlaps) {
    return Select(overlaps > op.Float("nms_iou_threshold"), -kInfinity, left);
  });
}

// Gives the boxes, classes and scores, with zeros after the last, and then their number.
Values DetectionPostProcess(Operator& op) {
  const Settings settings(op);
  const int64_t most = settings.Count("max_detections");
  const int64_t classes = settings.Count("num_classes");
  const int64_t labels = settings.Count("max_classes_per_detection");
  const Value boxes = Decoded(op);
  // A first class beyond that number is the background.
  const Value scores = Sliced(Squeezed(OfRank(op[1], 3), 0), 1, -classes, INT32_MAX);
  Value found, anchors, kinds;  // Each is [most, labels of one box].
  if (op.Float("use_regular_nms") != 0) {
    const int64_t each = std::min(settings.Count("detections_per_class", 100), most);
    const Values kept = Suppressed(op, boxes, Moved(scores, 1, 0), each);
    const Values top = Top(Padded(Reshape(kept[0], {1, -1}), 1, {0}, {most}, -kInfinity), 1, most);
    const Value places = Minimum(Reshape(top[1], {-1, 1}), classes * each - 1);
    found = Reshape(top[0], {-1, 1});
    anchors = Gather(Reshape(kept[1], {-1}), places);
    kinds = FloorDiv(places, each);
  } else {
    const Values kept = Suppressed(op, boxes, ExpandDims(Max(scores, 1), 0), most);
    const Values top = Top(Gather(scores, Squeezed(kept[1], 0)), 1, std::min(labels, classes));
    found = Select(Reshape(kept[0], {-1, 1}) > -kInfinity, top[0], -kInfinity);
    anchors = BroadcastTo(Reshape(kept[1], {-1, 1}), ShapeVector(found));
    kinds = top[1];
  }
  const Value is_found = found > -kInfinity;
  const auto listed = [&](const Value& x, int64_t width) {
    const Value rows = Select(ExpandDims(is_found, 2), Reshaped(x, {most, -1, width}), 0);
    const bool is_spread = op.Float("use_regular_nms") == 0;
    const Value all = Padded(rows, is_spread ? 1 : 0, {0},
                             {is_spread ? labels - Dim(found, 1) : AsSize(most * (labels - 1))});
    return Reshape(all, width == 1 ? Dims{1, -1} : Dims{1, -1, width});
  };
  return {listed(Gather(boxes, anchors), 4), listed(Cast(kinds, kFloat32), 1), listed(found, 1),
          Sum(Cast(Index(is_found, {kAll, 0}), kFloat32), 0, true)};
}

}  // namespace

void AddDetectionOps(OpTable& ops) {
  ops.Add("NON_MAX_SUPPRESSION_V4", 5, NonMaxSuppression);
  ops.Add("NON_MAX_SUPPRESSION_V5", 6, NonMaxSuppression);
  ops.Add("custom.TFLite_Detection_PostProcess", 3, DetectionPostProcess);
}

}  // namespace tracefuse::tflite
