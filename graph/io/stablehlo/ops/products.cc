// Products, convolutions and Fourier transforms.
//
// A precision or a dot algorithm says how coarse the arithmetic may be. Ours never is coarser than
// the operands, so it meets them all.
#include <algorithm>

#include "graph/io/stablehlo/translator.h"

namespace tracefuse::stablehlo {
namespace {

// Computes in the result's dtype, or in the operands' if that is wider. Booleans are counted.
Value InResultDType(const Site& op, absl::FunctionRef<Value(const Value&, const Value&)> product) {
  DType dtype = op.dtype();
  // TensorFlow multiplies only these integers, and the others wrap round as they do.
  if (!IsFloat(RealDType(dtype))) dtype = SizeOf(dtype) > 4 ? DType::kInt64 : DType::kInt32;
  for (const Value& x : {op[0], op[1]}) {
    const bool is_float = IsFloat(RealDType(x.dtype()));
    if (is_float && (IsInteger(dtype) || SizeOf(x.dtype()) > SizeOf(dtype))) dtype = x.dtype();
  }
  const Value a = Cast(op[0], dtype);
  return Cast(product(a, Cast(op[1], dtype)), op.dtype());
}

struct DotAxes {
  Dims batch;
  Dims summed;
};

Value Dot(const Value& a, const DotAxes& left, const Value& b, const DotAxes& right) {
  RequireCount(right.batch.size(), left.batch.size(), "batching dimensions");
  RequireCount(right.summed.size(), left.summed.size(), "contracting dimensions");
  const int64_t batch = std::ssize(left.batch);
  if (left.summed.size() == 1 && left.batch == Sequence(0, batch) && right.batch == left.batch &&
      b.rank() == batch + 2 && (batch == 0 ? a.rank() >= 2 : a.rank() == b.rank()) &&
      left.summed[0] >= a.rank() - 2 && !IsComplex(a.dtype())) {
    return MatMul(a, b, left.summed[0] == a.rank() - 2, right.summed[0] == b.rank() - 1);
  }
  constexpr absl::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  Require(a.rank() + b.rank() <= kLetters.size(), "its operands have too many axes");
  const absl::string_view first = kLetters.substr(0, a.rank());
  std::string second(kLetters.substr(a.rank(), b.rank()));
  std::string result;
  const Dims shared[] = {Joined(left.batch, left.summed), Joined(right.batch, right.summed)};
  for (size_t i = 0; i < shared[0].size(); ++i) second[shared[1][i]] = first[shared[0][i]];
  for (const int64_t axis : Joined(left.batch, OtherAxes(shared[0], a.rank())))
    result += first[axis];
  for (const int64_t axis : OtherAxes(shared[1], b.rank())) result += second[axis];
  return Einsum(Cat(first, ",", second, "->", result), {a, b});
}

Value DotGeneral(const Site& op) {
  const auto axes = [&](const std::string& side, const Value& x) {
    return DotAxes{op.Axes(side + "_batching_dimensions", x.rank()),
                   op.Axes(side + "_contracting_dimensions", x.rank())};
  };
  return InResultDType(op, [&](const Value& a, const Value& b) {
    return Dot(a, axes("lhs", a), b, axes("rhs", b));
  });
}

// A convolution with channels last. Each list has an entry for every axis of the input.
struct Convolution {
  Dims strides;
  Dims spacing;  // Between the input's elements.
  Dims dilations;
  Integers low;
  Integers high;
  int64_t groups;
};

// Spacing the input out is what a transposed convolution does, without multiplying the gaps.
std::optional<Value> AsTransposed(const Value& x, const Value& filter, const Convolution& c) {
  const Dims ones(4, 1);
  if (x.rank() != 4 || c.spacing == ones || c.strides != ones || c.dilations != ones ||
      c.groups != 1 || !IsFloat(x.dtype()) || !filter.shape().is_static() || x.dim(1) == 0 ||
      x.dim(2) == 0) {
    return std::nullopt;
  }
  Integers dims = DimsOf(x);
  Integers more[2] = {Integers(4, 0), Integers(4, 0)};
  Dims paddings(8, 0);
  dims[3] = filter.dim(3);
  for (const int axis : {1, 2}) {
    const int64_t reach = filter.dim(axis - 1) - 1;
    dims[axis] = (dims[axis] - 1) * c.spacing[axis] + 1 + reach;
    for (const int side : {0, 1}) {
      const std::optional<int64_t> given = (side == 0 ? c.low : c.high)[axis].known();
      if (!given || *given < 0) return std::nullopt;
      paddings[2 * axis + side] = std::max<int64_t>(reach - *given, 0);
      more[side][axis] = std::max<int64_t>(*given - reach, 0);
      dims[axis] = dims[axis] - paddings[2 * axis + side];
    }
    if (dims[axis].high() <= 0) return std::nullopt;
  }
  const Value y = Call("Conv2DBackpropInput",
                       {VectorOf(dims), Transpose(Reverse(filter, {0, 1}), {0, 1, 3, 2}), x},
                       {{"strides", c.spacing},
                        {"padding", std::string("EXPLICIT")},
                        {"explicit_paddings", paddings}});
  return Padded(y, Scalar(0, x.dtype()), more[0], more[1]);
}

Value Convolve(const Value& x, const Value& filter, Convolution c) {
  if (IsComplex(x.dtype())) {
    const auto part = [&](const Value& a, const Value& b) { return Convolve(a, b, c); };
    return Complex(part(Real(x), Real(filter)) - part(Imag(x), Imag(filter)),
                   part(Real(x), Imag(filter)) + part(Imag(x), Real(filter)));
  }
  if (x.rank() < 4) {
    for (Dims* list : {&c.strides, &c.spacing, &c.dilations}) list->insert(list->begin(), 1);
    for (Integers* list : {&c.low, &c.high}) list->insert(list->begin(), 0);
    return Squeezed(Convolve(ExpandDims(x, 1), ExpandDims(filter, 0), c), {1});
  }
  Require(x.rank() <= 5, "it has ", x.rank() - 2,
          " spatial dimensions, and at most 3 are supported");
  if (const std::optional<Value> y = AsTransposed(x, filter, c)) return *y;
  Integers gaps;
  for (const int64_t spacing : c.spacing) gaps.emplace_back(spacing - 1);
  const Value padded = Padded(x, Scalar(0, x.dtype()), c.low, c.high, gaps);
  return Call(
      x.rank() == 4 ? "Conv2D" : "Conv3D", {padded, filter},
      {{"strides", c.strides}, {"dilations", c.dilations}, {"padding", std::string("VALID")}});
}

// Each group of the batch meets its own filters, as a group of channels does.
Value BatchGroupsAsChannels(const Value& x, int64_t groups) {
  Integers dims = DimsOf(x);
  dims[0] = Quotient(dims[0], groups);
  Integers split = dims;
  split.insert(split.begin(), groups);
  dims.back() = dims.back() * groups;
  return Reshaped(Transposed(Reshaped(x, split), Joined(Sequence(1, x.rank()), {0, x.rank()})),
                  dims);
}

Value GeneralConvolution(const Site& op, const Integers& padding) {
  const int rank = op[0].rank();
  Require(rank >= 2, "its input needs a batch and channels");
  RequireCount(padding.size(), 2 * (rank - 2L), "paddings");
  const auto layout = [&](const std::string& of) {
    return Joined({op.Axis(of + "_batch_dimension", rank)},
                  op.Axes(of + "_spatial_dimensions", rank),
                  {op.Axis(of + "_feature_dimension", rank)});
  };
  const auto per_axis = [&](const char* name) {
    const Dims list = op.Ints(name);
    RequireCount(list.size(), rank - 2, name);
    Require(std::ranges::all_of(list, [](int64_t n) { return n > 0; }), name, " must be positive");
    return Joined({1}, list, {1});
  };
  const int64_t batch_groups = op.Int("batch_group_count");
  const int64_t channel_groups = op.Int("feature_group_count");
  Require(std::min(batch_groups, channel_groups) == 1, "it may group its batch or its channels");
  Convolution c{per_axis("window_strides"), per_axis("lhs_dilation"),
                per_axis("rhs_dilation"),   Integers(rank, 0),
                Integers(rank, 0),          batch_groups * channel_groups};
  const Dims reversal = op.Ints("window_reversal");
  Dims reversed;
  for (int axis = 0; axis < rank - 2; ++axis) {
    c.low[axis + 1] = padding[2L * axis];
    c.high[axis + 1] = padding[2L * axis + 1];
    if (axis < std::ssize(reversal) && reversal[axis] != 0) reversed.push_back(axis);
  }
  return InResultDType(op, [&](const Value& input, const Value& kernel) {
    Value x = Transposed(input, layout("input"));
    if (batch_groups > 1) x = BatchGroupsAsChannels(x, batch_groups);
    Value filter = Transposed(kernel, Joined(op.Axes("kernel_spatial_dimensions", rank),
                                             {op.Axis("kernel_input_feature_dimension", rank),
                                              op.Axis("kernel_output_feature_dimension", rank)}));
    if (!reversed.empty()) filter = Reverse(filter, reversed);
    return Transposed(Convolve(x, filter, c), Inverse(layout("output")));
  });
}

Value Fourier(const Site& op) {
  constexpr const char* kOps[] = {"FFT", "IFFT", "RFFT", "IRFFT"};
  const int64_t type = op.Int("fft_type");
  const Dims lengths = op.Ints("fft_length");
  Require(type >= 0 && type < 4 && !lengths.empty() && lengths.size() <= 3,
          "it must be a known transform of 1 to 3 dimensions");
  const std::string name = lengths.size() == 1 ? kOps[type] : Cat(kOps[type], lengths.size(), "D");
  if (type < 2) return Call(name, {op[0]});
  return Call(name, {op[0], lengths}, {{type == 2 ? "Tcomplex" : "Treal", op.dtype()}});
}

}  // namespace

void AddProductOps(OpTable& table) {
  table.Add("dot_general_v1",
            "lhs_batching_dimensions lhs_contracting_dimensions precision_config "
            "rhs_batching_dimensions rhs_contracting_dimensions",
            DotGeneral);
  table.Add("dot_general_v2",
            "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions "
            "lhs_component_count lhs_contracting_dimensions lhs_precision_type "
            "num_primitive_operations precision_config rhs_batching_dimensions "
            "rhs_component_count rhs_contracting_dimensions rhs_precision_type",
            DotGeneral);
  table.Add("dot_v1", "precision_config", [](const Site& op) {
    return InResultDType(op, [](const Value& a, const Value& b) {
      return Dot(a, {{}, {Axis(-1, a.rank())}}, b, {{}, {Axis(0, b.rank())}});
    });
  });
  table.Add("einsum_v1 unary_einsum_v1", "einsum_config", [](const Site& op) {
    return Apply("Einsum", op.inputs, {{"equation", std::string(op.String("einsum_config"))}});
  });

  static constexpr char kWithPadding[] =
      "batch_group_count feature_group_count input_batch_dimension input_feature_dimension "
      "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension "
      "kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension "
      "output_spatial_dimensions padding precision_config rhs_dilation window_reversal "
      "window_strides";
  const auto padded_by_operand = [](const Site& op) {
    return GeneralConvolution(op, ElementsOf(op[2]));
  };
  table.Add("convolution_v1", kWithPadding,
            [](const Site& op) { return GeneralConvolution(op, IntegersOf(op.Ints("padding"))); });
  table.Add("dynamic_conv_v1", kWithPadding, padded_by_operand);
  table.Add("dynamic_conv_v2",
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension "
            "input_spatial_dimensions kernel_input_feature_dimension "
            "kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation "
            "output_batch_dimension output_feature_dimension output_spatial_dimensions "
            "precision_config rhs_dilation window_reversal window_strides",
            padded_by_operand);
  table.Add("fft_v1", "fft_length fft_type", Fourier);
}

}  // namespace tracefuse::stablehlo
