#include "passes/sizes/data_sizes.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/transform.h"
#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"
#include "passes/sizes/bounded_ops.h"
#include "passes/sizes/value_range.h"

namespace tracefuse {
namespace {

// A dim that may be this large has no bound to speak of.
constexpr int64_t kUnbounded = 1 << 29;

// Each dim of a reshape that the data decides may be the count of elements. Past this many elements
// at those bounds, the user is asked for tighter ones.
constexpr int64_t kMostImpliedElements = 1 << 24;

constexpr absl::string_view kRequest =
    "nothing bounds a size that depends on data; give its range with --dim '";

bool IsSmall(const Type& type) {
  return IsNumeric(type.dtype) && type.shape.is_static() &&
         ElementCount(type.shape.dims()) <= kMaxFollowedElements;
}

Value CopyKnown(const Value& x) { return Builder::Current().Emit(WithInputs(*x.node(), {}))[0]; }

// The sizes that an earlier call has given this value's elements, in the same graph.
Value SizesSetFrom(const Value& x) {
  for (const Use& use : x.node()->uses()) {
    const Node& mark = *use.user;
    if (mark.op() == "IdentityN" && mark.attrs().Bool("_sets_sizes") && mark.input(0) == x)
      return mark.input(1);
  }
  return {};
}

}  // namespace

std::string AskForRange(const std::string& name) { return Cat(kRequest, name, "=0..1000'"); }

std::optional<std::string> RangeAskedFor(const absl::Status& refusal) {
  const absl::string_view message = refusal.message();
  const size_t start = message.find(kRequest);
  if (start == message.npos) return std::nullopt;
  const absl::string_view rest = message.substr(start + kRequest.size());
  return std::string(rest.substr(0, rest.rfind('\'')));
}

std::optional<Values> FoldWithSizes(const NodeSpec& spec) {
  const auto is_sizes = [](const Value& x) { return x.node()->primitive() == Primitive::kSizes; };
  if (!spec.def->decomposition || std::ranges::none_of(spec.inputs, is_sizes) ||
      !std::ranges::all_of(spec.inputs, prim::IsKnown) || !std::ranges::all_of(spec.types, IsSmall))
    return std::nullopt;
  absl::StatusOr<GraphPtr> lowered;
  {
    Builder builder(Builder::Mode::kLower);
    Values results;
    builder.Guard([&] {
      Values inputs = spec.inputs;
      std::ranges::transform(inputs, inputs.begin(), CopyKnown);
      results = ApplyMulti(spec.op, inputs, spec.attrs);
    });
    lowered = builder.Finish(results);
  }
  if (!lowered.ok() || !(*lowered)->effects.empty() ||
      !std::ranges::all_of((*lowered)->results, prim::IsKnown))
    return std::nullopt;
  Values results;
  for (const Value& known : (*lowered)->results)
    results.push_back(Apply(known.node()->op(), {}, known.node()->attrs()));
  return results;
}

Value Widened(const Value& x, const Dims& dims) {
  if (x.dims() == dims) return x;
  Dims margins;
  for (int axis = 0; axis < x.rank(); ++axis)
    margins = Joined(margins, {0, Dim(dims[axis]) - x.dim(axis)});
  return Call("Pad", {x, prim::Sizes(DType::kInt64, {x.rank(), 2}, margins)});
}

Value Narrowed(const Value& x, const Dims& dims) {
  if (x.dims() == dims) return x;
  return Call("Slice", {x, Dims(dims.size(), 0), prim::Sizes(DType::kInt64, {x.rank()}, dims)});
}

int64_t DataSizes::NewDim(const std::string& name, int64_t least, int64_t most) {
  const int count = ++name_counts_[name];
  return VariableDim(count == 1 ? Cat('<', name, '>') : Cat('<', name, ' ', count, '>'), least,
                     most);
}

int64_t DataSizes::UsersDim(const std::string& name) {
  const auto range = ranges_.find(name);
  Require(range != ranges_.end(), AskForRange(name));
  return NewDim(name, range->second.first, range->second.second);
}

std::optional<Values> DataSizes::Bounded(const NodeSpec& spec) {
  const auto is_static = [](const Value& x) { return x.shape().is_static(); };
  const BoundedOp rule = FindBoundedOp(spec.op);
  if (rule == nullptr || !std::ranges::all_of(spec.inputs, is_static)) return std::nullopt;
  const std::string& name = spec.origin.empty() ? spec.name : spec.origin;
  const auto set_size = [&](const Value& size, std::optional<int64_t> most) -> int64_t {
    const int64_t variable = most ? NewDim(name, 0, Most(*most)) : UsersDim(name);
    prim::SetSize(variable, size);
    // As a minimum, the bound narrows with the dims that it follows from.
    return most ? int64_t{Smaller(variable, *most)} : variable;
  };
  return rule({*spec.def, spec.inputs, spec.attrs, spec.types}, set_size);
}

// Arithmetic is followed back as far as it goes, so that sizes from one source stay related.
Value DataSizes::AsSizes(const Value& x) {
  if (prim::IsKnown(x) || !IsSmall(x.type())) return x;
  if (const Value known = SizesSetFrom(x)) return known;
  const Node& node = *x.node();
  const auto is_arithmetic = [](const Value& input) {
    return IsSmall(input.type()) && IsSigned(input.dtype());
  };
  const bool combines = node.def()->is_elementwise || node.op() == "Pack" ||
                        node.op() == "ConcatV2" || node.op() == "Reshape" ||
                        node.op() == "ExpandDims" || node.op() == "Squeeze";
  if (combines && std::ranges::all_of(node.inputs(), is_arithmetic)) {
    Values inputs = node.inputs();
    for (Value& input : inputs) input = AsSizes(input);
    if (const std::optional<Values> folded = FoldWithSizes(WithInputs(node, inputs)))
      return (*folded)[x.index()];
  }
  if (!IsSigned(x.dtype())) return x;

  const Elements known = PartialInts(x).value_or(Elements());
  const std::optional<ValueRange> implied = RangeOf(x);
  const int64_t least = implied ? std::llround(implied->least) : -2 * kUnbounded;
  const int64_t most = implied ? std::llround(implied->most) : 2 * kUnbounded;
  Dims sizes;
  for (const std::optional<int64_t>& element : known) {
    const std::string name =
        known.size() == 1 ? node.origin() : Cat(node.origin(), '[', sizes.size(), ']');
    if (element) {
      sizes.push_back(*element);
      continue;
    }
    const int64_t variable = ranges_.contains(name) ? UsersDim(name) : NewDim(name, least, most);
    if (!ranges_.contains(name) && !implied) unbounded_[variable] = name;
    prim::SetSize(variable, Index(Reshape(x, {-1}), {std::ssize(sizes)}));
    sizes.push_back(variable);
  }
  const Value made = prim::Sizes(x.dtype(), x.dims(), sizes);
  ApplyMulti("IdentityN", {x, made}, {{"_sets_sizes", true}});
  return made;
}

Value DataSizes::ImpliedSizes(const NodeSpec& spec, const Value& given) {
  if ((spec.op != "TopKV2" && spec.op != "Reshape") || !spec.inputs[0].shape().is_static())
    return {};
  const Dims& dims = spec.inputs[0].dims();
  const int64_t count = spec.op == "TopKV2" ? dims.back() : ElementCount(dims);
  Dims sizes = Ints(spec.inputs[1]);
  Value values = Cast(Reshape(given, {-1}), DType::kInt64);
  if (spec.op == "Reshape") {
    Dim room = 1;
    for (const int64_t size : sizes) room = room * std::clamp<int64_t>(Most(size), 1, Most(count));
    if (Least(count) == 0 || room > kMostImpliedElements) return {};
    values = Select(Equal(values, -1), prim::Size(count) / Maximum(Abs(Prod(values)), 1), values);
  }
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (!Varies(sizes[i])) continue;
    sizes[i] = NewDim(spec.origin.empty() ? spec.name : spec.origin, 0, Most(count));
    prim::SetSize(sizes[i], Index(values, {i}));
  }
  return prim::Sizes(given.dtype(), given.dims(), sizes);
}

