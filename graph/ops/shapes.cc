// Ops that read shapes, change them without moving elements, or make tensors from them.
#include <algorithm>
#include <cmath>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

Type Holding(DimsView numbers) {
  Type type{.shape = Dims{std::ssize(numbers)}};
  for (const int64_t n : numbers)
    type.elements.push_back(n == kUnknownDim ? std::nullopt : std::optional(n));
  return type;
}

Type ScalarHolding(int64_t number) {
  return {.shape = Shape::Scalar(), .elements = Holding({number}).elements};
}

Types ShapeTypes(Op op) {
  Types types;
  for (const Value& x : op.inputs) {
    for (const int64_t dim : x.dims()) RequireFits(dim, op.attrs.Get<DType>("out_type"), "the dim");
    types.push_back(x.shape().has_rank() ? Holding(x.dims()) : Type{.shape = Shape::OfRank(1)});
  }
  return types;
}

// The decomposition of an op whose shape rule has worked out every element.
Values FromTypes(Op op) {
  Values constants;
  for (const Type& type : op.types) {
    Dims numbers;
    for (const std::optional<int64_t>& element : type.elements) {
      numbers.push_back(element.value_or(0));
      RequireFits(numbers.back(), type.dtype, "the result");
    }
    constants.push_back(prim::Sizes(type.dtype, type.shape.dims(), numbers));
  }
  return constants;
}

Types GradientAxes(Op op) {
  Types types(2, {.shape = Shape::OfRank(1)});
  const Shape shapes[] = {HeldShape(op[0]), HeldShape(op[1])};
  if (!shapes[0].is_static() || !shapes[1].is_static()) return types;
  const int rank = Broadcast(shapes[0], shapes[1]).rank();
  for (int i = 0; i < 2; ++i) {
    Dims axes;
    for (int axis = 0; axis < rank && shapes[0] != shapes[1]; ++axis) {
      if (rank - axis > shapes[i].rank() || shapes[i].dim(axis - rank) == 1) axes.push_back(axis);
    }
    types[i] = Holding(axes);
  }
  return types;
}

Types ConcatOffsets(Op op) {
  Types types;
  int64_t offset = 0;
  for (size_t i = 1; i < op.inputs.size(); ++i) {
    const Shape shape = HeldShape(op.inputs[i]);
    const std::optional<int64_t> axis = KnownInt(op[0]);
    if (!axis || !shape.has_rank()) return Types(op.inputs.size() - 1, {.shape = Shape::OfRank(1)});
    types.push_back(Holding(With(Dims(shape.rank(), 0), Axis(*axis, shape.rank()), offset)));
    offset = AddDims(offset, shape.dim(Axis(*axis, shape.rank())));
  }
  return types;
}

void DefineQueries(OpLibrary& ops) {
  const auto query = [&](const char* signature) {
    return ops.Define(signature).VariableDims().NoGradient().Lower(FromTypes);
  };
  query("Shape(input: T) -> output: out_type; out_type: index = int32").Shape(ShapeTypes);
  query("ShapeN(input: N*T) -> output: N*out_type; out_type: index = int32").Shape(ShapeTypes);
  query("Size(input: T) -> output: out_type; out_type: index = int32").Shape([](Op op) {
    const int64_t size = op[0].shape().has_rank() ? ProductOfDims(op[0].dims()) : kUnknownDim;
    RequireFits(size, op.attrs.Get<DType>("out_type"), "the size");
    return ScalarHolding(size);
  });
  query("Rank(input: T) -> output: int32").Shape([](Op op) {
    return ScalarHolding(op[0].shape().has_rank() ? op[0].rank() : kUnknownDim);
  });
  query("BroadcastArgs(static s0: T, static s1: T) -> r0: T; T: index").Shape([](Op op) {
    const Shape shape = Broadcast(HeldShape(op[0]), HeldShape(op[1]));
    return shape.has_rank() ? Holding(shape.dims()) : Type{.shape = Shape::OfRank(1)};
  });
  query("BroadcastGradientArgs(static s0: T, static s1: T) -> r0: T, r1: T; T: index")
      .Shape(GradientAxes);
  query(
      "ConcatOffset(static concat_dim: int32, static shape: N*shape_type) -> offset: N*shape_type; "
      "shape_type: index")
      .Shape(ConcatOffsets);
}

Type Reshaped(Op op, Shape shape) {
  return {.shape = std::move(shape), .elements = op[0].type().elements};
}

