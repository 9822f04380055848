// Pooling, and other ops that look at each window of an image.
#include <algorithm>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/windows.h"

namespace tracefuse {
namespace {

int RankOf(Op op) { return op.def.name.find("3D") == std::string::npos ? 4 : 5; }

// The second versions take the window as their last two inputs.
bool TakesWindow(Op op) { return op.def.name.ends_with("V2"); }

Sliding SlideOver(Op op, const Shape& input) {
  const Dims dims = MergeShapes(input, Shape::OfRank(RankOf(op))).dims();
  const auto sizes = TakesWindow(op) ? KnownInts(op.inputs.end()[-2]) : op.attrs.Ints("ksize");
  const auto strides = TakesWindow(op) ? KnownInts(op.inputs.back()) : op.attrs.Ints("strides");
  if (!sizes || !strides) return {.output = Dims(dims.size(), kUnknownDim)};
  Sliding sliding = Slide(op, dims, *sizes, *strides, Dims(dims.size(), 1));
  // For these, TensorFlow's shape function promises fewer channels than its kernels return.
  const bool finds_places = op.def.name == "MaxPoolWithArgmax";
  const size_t channel =
      !finds_places && op.attrs.String("data_format").starts_with("NC") ? 1 : dims.size() - 1;
  Require((*strides)[channel] == 1 || ((*sizes)[channel] > 1 && !finds_places), "the strides ",
          *strides, " skip channels, which TensorFlow does not define for this window");
  return sliding;
}

Shape PooledShape(Op op) { return SlideOver(op, op[0].shape()).output; }

Value Pooled(const Value& x, const Sliding& s, Combiner combiner) {
  Dims whole_axes;
  bool is_global = true;
  for (int i = 0; i < x.rank(); ++i) {
    if (s.sizes[i] == 1 && s.output[i] == s.input[i] && s.window.strides[i] == 1) continue;
    is_global &=
        s.output[i] == 1 && !Varies(s.input[i]) && s.sizes[i] - s.window.low[i] >= s.input[i];
    whole_axes.push_back(i);
  }
  return is_global ? ReduceKeeping(x, combiner, whole_axes)
                   : prim::ReduceWindow(x, combiner, s.sizes, s.window);
}

// How many elements of each window are not padding.
Value Counts(const Sliding& s, DType dtype) {
  if (Varies(s.input)) {
    Value counts = Scalar(1, dtype);
    for (int i = 0; i < s.input.size(); ++i) {
      if (s.sizes[i] == 1) continue;
      const Value start = Positions(s.output, i) * s.window.strides[i] - s.window.low[i];
      counts = counts * Cast(Minimum(start + s.sizes[i], s.input[i]) - Maximum(start, 0), dtype);
    }
    return counts;
  }
  std::vector<double> counts = {1};
  Dims dims;
  for (size_t i = 0; i < s.input.size(); ++i) {
    dims.push_back(s.window.low[i] + s.window.high[i] > 0 ? s.output[i] : 1);
    std::vector<double> longer;
    for (const double count : counts) {
      for (int64_t o = 0; o < dims[i]; ++o) {
        const int64_t start = o * s.window.strides[i] - s.window.low[i];
        longer.push_back(count * static_cast<double>(std::min(start + s.sizes[i], s.input[i]) -
                                                     std::max<int64_t>(start, 0)));
      }
    }
    counts = std::move(longer);
  }
  return RealTable(dtype, dims, counts);
}

// Each element's place in `dims`, in row-major order.
Value FlatPositions(const Dims& dims) {
  const int64_t count = ElementCount(dims);
  return prim::Reshape(
      Positions({count}, 0, Most(count) < INT32_MAX ? DType::kInt32 : DType::kInt64), dims);
}

// The flat position of each window's first greatest element.
Value WhereGreatest(const Value& x, const Sliding& s) {
  Dims within, outer;
  for (int i = 0; i < x.rank(); ++i) {
    within.push_back(2 * i + 1);
    outer = Joined(outer, {s.output[i], 1});
  }
  const Value patches = Patches(x, s, -kInfinity);
  const auto none = static_cast<double>(Most(ElementCount(x.dims())));
  return Min(Select(patches < prim::Reshape(Pooled(x, s, Combiner::kMax), outer), none,
                    Patches(FlatPositions(x.dims()), s, none)),
             within);
}

// Each element asks the few windows that cover it whether they chose it. They are the last window
// that starts at or before it, and those before that one.
Value SumOfChoosers(const Sliding& s, Value chosen, Value dy) {
  Dims own, covering;
  for (int i = 0; i < s.input.size(); ++i) {
    const int64_t stride = s.window.strides[i];
    const int axis = static_cast<int>(own.size());
    own.push_back(s.input[i]);
    if (s.sizes[i] == 1 && stride == 1 && s.output[i] == s.input[i]) continue;
    const Dims dims = {s.input[i], std::min((s.sizes[i] + stride - 1) / stride, Most(s.output[i]))};
    const Value last = Minimum(FloorDiv(Positions(dims, 0) + s.window.low[i], stride),
                               int64_t{Dim(s.output[i]) - 1});
    const Value windows = prim::Broadcast(last - Positions(dims, 1), dims);
    dy = prim::Gather(dy, windows, axis);
    chosen = Select(prim::Reshape(windows >= 0, Joined(dims, Dims(dy.rank() - axis - 2, 1))),
                    prim::Gather(chosen, windows, axis), -1);
    covering.push_back(axis + 1);
    own.push_back(1);
  }
  return Sum(Select(Equal(chosen, FlatPositions(own)), dy, 0), covering);
}

Value LowerMaxPoolGrad(Op op) {
  const Sliding s = SlideOver(op, op[0].shape());
  const Value chosen = WhereGreatest(op[0], s);
  Dims split, outer;
  for (size_t i = 0; i < s.input.size(); ++i) {
    split = Joined(split, {s.output[i], s.sizes[i]});
    outer = Joined(outer, {s.output[i], 1});
  }
  const auto is_zero = [](int64_t n) { return n == 0; };
  if (s.sizes == s.window.strides &&
      std::ranges::all_of(Joined(s.window.low, s.window.high), is_zero) &&
      std::ranges::equal(Sequence(0, op[0].rank()), s.input, [&](int64_t i, int64_t n) {
        return Dim(s.output[i]) * s.sizes[i] == n;
      })) {
    // The windows tile the image, so that each element has one to ask.
    return prim::Reshape(
        Select(Equal(FlatPositions(split), Reshape(chosen, outer)), Reshape(op[2], outer), 0),
        s.input);
  }
  if (ElementCount(op[2].dims()) == 0) return Full(op[2].dtype(), s.input, 0);
  return SumOfChoosers(s, chosen, op[2]);
}

// Spreads along one axis at a time, by a transposed convolution with ones.
Value LowerAvgPoolGrad(Op op) {
  const Sliding s = SlideOver(op, op.dims());
  Value x = op[1] / Counts(s, op[1].dtype());
  for (int i = 0; i < x.rank(); ++i) {
    if (s.sizes[i] == 1 && s.window.strides[i] == 1) continue;
    const int64_t before = ElementCount(Part(x.dims(), 0, i));
    const int64_t after = ElementCount(Part(x.dims(), i + 1));
    const Value spread = Call(
        "DepthwiseConv2dNativeBackpropInput",
        {{before, s.input[i], 1, after},
         Full(x.dtype(), {s.sizes[i], 1, after, 1}, 1),
         prim::Reshape(x, {before, s.output[i], 1, after})},
        {{"strides", Dims{1, s.window.strides[i], 1, 1}}, {"padding", op.attrs.String("padding")}});
    x = prim::Reshape(spread, With(x.dims(), i, s.input[i]));
  }
  return x;
}

Shape MaxPoolGradShape(Op op) {
  MergeShapes(PooledShape(op), op[2].shape());
  return op[0].shape();
}

void DefinePools(OpLibrary& ops, const std::string& suffix, const char* input,
                 const std::string& formats) {
  const std::string attrs = " -> output: T; ksize: ints, strides: ints, data_format: " + formats +
                            ", padding: 'SAME'|'VALID'";
  const std::string max_attrs =
      attrs + (suffix.empty() ? "|'EXPLICIT', explicit_paddings = []" : "") + ", T: real";
  const std::string max = "MaxPool" + suffix;
  const std::string average = "AvgPool" + suffix;
  const std::string original = suffix.empty() ? "T" : "TInput";
  const OpDefiner max_pool =
      ops.Define(max, "(input: T)" + max_attrs)
          .Shape(PooledShape)
          .Lower([](Op op) { return Pooled(op[0], SlideOver(op, op[0].shape()), Combiner::kMax); })
          .Gradient([max](Op op, Value y, Value dy) {
            return TakesWindow(op)
                       ? CallWithAttrs("MaxPoolGradV2", {op[0], y, dy, op[1], op[2]}, op)
                       : CallWithAttrs(max + "Grad", {op[0], y, dy}, op);
          })
          .Batch(batching::Folded({0}))
          .VariableDims();
  const OpDefiner max_grad =
      ops.Define(max + "Grad", "(orig_input: " + original + ", orig_output: " + original +
                                   ", grad: T)" + max_attrs)
          .Shape(MaxPoolGradShape)
          .VariableDims()
          .Lower(LowerMaxPoolGrad)
          .Gradient(ByDecomposition)
          .Batch(batching::Folded({0, 1, 2}));
  ops.Define(average, "(" + std::string(input) + ": T)" + attrs + ", T: floating")
      .Shape(PooledShape)
      .InFloat32()
      .Lower([](Op op) {
        const Sliding s = SlideOver(op, op[0].shape());
        return Pooled(op[0], s, Combiner::kAdd) / Counts(s, op[0].dtype());
      })
      .Gradient([average](Op op, Value, Value dy) {
        return CallWithAttrs(average + "Grad", {ShapeOf(op[0]), dy}, op);
      })
      .Batch(batching::Folded({0}))
      .VariableDims();
  ops.Define(average + "Grad",
             "(static orig_input_shape: int32, grad: T)" + attrs + ", T: floating")
      .Shape([](Op op) {
        MergeShapes(SlideOver(op, HeldShape(op[0])).output, op[1].shape());
        return HeldShape(op[0]);
      })
      .InFloat32()
      .VariableDims()
      .Lower(LowerAvgPoolGrad)
      .Gradient([average](Op op, Value, Value dx) {
        return Values{{}, CallWithAttrs(average, {dx}, op)};
      })
      .Batch(batching::Folded({1}, 0));
  if (!suffix.empty()) return;
  const std::string window =
      "static ksize: int32, static strides: int32) -> output: T; T: real, padding: 'SAME'|'VALID', "
      "data_format: " +
      formats;
  ops.Define("MaxPoolV2(input: T, " + window).Like(max_pool);
  ops.Define("MaxPoolGradV2(orig_input: T, orig_output: T, grad: T, " + window).Like(max_grad);
}

Sliding SlideAtRates(Op op, const Dims& sizes) {
  return Slide(op, WithRank(op[0], 4), sizes, op.attrs.Ints("strides"), op.attrs.Ints("rates"));
}

Sliding DilationWindow(Op op) {
  const Dims filter = WithRank(op[1], 3);
  MergeDims(op[0].dim(3), filter[2], "the input's and the filter's channels");
  return SlideAtRates(op, {1, filter[0], filter[1], 1});
}

}  // namespace

void RegisterPoolingOps(OpLibrary& ops) {
  DefinePools(ops, "", "value", "'NHWC'|'NCHW' = 'NHWC'");
  DefinePools(ops, "3D", "input", "'NDHWC'|'NCDHW' = 'NDHWC'");
  ops.Define(
         "MaxPoolWithArgmax(input: T) -> output: T, argmax: Targmax; T: real, Targmax: index = "
         "int64, ksize: ints, "
         "strides: ints, padding: 'SAME'|'VALID', include_batch_in_index = false")
      .Shape([](Op op) { return Types(2, {.shape = PooledShape(op)}); })
      .VariableDims()
      .Lower([](Op op) {
        const Value where = WhereGreatest(op[0], SlideOver(op, op[0].shape()));
        const Value index = op.attrs.Bool("include_batch_in_index")
                                ? where
                                : where % ElementCount(Part(op[0].dims(), 1));
        return Values{CallWithAttrs("MaxPool", {op[0]}, op), Cast(index, op.types[1].dtype)};
      })
      .Gradient([](Op op, Value y, Value dy) {
        return CallWithAttrs("MaxPoolGrad", {op[0], y, dy}, op);
      });
  const std::string rates = "strides: ints, rates: ints, padding: 'SAME'|'VALID'";
  ops.Define("Dilation2D(input: T, filter: T) -> output: T; T: real, " + rates)
      .Shape([](Op op) -> Shape { return DilationWindow(op).output; })
      .Lower([](Op op) {
        const Value patches = Patches(op[0], DilationWindow(op), 0);
        const Value sums =
            patches + prim::Reshape(op[1], {op[1].dim(0), 1, op[1].dim(1), op[1].dim(2), 1});
        const Value inside = Patches(Full(DType::kBool, op[0].dims(), 1), DilationWindow(op), 0);
        // As in TensorFlow, a NaN never wins, and the result is never -infinity.
        const Value lowest = Full(op.dtype(), {}, FiniteIdentity(Combiner::kMax, op.dtype()));
        return Max(Select(inside & (sums > lowest), sums, lowest), {1, 3, 5, 7});
      })
      .Gradient(ByDecomposition)
      .Batch(batching::Folded({0}));
  ops.Define("ExtractImagePatches(images: T) -> patches: T; T: numeric, ksizes: ints, " + rates)
      .Shape([](Op op) -> Shape {
        const Sliding s = SlideAtRates(op, op.attrs.Ints("ksizes"));
        return With(s.output, 3, MultiplyDims(s.output[3], ProductOfDims(s.sizes)));
      })
      .VariableDims()
      .Lower([](Op op) {
        const Value patches = Patches(op[0], SlideAtRates(op, op.attrs.Ints("ksizes")), 0);
        return prim::Reshape(prim::Transpose(patches, {0, 1, 2, 4, 3, 5, 6, 7}), op.dims());
      })
      .Gradient(ByDecomposition)
      .Batch(batching::Folded({0}));
}

}  // namespace tracefuse
