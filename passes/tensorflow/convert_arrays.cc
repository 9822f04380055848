#include "passes/tensorflow/convert_arrays.h"

#include "absl/strings/match.h"
#include "passes/rewriting/edge_copier.h"

namespace tracefuse {
namespace {

bool IsArrayOp(const Node& node) {
  return node.def() != nullptr && absl::StartsWith(node.op(), "TensorArray");
}

// The node that made an array, if the handle comes from it through control flow in this graph.
const Node* MakerOf(Value handle) {
  while (handle.node()->op() == "Enter" || handle.node()->op() == "Switch" ||
         handle.node()->op() == "Identity") {
    handle = handle.node()->input(0);
  }
  return handle.node()->op() == "TensorArrayV3" ? handle.node() : nullptr;
}

Tensor ShapeTensor(const Shape& shape) {
  if (!shape.has_rank()) return Tensor::Scalar<int32_t>(-1);
  return Tensor::FromInts(DType::kInt32, {shape.rank()}, shape.dims());
}

void Convert(const Node& node, EdgeCopier& copier) {
  const auto constant = [&](Tensor value) {
    NodeSpec spec = ConstantSpec(std::move(value));
    spec.name = Cat(node.name(), "/Const.", copier.graph().nodes().size());
    return copier.graph().Add(std::move(spec))->output();
  };
  const auto stated_shape = [&] {
    return constant(ShapeTensor(node.attrs().Get<Shape>("element_shape")));
  };
  NodeSpec spec = node.spec();
  spec.attrs = {};
  if (const Attr* dtype = node.attrs().Find("dtype")) spec.attrs.Set("element_dtype", *dtype);
  const auto become = [&](const char* op, Values inputs, bool gives_list = false) {
    spec.op = op;
    spec.def = FindOp(op);
    spec.inputs = std::move(inputs);
    if (gives_list) spec.types = {Type{DType::kVariant}};
    return copier.Add(node, std::move(spec));
  };

  const std::string& op = node.op();
  const Values& in = node.inputs();
  if (op == "TensorArrayV3") {
    copier.Bind(node.output(0), constant(Tensor::Scalar<int32_t>(0)));
    copier.Bind(node.output(1),
                become("TensorListReserve", {stated_shape(), in[0]}, true)->output());
  } else if (op == "TensorArrayWriteV3") {
    const Node* maker = MakerOf(in[0]);
    spec.attrs.Set("resize_if_index_out_of_bounds", !maker || maker->attrs().Bool("dynamic_size"));
    become("TensorListSetItem", {in[3], in[1], in[2]}, true);
  } else if (op == "TensorArrayScatterV3") {
    become("TensorListScatterIntoExistingList", {in[3], in[2], in[1]}, true);
  } else if (op == "TensorArraySplitV3") {
    become("TensorListSplit", {in[1], stated_shape(), in[2]}, true);
  } else if (op == "TensorArrayReadV3") {
    become("TensorListGetItem", {in[2], in[1], stated_shape()});
  } else if (op == "TensorArrayGatherV3") {
    become("TensorListGather", {in[2], in[1], stated_shape()});
  } else if (op == "TensorArrayConcatV3") {
    const auto& row = node.attrs().Get<Shape>("element_shape_except0");
    Dims dims = row.dims();
    dims.insert(dims.begin(), kUnknownDim);
    become("TensorListConcatV2",
           {in[1], constant(ShapeTensor(row.has_rank() ? Shape(dims) : Shape())),
            constant(Tensor(DType::kInt64, {0}))});
  } else if (op == "TensorArraySizeV3") {
    become("TensorListLength", {in[1]});
  } else {
    become("NoOp", {});
  }
}

}  // namespace

GraphOr ConvertArrays(const GraphPtr& graph) {
  if (!Contains(*graph, IsArrayOp)) return graph;
  EdgeCopier copier(*graph);
  for (const Node* node : graph->nodes()) {
    if (IsArrayOp(*node)) {
      Convert(*node, copier);
      continue;
    }
    NodeSpec spec = node->spec();
    TRACEFUSE_ASSIGN_OR_RETURN(spec.attrs, MapBodies(spec.attrs, ConvertArrays));
    copier.Add(*node, std::move(spec));
  }
  return std::move(copier).Finish(graph->parameters, graph->results);
}

}  // namespace tracefuse