Type ReshapeType(Op op) {
  Require(op[1].rank() <= 1 && op[1].dim(0) <= kMaxRank,
          "the shape must be a short vector, but is ", op[1].type());
  const std::optional<Elements> wanted = PartialInts(op[1]);
  if (!wanted) return {};
  Dims dims;
  for (const std::optional<int64_t>& dim : *wanted) dims.push_back(dim.value_or(kUnknownDim));
  Require(std::ranges::count(*wanted, -1) <= 1 &&
              std::ranges::all_of(dims, [](int64_t dim) { return dim >= -1; }),
          "cannot reshape to ", dims);
  if (!op[0].shape().is_static()) return {.shape = dims};
  const int64_t count = ElementCount(op[0].dims());
  if (std::ranges::count(dims, kUnknownDim) == 1) {
    // Next to a zero, TensorFlow infers the free dim from the dims that are not zero.
    const auto product = [skip_zeros = std::ranges::count(dims, 0) > 0](Dims list) {
      std::ranges::replace_if(
          list, [&](int64_t n) { return n == kUnknownDim || (n == 0 && skip_zeros); }, 1);
      return ElementCount(list);
    };
    const int64_t free = Dim(product(op[0].dims())) / product(dims);
    const auto at = static_cast<int>(std::ranges::find(dims, kUnknownDim) - dims.begin());
    Require(MayEqual(ElementCount(With(dims, at, free)), count), "cannot reshape ", op[0].shape(),
            " to ", dims);
    std::ranges::replace(dims, kUnknownDim, free);
  }
  if (!Shape(dims).is_static()) return {.shape = dims};
  Require(MayEqual(ElementCount(dims), count), "cannot reshape ", op[0].shape(), " to ", dims);
  return Reshaped(op, dims);
}

Type SqueezeType(Op op) {
  if (!op[0].shape().has_rank()) return {};
  Dims axes = op.attrs.Ints("squeeze_dims");
  if (axes.empty() && !op[0].shape().is_static()) return {};
  for (int64_t& axis : axes) axis = Axis(axis, op[0].rank());
  Dims dims;
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    const bool drops = axes.empty() ? op[0].dim(axis) == 1 : std::ranges::count(axes, axis) > 0;
    const bool may_be_one = op[0].dim(axis) == kUnknownDim || MayEqual(op[0].dim(axis), 1);
    Require(drops || !axes.empty() || !may_be_one, "its rank would depend on the size of ",
            Dim(op[0].dim(axis)));
    Require(!drops || may_be_one, "cannot squeeze axis ", axis, " of ", op[0].shape());
    if (!drops) dims.push_back(op[0].dim(axis));
  }
  return Reshaped(op, dims);
}

Shape RangeShape(Op op) {
  for (const Value& x : op.inputs) {
    KnownInt(x);
    if (x.handle() != nullptr) static_cast<void>(x.handle()->Read());
    if (x.constant() == nullptr && !KnownInt(x)) return Shape::OfRank(1);
  }
  if (std::ranges::any_of(
          op.inputs, [](const Value& x) { return x.constant() == nullptr && Varies(Int(x)); })) {
    const int64_t step = Int(op[2]);
    const auto is_whole = [](const Value& x) {
      return x.constant() == nullptr || x.constant()->DoubleAt(0) == static_cast<double>(Int(x));
    };
    Require(!Varies(step) && step != 0 && std::ranges::all_of(op.inputs, is_whole),
            "with a variable end, it needs whole numbers and a fixed step");
    return Dims{((Dim(Int(op[1])) - Int(op[0])) * (step > 0 ? 1 : -1) + std::abs(step) - 1) /
                std::abs(step)};
  }
  const auto number = [&](int i) -> long double {
    return IsInteger(op[i].dtype()) ? static_cast<long double>(Int(op[i]))
                                    : op[i].constant()->DoubleAt(0);
  };
  long double steps = (number(1) - number(0)) / number(2);
  if (op[0].dtype() == DType::kFloat64)
    steps = static_cast<double>(number(1) - number(0)) / static_cast<double>(number(2));
  if (ComputeDType(op[0].dtype()) == DType::kFloat32)
    steps = static_cast<float>(number(1) - number(0)) / static_cast<float>(number(2));
  Require(steps >= 0 && steps <= kMaxTensorBytes, "steps of ", number(2), " do not lead from ",
          number(0), " to ", number(1), " within the size limit");
  return Dims{static_cast<int64_t>(std::ceil(steps))};
}

BatchingRule BatchRepetition(size_t position) {
  return {[position](batching::Rows op) -> batching::Result {
    if (!op.WithRows({position})) return std::nullopt;
    return Values{BroadcastTo(op.Aligned(position, op.node.output().rank()),
                              op.size.Before(op.node.output().dims()))};
  }};
}

batching::Result BatchReshape(batching::Rows op) { return Values{Reshape(op.rows(0), op.dims())}; }

