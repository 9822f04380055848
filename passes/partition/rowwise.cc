#include "passes/partition/rowwise.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/op_def.h"

namespace tracefuse {
namespace {

bool HasRows(const Value& value) {
  return value.rank() > 0 && value.dim(0) == kUnknownDim &&
         std::ranges::count(value.dims(), kUnknownDim) == 1;
}

int64_t RowSize(const Value& value) { return ElementCount(DimsView(value.dims()).subspan(1)); }

// Whether just these inputs have rows.
bool RowsAre(const Node& node, int first, int count = 1) {
  for (int i = 0; i < node.inputs().size(); ++i) {
    if (HasRows(node.input(i)) != (i >= first && i < first + count)) return false;
  }
  return true;
}

// Whether the axes that an input gives leave out the rows of `x`.
bool SparesRows(const Value& axes, const Value& x) {
  if (axes.constant() == nullptr) return false;
  return std::ranges::none_of(axes.constant()->ToInts(),
                              [&](int64_t axis) { return axis == 0 || axis == -x.rank(); });
}

bool Batched(const Node& node) { return RowsAre(node, 0) && node.input(0).rank() > 1; }
bool Reduction(const Node& node) {
  return RowsAre(node, 0) && SparesRows(node.input(1), node.input(0));
}
bool Reshape(const Node& node) {
  return RowsAre(node, 0) && RowSize(node.input(0)) == RowSize(node.output()) &&
         RowSize(node.output()) > 0;
}
bool Product(const Node& node) { return RowsAre(node, 0) && !node.attrs().Bool("transpose_a"); }
// The result has rows too, so the one unknown dim stayed first.
bool KeepsAxes(const Node& node) { return RowsAre(node, 0); }
bool BatchNorm(const Node& node) { return RowsAre(node, 0) && !node.attrs().Bool("is_training"); }
bool Crops(const Node& node) { return RowsAre(node, 1, 2); }
bool Lookup(const Node& node) { return RowsAre(node, 1) && node.attrs().Int("batch_dims") == 0; }

bool Pad(const Node& node) {
  return RowsAre(node, 0) && node.input(1).constant()->IntAt(0) == 0 &&
         node.input(1).constant()->IntAt(1) == 0;
}

bool Concat(const Node& node) {
  const int parts = static_cast<int>(node.inputs().size()) - 1;
  return RowsAre(node, 0, parts) && SparesRows(node.input(parts), node.output());
}

bool Pack(const Node& node) { return RowsAre(node, 0, static_cast<int>(node.inputs().size())); }

bool StridedSlice(const Node& node) {
  const auto first_bit = [&](const char* mask) { return (node.attrs().Int(mask) & 1) != 0; };
  const Tensor* strides = node.input(3).constant();
  return RowsAre(node, 0) && first_bit("begin_mask") && first_bit("end_mask") &&
         !first_bit("ellipsis_mask") && !first_bit("new_axis_mask") &&
         !first_bit("shrink_axis_mask") && strides != nullptr && strides->size() > 0 &&
         strides->IntAt(0) == 1;
}

// A vector for a condition picks whole rows.
bool Select(const Node& node) {
  return RowsAre(node, 0, 3) || (RowsAre(node, 1, 2) && node.input(0).rank() == 0);
}

bool Elementwise(const Node& node) {
  const int rank = node.output().rank();
  return std::ranges::all_of(node.inputs(), [&](const Value& input) {
    return HasRows(input) ? input.rank() == rank : input.rank() < rank || input.dim(0) == 1;
  });
}

}  // namespace

bool IsRowwise(const Node& node) {
  static const auto* const kRules =
      new absl::flat_hash_map<absl::string_view, bool (*)(const Node&)>{
          {"Conv2D", Batched},
          {"Conv3D", Batched},
          {"DepthwiseConv2dNative", Batched},
          {"MaxPool", Batched},
          {"AvgPool", Batched},
          {"BiasAdd", Batched},
          {"Softmax", Batched},
          {"LogSoftmax", Batched},
          {"LRN", Batched},
          {"ResizeBilinear", Batched},
          {"ResizeNearestNeighbor", Batched},
          {"Sum", Reduction},
          {"Mean", Reduction},
          {"Max", Reduction},
          {"Min", Reduction},
          {"Prod", Reduction},
          {"Any", Reduction},
          {"All", Reduction},
          {"ArgMax", Reduction},
          {"ArgMin", Reduction},
          {"ReverseV2", Reduction},
          {"Reshape", Reshape},
          {"Squeeze", Reshape},
          {"ExpandDims", Reshape},
          {"MatMul", Product},
          {"Transpose", KeepsAxes},
          {"Unpack", KeepsAxes},
          {"FusedBatchNorm", BatchNorm},
          {"FusedBatchNormV2", BatchNorm},
          {"FusedBatchNormV3", BatchNorm},
          {"CropAndResize", Crops},
          {"GatherV2", Lookup},
          {"Gather", Lookup},
          {"GatherNd", Lookup},
          {"Pad", Pad},
          {"PadV2", Pad},
          {"ConcatV2", Concat},
          {"Pack", Pack},
          {"Select", Select},
          {"StridedSlice", StridedSlice}};
  const auto is_plain = [](const Value& value) {
    return HasRows(value) || value.shape().is_static();
  };
  const auto reads_rows = [](const Use& use) { return HasRows(use.user->input(use.operand)); };
  const auto is_odd_result = [&](const Value& result) {
    return result.node() == &node && !HasRows(result);
  };
  if (node.output_count() == 0 || !HasRows(node.output()) ||
      !std::ranges::all_of(node.inputs(), is_plain) ||
      std::ranges::none_of(node.inputs(), HasRows) ||
      !std::ranges::all_of(node.uses(), reads_rows) ||
      (node.output_count() > 1 && std::ranges::any_of(node.graph().results, is_odd_result))) {
    return false;
  }
  if (const auto rule = kRules->find(node.op()); rule != kRules->end()) return rule->second(node);
  return node.def()->is_elementwise && Elementwise(node);
}

}  // namespace tracefuse
