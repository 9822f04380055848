#include "codegen/plan/lower/bounds.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "graph/ir/transform.h"
#include "graph/ir/walk.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/primitive_ops.h"
#include "graph/primitives/sizes.h"

namespace tracefuse::plan {
namespace {

using enum Primitive;

// The element counts of the runs of axes that begin at each variable dim, and of those before the
// first. Two shapes with the same runs, also at their bounds, have the same layout.
std::pair<Dims, Dims> Runs(DimsView dims) {
  Dims sizes = {1};
  Dims bounds = {1};
  for (const int64_t dim : dims) {
    if (Varies(dim)) {
      sizes.push_back(1);
      bounds.push_back(1);
    }
    sizes.back() = Dim(sizes.back()) * dim;
    bounds.back() *= Most(dim);
  }
  return {sizes, bounds};
}

// Whether the elements that count are the first ones.
bool IsDense(DimsView dims) {
  const Dims runs = Runs(dims).first;
  return runs.size() == 1 || (runs.size() == 2 && runs[0] == 1);
}

class Layout {
 public:
  Layout(absl::flat_hash_map<Value, Dims>& sizes, absl::flat_hash_set<int64_t> variables)
      : sizes_(sizes), variables_(std::move(variables)) {}

  absl::StatusOr<GraphPtr> Run(const Graph& old, bool is_outermost) {
    Values parameters;
    for (const Value& parameter : old.parameters) {
      origin_ = parameter.node();
      Value x = graph_->parameters.emplace_back(
          Add(kParameter, {}, parameter.dtype(), Bounds(parameter.dims())));
      if (is_outermost && Varies(parameter.dims())) x = Add(kUnpack, {x}, x.dtype(), x.dims());
      parameters.push_back(Sized(x, parameter.dims()));
    }
    graph_->results = Transform(old, parameters, [&](const Node& node, const Values& inputs) {
      origin_ = &node;
      CheckVariablesAreSet(node);
      Values outputs = Visit(node, inputs);
      for (int i = 0; i < node.output_count(); ++i) Sized(outputs[i], node.output(i).dims());
      return outputs;
    });
    for (size_t i = 0; i < old.results.size() && is_outermost; ++i) {
      origin_ = old.results[i].node();
      if (Varies(old.results[i].dims())) graph_->results[i] = Packed(graph_->results[i]);
    }
    if (!status_.ok()) return status_;
    return graph_;
  }

 private:
  void CheckVariablesAreSet(const Node& node) {
    if (node.primitive() == kSetSize) variables_.insert(node.attrs().Ints("size")[0]);
    Dims mentioned = node.output_count() > 0 ? node.output().dims() : Dims();
    for (const auto& [name, attr] : node.attrs()) {
      if (const auto* list = std::get_if<Dims>(&attr); list != nullptr && Varies(*list))
        mentioned = Joined(mentioned, *list);
    }
    for (const int64_t variable : VariablesOf(mentioned)) {
      if (!variables_.contains(variable))
        status_.Update(InvalidArgument("node '", node.origin(), "' needs the size ", Dim(variable),
                                       ", which is not known there"));
    }
  }

  Value Sized(const Value& x, const Dims& sizes) {
    if (Varies(sizes)) sizes_[x] = sizes;
    return x;
  }

  Value Add(Primitive primitive, Values inputs, DType dtype, Dims dims, AttrMap attrs = {}) {
    const std::string op = primitive == kParameter  ? "Placeholder"
                           : primitive == kConstant ? "Const"
                                                    : Cat("prim.", prim::Name(primitive));
    return graph_
        ->Add({.name = origin_->name(),
               .op = op,
               .def = FindOp(op),
               .inputs = std::move(inputs),
               .attrs = std::move(attrs),
               .types = {{dtype, std::move(dims)}},
               .origin = origin_->origin()})
        ->output();
  }

  Value Scalar(DType dtype, double value) {
    return Add(kConstant, {}, dtype, {}, {{"value", Tensor::Full(dtype, {}, value)}});
  }

  Values Copy(const Node& node, const Values& inputs, const AttrMap& changes = {}) {
    NodeSpec spec = WithInputs(node, inputs);
    for (Type& type : spec.types) type = {type.dtype, Bounds(type.shape.dims())};
    for (const auto& [name, value] : changes) spec.attrs.Set(name, value);
    const auto inner = [&](const GraphPtr& body) {
      return Layout(sizes_, variables_).Run(*body, false);
    };
    const absl::StatusOr<AttrMap> attrs = MapBodies(spec.attrs, inner);
    status_.Update(attrs.status());
    spec.attrs = attrs.value_or(AttrMap());
    Node* copy = graph_->Add(std::move(spec));
    if (HasEffect(*copy)) graph_->effects.push_back(copy);
    return copy->outputs();
  }

  Value Packed(const Value& x) { return Add(kPack, {x}, x.dtype(), {ElementCount(x.dims())}); }

  // result[i] is x[i - low], or zero where there is none.
  Value Shifted(const Value& x, const Dims& low, const Dims& dims) {
    return Add(kPad, {x, Scalar(x.dtype(), 0)}, x.dtype(), dims, {{"low", low}});
  }