bool KeepsRowSize(const Node& node) {
  const int64_t size = ElementCount(Part(node.output().dims(), 1));
  return batching::RowsAre(node, {0}) && ElementCount(Part(node.input(0).dims(), 1)) == size &&
         size > 0;
}

void DefineMakers(OpLibrary& ops) {
  ops.Define("Fill(static dims: index_type, value: T) -> output: T; T: numeric, index_type: index")
      .Shape([](Op op) {
        KnownInt(op[1]);
        return HeldShape(op[0]);
      })
      .Lower([](Op op) { return prim::Broadcast(prim::Reshape(op[1], {}), op.dims()); })
      .Gradient([](Op, Value, Value dy) { return Values{{}, Sum(dy)}; })
      .Batch(BatchRepetition(1))
      .VariableDims();
  const auto zeros = [](Op op) { return Full(op.dtype(), op.dims(), 0); };
  ops.Define("Empty(static shape: int32) -> output: dtype; dtype: numeric, init = false")
      .Shape(GivenShape)
      .NoGradient()
      .Lower(zeros)
      .VariableDims();
  ops.Define("ZerosLike(x: T) -> y: T; T: numeric")
      .Shape(SameShape)
      .Elementwise()
      .NoGradient()
      .Lower(zeros);
  ops.Define("OnesLike(x: T) -> y: T; T: numeric")
      .Shape(SameShape)
      .Elementwise()
      .NoGradient()
      .Lower([](Op op) { return Full(op.dtype(), op.dims(), 1); });
  ops.Define(
         "Range(static start: Tidx, static limit: Tidx, static delta: Tidx) -> output: Tidx; Tidx: "
         "real")
      .Shape([](Op op) {
        Type type{.shape = RangeShape(op)};
        const bool follows = IsSigned(op[0].dtype()) && type.shape.dim(0) <= kMaxFollowedElements;
        for (int64_t i = 0; follows && i < type.shape.dim(0); ++i)
          type.elements.emplace_back(Dim(Int(op[0])) + i * Int(op[2]));
        return type;
      })
      .NoGradient()
      .InFloat32()
      .Lower([](Op op) { return op[0] + Positions(op.dims(), 0, op[0].dtype()) * op[2]; })
      .VariableDims();
  ops.Define("LinSpace(start: T, stop: T, static num: Tidx) -> output: T; T: floating, Tidx: index")
      .Shape([](Op op) -> Shape { return Dims{KnownSize(op[2], "the count")}; })
      .InFloat32()
      .Lower([](Op op) {
        const int64_t last = std::max<int64_t>(op.dims()[0] - 1, 1);
        const Value i = Positions(op.dims(), 0);
        return Select(Equal(i, last), op[1],
                      op[0] + (op[1] - op[0]) / last * Cast(i, op[0].dtype()));
      })
      .Gradient(ByDecomposition)
      .Batch(batching::Decomposed());
}

}  // namespace

void RegisterShapeOps(OpLibrary& ops) {
  DefineQueries(ops);
  DefineMakers(ops);
  const OpDefiner reshape =
      ops.Define("Reshape(tensor: T, static shape: Tshape) -> output: T; Tshape: index")
          .Shape(ReshapeType)
          .Lower([](Op op) { return prim::Reshape(op[0], op.dims()); })
          .Gradient([](Op op, Value, Value dy) { return ReshapeLike(dy, op[0]); })
          .Batch({BatchReshape, KeepsRowSize})
          .VariableDims();
  ops.Define("Squeeze(input: T) -> output: T; squeeze_dims = []").Like(reshape).Shape(SqueezeType);
  ops.Define("ExpandDims(input: T, static dim: Tdim) -> output: T; Tdim: index")
      .Like(reshape)
      .Shape([](Op op) -> Type {
        const std::optional<int64_t> given = KnownInt(op[1]);
        if (!op[0].shape().has_rank()) return {};
        if (!given) return {.shape = Shape::OfRank(op[0].rank() + 1)};
        const int axis = Axis(*given, op[0].rank() + 1);
        return Reshaped(op, Joined(Part(op[0].dims(), 0, axis), {1}, Part(op[0].dims(), axis)));
      });
  ops.Define("BroadcastTo(input: T, static shape: Tidx) -> output: T; Tidx: index")
      .Shape([](Op op) {
        const Shape shape = HeldShape(op[1]);
        Require(Refine(Broadcast(op[0].shape(), shape), shape).has_value(), "cannot broadcast ",
                op[0].shape(), " to ", shape);
        return shape;
      })
      .Lower([](Op op) { return prim::Broadcast(op[0], op.dims()); })
      .Gradient([](Op op, Value, Value dy) { return Unbroadcast(dy, op[0]); })
      .Batch(BatchRepetition(0))
      .VariableDims();
}

}  // namespace tracefuse