void DataSizes::Resolve(NodeSpec& spec, absl::FunctionRef<void()> infer) {
  if (!spec.def->takes_variable_dims) return;
  const Values given = spec.inputs;
  Dims unbounded;
  for (const int position : StaticInputs(spec)) {
    Value& input = spec.inputs[position];
    if (prim::IsKnown(input)) continue;
    input = AsSizes(input);
    unbounded = Joined(unbounded, KnownInts(input).value_or(Dims()));
  }
  if (unbounded.empty()) return;
  const auto refuse = [&](DimsView dims) {
    for (const int64_t variable : VariablesOf(dims))
      if (const auto found = unbounded_.find(variable); found != unbounded_.end())
        Require(false, AskForRange(found->second));
  };
  const auto is_unbounded = [&](int64_t variable) { return unbounded_.contains(variable); };
  if (given.size() == 2 && std::ranges::any_of(VariablesOf(unbounded), is_unbounded)) {
    if (const Value implied = ImpliedSizes(spec, given[1])) {
      spec.inputs[1] = implied;
      return infer();
    }
  }
  // Only a slice stays within its input, whatever the numbers are.
  if (spec.op != "Slice" && spec.op != "StridedSlice") refuse(unbounded);
  infer();
  for (const Type& type : spec.types) {
    for (const int64_t dim : type.shape.dims()) {
      if (Most(dim) >= kUnbounded) refuse({dim});
    }
  }
}

}  // namespace tracefuse