  Value Slice(const Value& x, Dims starts, const Dims& strides, const Dims& dims) {
    Dims low(dims.size());
    Dims window(dims.size());
    bool is_inside = true;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t span = (dims[axis] - 1) * strides[axis];
      low[axis] = 0 - (Dim(starts[axis]) + std::min<int64_t>(span, 0));
      window[axis] = std::abs(span) + 1;
      is_inside &=
          !Varies(starts[axis]) && low[axis] <= 0 && window[axis] - low[axis] <= x.dim(axis);
    }
    Value source = x;
    if (!is_inside && ElementCount(dims) > 0) {
      source = Shifted(x, low, window);
      if (std::ranges::count(strides, 1) == x.rank()) return source;
      for (int axis = 0; axis < x.rank(); ++axis)
        starts[axis] = strides[axis] < 0 ? window[axis] - 1 : 0;
    }
    return Add(kSlice, {source}, x.dtype(), dims, {{"starts", starts}, {"strides", strides}});
  }

  Value Reshape(const Node& node, const Value& x) {
    const Dims& from = node.input(0).dims();
    const Dims& to = node.output().dims();
    const Dims bounds = Bounds(to);
    if (Runs(from) == Runs(to)) return Copy(node, {x})[0];
    Value dense = IsDense(from) ? x : Packed(x);
    // In a variant for small sizes, the check before it may never pass.
    if (const int64_t count = ElementCount(dense.dims()); !Varies(to) && count < ElementCount(to))
      dense = Shifted(Add(kReshape, {dense}, x.dtype(), {count}), {0}, {ElementCount(to)});
    const bool fits = IsDense(to) && ElementCount(dense.dims()) == ElementCount(bounds);
    return Add(fits ? kReshape : kUnpack, {dense}, x.dtype(), bounds);
  }

  Value Concat(const Node& node, const Values& parts) {
    const int64_t axis = node.attrs().Int("axis");
    const Dims bounds = Bounds(node.output().dims());
    Dims dims = With(bounds, static_cast<int>(axis), 0);
    for (const Value& part : parts) dims[axis] += part.dims()[axis];
    const Value all = Add(kConcat, parts, parts[0].dtype(), dims, node.attrs());
    return dims == bounds ? all : Slice(all, Dims(dims.size(), 0), Dims(dims.size(), 1), bounds);
  }

  // The padding before the image becomes a number, and that after it enough for any size.
  Value Convolution(const Node& node, Values inputs) {
    const AttrMap& attrs = node.attrs();
    Dims low = attrs.Ints("low");
    Dims high = attrs.Ints("high");
    Dims reach = node.input(0).dims();
    for (size_t i = 0; i < low.size(); ++i)
      reach[i + 1] = (Dim(node.output().dims()[i + 1]) - 1) * attrs.Ints("strides")[i] +
                     (inputs[1].dims()[i] - 1) * attrs.Ints("dilations")[i] + 1;
    if (Varies(low)) {
      inputs[0] = Sized(Shifted(inputs[0], Joined({0}, low, {0}), Bounds(reach)), reach);
      low = high = Dims(low.size(), 0);
    }
    for (size_t i = 0; i < low.size(); ++i)
      high[i] = std::max(
          {Most(high[i]), Most(reach[i + 1]) - low[i] - inputs[0].dims()[i + 1], int64_t{0}});
    return Copy(node, inputs, {{"low", low}, {"high", high}})[0];
  }

  // Equal keys keep their order, so the largest key puts what does not count last.
  Value SortKeys(const Value& keys, const Dims& sizes) {
    if (!Varies(sizes[1])) return keys;
    const Dims& dims = keys.dims();
    const auto spread = [&](const Value& x) {
      return Add(kBroadcast, {Add(kReshape, {x}, x.dtype(), {1, 1})}, x.dtype(), dims);
    };
    const Value size = Add(kSizes, {}, DType::kInt32, {},
                           {{"sizes", Dims{sizes[1]}}, {"denominator", int64_t{1}}});
    const Value counts =
        Add(kLess, {Add(kIota, {}, DType::kInt32, dims, {{"axis", int64_t{1}}}), spread(size)},
            DType::kBool, dims);
    const Value last = spread(Scalar(keys.dtype(), prim::IdentityOf(Combiner::kMin, keys.dtype())));
    return Sized(Add(kSelect, {counts, keys, last}, keys.dtype(), dims), {sizes[0], dims[1]});
  }

  Values Visit(const Node& node, const Values& in) {
    const AttrMap& attrs = node.attrs();
    switch (node.primitive()) {
      case kReshape:
        return {Reshape(node, in[0])};
      case kSlice:
        return {Slice(in[0], attrs.Ints("starts"), attrs.Ints("strides"),
                      Bounds(node.output().dims()))};
      case kConcat:
        return {Concat(node, in)};
      case kConvolution:
        return {Convolution(node, in)};
      case kArgSort:
        return Copy(node, {SortKeys(in[0], node.input(0).dims())});
      default:
        return Copy(node, in);
    }
  }

  absl::flat_hash_map<Value, Dims>& sizes_;
  absl::flat_hash_set<int64_t> variables_;  // Those that have been set.
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  const Node* origin_ = nullptr;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<BoundedGraph> LayOutAtBounds(const Graph& primitives) {
  BoundedGraph bounded;
  TRACEFUSE_ASSIGN_OR_RETURN(bounded.graph, Layout(bounded.sizes, {}).Run(primitives, true));
  return bounded;
}

}  // namespace tracefuse::plan
