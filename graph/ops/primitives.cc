// The primitives' signatures and shape rules. graph/ir/primitive.h says what they compute.
#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "graph/base/size.h"
#include "graph/ops/define.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {
namespace {

using enum Primitive;

const Dims& DimsOf(const Value& x) {
  Require(x.shape().is_static(), "a primitive needs static shapes, but gets ", x.type());
  return x.dims();
}

const Dims& OfRank(const Value& x, int rank) {
  Require(DimsOf(x).size() == rank, "expected rank ", rank, ", but found ", x.type());
  return x.dims();
}

// A list attr with `count` entries, none below `least`.
const Dims& List(Op op, const char* name, int64_t count, int64_t least) {
  const Dims& list = op.attrs.Ints(name);
  const auto in_range = [&](int64_t entry) {
    return Varies(entry) || (entry >= least && entry <= kMaxTensorBytes);
  };
  Require(list.size() == count && std::ranges::all_of(list, in_range), "'", name, "' needs ", count,
          " entries of at least ", least, ", but is ", list);
  return list;
}

const Dims& ResultDims(Op op) { return List(op, "dims", std::ssize(op.attrs.Ints("dims")), 0); }

int64_t AxisOf(Op op, int64_t rank) {
  const int64_t axis = op.attrs.Int("axis");
  Require(axis >= 0 && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return axis;
}

void CheckCombiner(Op op, Combiner also_allowed = Combiner::kAdd) {
  const int64_t combiner = op.attrs.Int("combiner");
  Require((combiner >= 0 && combiner <= static_cast<int>(Combiner::kMin)) ||
              combiner == static_cast<int>(also_allowed),
          "the combiner ", combiner, " is not allowed here");
}

Shape SharedShape(Op op) {
  for (const Value& input : op.inputs) {
    Require(DimsOf(input) == op[0].dims(), "the operands' shapes differ: ", op[0].shape(), " and ",
            input.shape());
  }
  return op[0].shape();
}

// The positions of a window of `sizes` over `dims`.
Dims WindowPositions(Op op, DimsView dims, DimsView sizes) {
  const int64_t count = std::ssize(dims);
  const Dims& strides = List(op, "strides", count, 1);
  const Dims& dilations = List(op, "dilations", count, 1);
  const Dims& low = List(op, "low", count, 0);
  const Dims& high = List(op, "high", count, 0);
  Dims positions(count);
  for (int i = 0; i < count; ++i) {
    const Dim room = Dim(dims[i]) + low[i] + high[i] - ((sizes[i] - 1) * dilations[i] + 1);
    positions[i] = Larger(room / strides[i] + 1, 0);
  }
  return positions;
}

const Graph& BodyOf(Op op, const FunctionAttr& function, int first_operand) {
  Require(function.body != nullptr, "the function '", function.name, "' has no body");
  const Values& parameters = function.body->parameters;
  Require(parameters.size() + first_operand == op.inputs.size(), "a function takes ",
          parameters.size(), " operands instead of ", op.inputs.size() - first_operand);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value& operand = op.inputs[i + first_operand];
    Require(parameters[i].dtype() == operand.dtype() && parameters[i].shape() == operand.shape(),
            "a function takes ", parameters[i].type(), ", but gets ", operand.type());
  }
  return *function.body;
}

// The types of `results`, which must be those of the leading `expected`.
Types SameTypes(const Values& results, const Values& expected, const char* what) {
  Require(results.size() <= expected.size(), what, " gives too many results");
  Types types;
  for (size_t i = 0; i < results.size(); ++i) {
    Require(results[i].dtype() == expected[i].dtype() && results[i].shape() == expected[i].shape(),
            what, " gives ", results[i].type(), " where ", expected[i].type(), " is expected");
    types.push_back({results[i].dtype(), results[i].shape()});
  }
  return types;
}

OpDefiner Define(OpLibrary& ops, Primitive primitive, absl::string_view signature) {
  OpDefiner op = ops.Define(absl::StrCat("prim.", prim::Name(primitive)), signature);
  op.def().primitive = primitive;
  return op;
}

void DefineElementwise(OpLibrary& ops) {
  const auto define = [&](std::initializer_list<Primitive> primitives, const char* signature) {
    for (const Primitive primitive : primitives)
      Define(ops, primitive, signature).Shape(SharedShape);
  };
  define({kNeg, kAbs}, "(x: T) -> y: T; T: real");
  define({kNot}, "(x: T) -> y: T; T: integer|bool");
  define({kFloor, kCeil, kRound, kSqrt, kRsqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kLogistic, kErf,
          kErfc, kSin, kCos},
         "(x: T) -> y: T; T: floating");
  Define(ops, kConvert, "(x: T) -> y: dtype; T: real|bool, dtype: real|bool").Shape([](Op op) {
    return CastType(op[0], op.attrs.Get<DType>("dtype"));
  });
  define({kAdd, kSub, kMul, kDiv, kRem, kMax, kMin}, "(x: T, y: T) -> z: T; T: real");
  define({kPow, kAtan2}, "(x: T, y: T) -> z: T; T: floating");
  define({kAnd, kOr, kXor}, "(x: T, y: T) -> z: T; T: integer|bool");
  define({kShiftLeft, kShiftRight}, "(x: T, y: T) -> z: T; T: integer");
  define({kEqual, kNotEqual, kLess, kLessEqual}, "(x: T, y: T) -> z: bool; T: real|bool");
  define({kSelect}, "(condition: bool, t: T, e: T) -> z: T; T: numeric");
  Define(ops, kBitcast, "(x: T) -> y: dtype; T: number, dtype: number").Shape([](Op op) {
    Require(SizeOf(op[0].dtype()) == SizeOf(op.attrs.Get<DType>("dtype")), "the sizes differ");
    return SharedShape(op);
  });
  for (const Primitive part : {kReal, kImag}) {
    Define(ops, part, "(x: T) -> y: float32; T: complex").Shape([](Op op) {
      return Type{RealDType(op[0].dtype()), SharedShape(op)};
    });
  }
  Define(ops, kComplex, "(real: T, imag: T) -> z: complex64; T: float32|float64").Shape([](Op op) {
    const bool single = op[0].dtype() == DType::kFloat32;
    return Type{single ? DType::kComplex64 : DType::kComplex128, SharedShape(op)};
  });
}

void DefineMovement(OpLibrary& ops) {
  Define(ops, kIota, "() -> y: dtype; dtype: index, dims: ints, axis: int").Shape([](Op op) {
    AxisOf(op, std::ssize(ResultDims(op)));
    return Shape(ResultDims(op));
  });
  Define(ops, kBroadcast, "(x: T) -> y: T; T: numeric, dims: ints").Shape([](Op op) {
    const Dims& dims = ResultDims(op);
    Require(std::ranges::equal(DimsOf(op[0]), dims,
                               [](int64_t a, int64_t b) { return a == b || a == 1; }),
            "cannot broadcast ", op[0].shape(), " to ", dims);
    return Shape(dims);
  });
  Define(ops, kReshape, "(x: T) -> y: T; T: numeric, dims: ints").Shape([](Op op) {
    const Dims& dims = ResultDims(op);
    Require(MayEqual(ElementCount(dims), ElementCount(DimsOf(op[0]))), "cannot reshape ",
            op[0].shape(), " to ", dims);
    return Type{.shape = dims, .elements = op[0].type().elements};
  });
  Define(ops, kTranspose, "(x: T) -> y: T; T: numeric, permutation: ints").Shape([](Op op) {
    Dims dims(DimsOf(op[0]).size());
    std::iota(dims.begin(), dims.end(), 0);
    const Dims& permutation = op.attrs.Ints("permutation");
    Require(std::ranges::is_permutation(permutation, dims), permutation,
            " is not a permutation of the axes of ", op[0].shape());
    for (size_t i = 0; i < dims.size(); ++i) dims[i] = op[0].dims()[permutation[i]];
    return Shape(dims);
  });
  Define(ops, kSlice, "(x: T) -> y: T; T: numeric, starts: ints, strides: ints, dims: ints")
      .Shape([](Op op) {
        const Dims& whole = DimsOf(op[0]);
        const Dims& dims = List(op, "dims", std::ssize(whole), 0);
        const Dims& starts = List(op, "starts", std::ssize(whole), -1);
        const Dims& strides = List(op, "strides", std::ssize(whole), -kMaxTensorBytes);
        for (size_t i = 0; i < dims.size(); ++i) {
          if (Varies({whole[i], starts[i], dims[i]})) continue;  // prim::Slice checks those.
          const __int128 last = starts[i] + __int128{dims[i] - 1} * strides[i];
          Require(dims[i] == 0 ||
                      (starts[i] >= 0 && starts[i] < whole[i] && last >= 0 && last < whole[i]),
                  "a slice of ", dims, " at ", starts, " leaves ", whole);
        }
        return Shape(dims);
      });
  Define(ops, kPad, "(x: T, value: T) -> y: T; T: numeric, low: ints, high: ints").Shape([](Op op) {
    OfRank(op[1], 0);
    Dims dims = DimsOf(op[0]);
    const Dims& low = List(op, "low", std::ssize(dims), 0);
    const Dims& high = List(op, "high", std::ssize(dims), 0);
    for (size_t i = 0; i < dims.size(); ++i) dims[i] = Dim(dims[i]) + low[i] + high[i];
    return Shape(dims);
  });
  Define(ops, kConcat, "(parts: N*T) -> y: T; T: numeric, axis: int").Shape([](Op op) {
    Dims dims = DimsOf(op[0]);
    const int64_t axis = AxisOf(op, std::ssize(dims));
    int64_t total = 0;
    for (const Value& part : op.inputs) {
      dims[axis] = OfRank(part, op[0].rank())[axis];
      total = Dim(total) + dims[axis];
      Require(part.dims() == dims, "cannot join ", op[0].shape(), " and ", part.shape());
    }
    dims[axis] = total;
    return Type{.shape = dims, .elements = axis == 0 ? JoinedElements(op.inputs) : Elements()};
  });
  Define(ops, kGather, "(x: T, indices: I) -> y: T; T: numeric, I: index, axis: int")
      .Shape([](Op op) {
        Dims dims = DimsOf(op[0]);
        const int64_t axis = AxisOf(op, std::ssize(dims));
        dims.insert(dims.erase(dims.begin() + axis), DimsOf(op[1]).begin(), op[1].dims().end());
        Require(op[0].dims()[axis] > 0 || ElementCount(dims) == 0, "cannot gather from the empty ",
                op[0].shape());
        return Shape(dims);
      });
  Define(ops, kScatter,
         "(x: T, indices: I, updates: T) -> y: T; T: numeric, I: index, combiner: int")
      .Shape([](Op op) {
        CheckCombiner(op, Combiner::kReplace);
        Require(!IsComplex(op[0].dtype()) ||
                    op.attrs.Int("combiner") == static_cast<int>(Combiner::kReplace),
                "complex numbers can only be replaced");
        const Dims expected = {OfRank(op[1], 1)[0], OfRank(op[0], 2)[1]};
        Require(op[2].dims() == expected, "the updates must be ", expected, ", but are ",
                op[2].shape());
        return op[0].shape();
      });
}

void DefineAccumulation(OpLibrary& ops) {
  Define(ops, kReduce, "(x: T) -> y: T; T: real|bool, combiner: int, axes: ints").Shape([](Op op) {
    CheckCombiner(op);
    Dims dims = DimsOf(op[0]);
    const Dims& axes = op.attrs.Ints("axes");
    int64_t bound = std::ssize(dims);
    for (auto axis = axes.rbegin(); axis != axes.rend(); bound = *axis++) {
      Require(*axis >= 0 && *axis < bound, "the axes ", axes, " must ascend within ",
              op[0].shape());
      dims.erase(dims.begin() + *axis);
    }
    return Shape(dims);
  });
  Define(ops, kReduceWindow,
         "(x: T) -> y: T; T: real, combiner: int, window: ints, strides: ints, dilations: ints, "
         "low: ints, high: ints")
      .Shape([](Op op) {
        CheckCombiner(op);
        return Shape(WindowPositions(op, DimsOf(op[0]), List(op, "window", op[0].rank(), 1)));
      });
  Define(ops, kScan, "(x: T) -> y: T; T: real, combiner: int, axis: int").Shape([](Op op) {
    CheckCombiner(op, Combiner::kLogAddExp);
    AxisOf(op, op[0].rank());
    return SharedShape(op);
  });
  Define(ops, kDot, "(a: T, b: T) -> c: T; T: real").Shape([](Op op) {
    Dims dims = DimsOf(op[0]);
    const Dims& b = OfRank(op[1], op[0].rank());
    Require(b.size() >= 2 && std::equal(b.begin(), b.end() - 2, dims.begin()) &&
                dims.back() == b[b.size() - 2],
            "cannot multiply ", dims, " by ", b);
    dims.back() = b.back();
    return Shape(dims);
  });
  Define(ops, kConvolution,
         "(x: T, filter: T) -> y: T; T: real, strides: ints, dilations: ints, low: ints, "
         "high: ints, groups: int, skips_padding = false")
      .Shape([](Op op) {
        const Dims& x = DimsOf(op[0]);
        const Dims& filter = OfRank(op[1], op[0].rank());
        const int64_t groups = op.attrs.Int("groups");
        Require(x.size() >= 2 && groups > 0 && x.back() % groups == 0 &&
                    x.back() / groups == filter[x.size() - 2] && filter.back() % groups == 0,
                "cannot convolve ", x, " with ", filter, " in ", groups, " groups");
        Dims dims = WindowPositions(op, DimsView(x).subspan(1, x.size() - 2), filter);
        dims.insert(dims.begin(), x[0]);
        dims.push_back(filter.back());
        return Shape(dims);
      });
  Define(ops, kArgSort, "(keys: T) -> order: int32; T: index, count: int").Shape([](Op op) {
    const int64_t count = op.attrs.Int("count");
    Require(count >= 0 && MayBeAtMost(count, OfRank(op[0], 2)[1]), "cannot take ", Dim(count),
            " of ", op[0].shape());
    return Shape({op[0].dim(0), count});
  });
}

void DefineControl(OpLibrary& ops) {
  Define(ops, kCheck, "(holds: bool, detail: int64); message: string").HasEffect().Shape([](Op op) {
    OfRank(op[0], 0);
    OfRank(op[1], 0);
    return Types();
  });
  Define(ops, kPrint, "(is_wanted: bool, numbers: int64); format: string, stream: int")
      .HasEffect()
      .Stateful()
      .Shape([](Op op) {
        OfRank(op[0], 0);
        OfRank(op[1], 1);
        return Types();
      });
  Define(ops, kWhile, "(operands: list(T)) -> state: list(T); cond: func, body: func")
      .Shape([](Op op) {
        const Values& test = BodyOf(op, op.attrs.Get<FunctionAttr>("cond"), 0).results;
        Require(test.size() == 1 && test[0].dtype() == DType::kBool &&
                    test[0].shape() == Shape::Scalar(),
                "a loop's condition must give one bool scalar");
        return SameTypes(BodyOf(op, op.attrs.Get<FunctionAttr>("body"), 0).results, op.inputs,
                         "the loop's body");
      });
  Define(
      ops, kCase,
      "(index: int32, operands: list(T)) -> results: list(Tout); branches: funcs, Tout: types = []")
      .Shape([](Op op) {
        OfRank(op[0], 0);
        const auto& branches = op.attrs.Get<std::vector<FunctionAttr>>("branches");
        Require(!branches.empty(), "there are no branches");
        const Values& first = BodyOf(op, branches[0], 1).results;
        Types types;
        for (const FunctionAttr& branch : branches) {
          types = SameTypes(BodyOf(op, branch, 1).results, first, "a branch");
          Require(types.size() == first.size(), "a branch gives too few results");
        }
        return types;
      });
}

void DefineSizes(OpLibrary& ops) {
  Define(ops, kSizes, "() -> y: dtype; dtype: real|bool, dims: ints, sizes: ints, denominator: int")
      .Shape([](Op op) {
        const Dims& sizes = op.attrs.Ints("sizes");
        Require(ElementCount(ResultDims(op)) == sizes.size(), "it needs one size for each element");
        const bool is_index = IsSigned(op.attrs.Get<DType>("dtype"));
        return Type{.shape = ResultDims(op),
                    .elements = is_index ? Elements(sizes.begin(), sizes.end()) : Elements()};
      });
  Define(ops, kSetSize, "(value: int64); size: ints").HasEffect().Stateful().Shape([](Op) {
    return Types();
  });
  for (const Primitive primitive : {kPack, kUnpack})
    Define(ops, primitive, "(x: T) -> y: T").Shape(SameShape);
}

}  // namespace

void RegisterPrimitives(OpLibrary& ops) {
  DefineSizes(ops);
  DefineElementwise(ops);
  DefineMovement(ops);
  DefineAccumulation(ops);
  DefineControl(ops);
}

}  // namespace tracefuse
