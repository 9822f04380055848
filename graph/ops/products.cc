// Matrix products and Einstein sums.
#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// One Dot, or four for complex numbers, after broadcasting the batch dims.
Value Product(const Value& a, const Value& b) {
  if (IsComplex(a.dtype())) {
    return Complex(Product(Real(a), Real(b)) - Product(Imag(a), Imag(b)),
                   Product(Real(a), Imag(b)) + Product(Imag(a), Real(b)));
  }
  const Dims batch = Broadcast(Part(a.dims(), 0, -2), Part(b.dims(), 0, -2)).dims();
  if (ElementCount(Part(b.dims(), 0, -2)) == 1) {
    const Value rows = prim::Reshape(a, {ElementCount(Part(a.dims(), 0, -1)), a.dim(-1)});
    return prim::Reshape(prim::Dot(rows, prim::Reshape(b, Part(b.dims(), -2))),
                         Joined(batch, {a.dim(-2), b.dim(-1)}));
  }
  return prim::Dot(prim::Broadcast(a, Joined(batch, Part(a.dims(), -2))),
                   prim::Broadcast(b, Joined(batch, Part(b.dims(), -2))));
}

bool Flips(Op op, int operand) {
  return op.attrs.Bool(op.def.name == "MatMul" ? (operand == 0 ? "transpose_a" : "transpose_b")
                                               : (operand == 0 ? "adj_x" : "adj_y"));
}

Shape ProductShape(Op op) {
  const bool plain = op.def.name == "MatMul";
  if (!plain && !(HasRankAtLeast(op[0], 2) && HasRankAtLeast(op[1], 2))) return {};
  const Shape a = plain ? WithRank(op[0], 2) : op[0].dims();
  const Shape b = plain ? WithRank(op[1], 2) : op[1].dims();
  const int64_t left = a.dim(Flips(op, 0) ? -2 : -1);
  const int64_t right = b.dim(Flips(op, 1) ? -1 : -2);
  Require(MayEqual(left, right) || left == kUnknownDim || right == kUnknownDim, "cannot multiply ",
          a, " by ", b, ": the inner dims are ", Dim(left), " and ", Dim(right));
  return Joined(Broadcast(Part(a.dims(), 0, -2), Part(b.dims(), 0, -2)).dims(),
                {a.dim(Flips(op, 0) ? -1 : -2), b.dim(Flips(op, 1) ? -2 : -1)});
}

Value LowerProduct(Op op) {
  const auto operand = [&](int i) {
    const Value x = Cast(op[i], op.dtype());
    return Flips(op, i) ? MoveAxis(op.def.name == "MatMul" ? x : Conj(x), -1, -2) : x;
  };
  const Value a = operand(0);
  return Product(a, operand(1));
}

Values ProductGradient(Op op, Value, Value dy) {
  const bool fa = Flips(op, 0);
  const bool fb = Flips(op, 1);
  // MatMul transposes without conjugating, which the adjoints below must undo.
  const auto plain = [&](const Value& x, bool flipped) {
    return flipped && op.def.name == "MatMul" ? Conj(x) : x;
  };
  const Value a = plain(Cast(op[0], dy.dtype()), fa);
  const Value b = plain(Cast(op[1], dy.dtype()), fb);
  Values gradients = {plain(fa ? MatMul(b, dy, fb, true) : MatMul(dy, b, false, !fb), fa),
                      plain(fb ? MatMul(dy, a, true, fa) : MatMul(a, dy, !fa, false), fb)};
  for (int i = 0; i < 2 && op.def.name != "MatMul"; ++i)
    gradients[i] = Cast(Unbroadcast(gradients[i], op[i]), op[i].dtype());
  return gradients;
}

// Where one operand is a single matrix, the other's rows join into one tall product, which is far
// quicker than many small ones.
batching::Result BatchProduct(batching::Rows op) {
  const AttrMap& attrs = op.node.attrs();
  const bool conjugates = op.node.op() != "MatMul";
  const bool flips_a = attrs.Bool(conjugates ? "adj_x" : "transpose_a");
  const bool flips_b = attrs.Bool(conjugates ? "adj_y" : "transpose_b");
  const auto swapped = [](const Value& x) {
    return Transpose(x, Joined(Sequence(0, x.rank() - 2), {x.rank() - 1, x.rank() - 2}));
  };
  const auto prepared = [&](const Value& x, bool flips) {
    const Value converted = Cast(x, op.node.output().dtype());
    return !flips ? converted : swapped(conjugates ? Conj(converted) : converted);
  };
  const auto tall = [](const Value& many, const Value& one) {
    const Dims rows = Part(many.dims(), 0, -1);
    return Reshape(MatMul(Reshape(many, {ProductOfDims(rows), many.dim(-1)}), one),
                   Joined(rows, {one.dim(1)}));
  };
  const int rank = op.node.output().rank();
  const Value a = prepared(op.Aligned(0, rank), flips_a);
  const Value b = prepared(op.Aligned(1, rank), flips_b);
  if (b.rank() == 2) return Values{tall(a, b)};
  if (a.rank() == 2) return Values{swapped(tall(swapped(b), swapped(a)))};
  return Values{MatMul(a, b)};
}

bool MultipliesRows(const Node& node) {
  return node.op() == "MatMul" && batching::RowsAre(node, {0}) && !node.attrs().Bool("transpose_a");
}

// An equation with one label per axis. An ellipsis becomes negative labels, counted from its end.
struct Equation {
  std::vector<Dims> inputs;
  Dims output;
  std::map<int64_t, int64_t> sizes;
};

Dims Labels(absl::string_view term, int64_t ellipsis_rank) {
  Dims labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i, 3) == "..." && term.find("...") == i) {
      labels = Joined(labels, Sequence(-ellipsis_rank, 0));
      i += 2;
    } else {
      Require(absl::ascii_isalpha(term[i]), "cannot read the subscripts '", term, "'");
      labels.push_back(term[i]);
    }
  }
  return labels;
}

Equation ParseEquation(Op op) {
  std::string text = op.attrs.String("equation");
  std::erase(text, ' ');
  const std::vector<std::string> sides = absl::StrSplit(text, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  Require(sides.size() == 2 && terms.size() == op.inputs.size(), "the equation '", text,
          "' needs '->' and ", op.inputs.size(), " operands");
  Equation equation;
  int64_t widest = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Value& x = op.inputs[i];
    const int64_t spare = std::max<int64_t>(x.rank() - std::ssize(Labels(terms[i], 0)), 0);
    const Dims& labels = equation.inputs.emplace_back(Labels(terms[i], spare));
    Require(labels.size() == x.rank(), "the subscripts '", terms[i], "' do not fit ", x.shape());
    widest = std::max(widest, spare);
    for (int axis = 0; axis < x.rank(); ++axis) {
      int64_t& size = equation.sizes.emplace(labels[axis], x.dim(axis)).first->second;
      size = labels[axis] < 0 ? Broadcast(Dims{size}, Dims{x.dim(axis)}).dim(0)
                              : MergeDims(size, x.dim(axis), "the dims of one label");
    }
  }
  equation.output = Labels(sides[1], widest);
  for (const int64_t label : equation.output) {
    Require(equation.sizes.contains(label) && std::ranges::count(equation.output, label) == 1,
            "each label of '", sides[1], "' must be in an operand, and appear once");
  }
  return equation;
}

// A tensor whose axes have labels.
struct Term {
  Value value;
  Dims labels;

  bool Has(int64_t label) const { return std::ranges::count(labels, label) > 0; }
  int AxisOf(int64_t label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  Value Ordered(const Dims& order) const {
    Dims permutation;
    for (const int64_t label : order) permutation.push_back(AxisOf(label));
    return prim::Transpose(value, permutation);
  }
};

// Takes diagonals, and sums over the labels that `needed` lacks.
Term Simplified(Term term, const Dims& needed) {
  for (int axis = term.value.rank() - 1; axis >= 0; --axis) {
    const int first = term.AxisOf(term.labels[axis]);
    if (first == axis && std::ranges::count(needed, term.labels[axis]) > 0) continue;
    const Dims dims = term.value.dims();
    if (first != axis)
      term.value = Select(Equal(Positions(dims, first), Positions(dims, axis)), term.value, 0);
    term.value = Sum(term.value, axis);
    term.labels.erase(term.labels.begin() + axis);
  }
  return term;
}

Value LowerEinsum(Op op) {
  const Equation equation = ParseEquation(op);
  const auto sizes = [&](const Dims& labels) {
    Dims dims;
    for (const int64_t label : labels) dims.push_back(equation.sizes.at(label));
    return dims;
  };
  const auto operand = [&](size_t i) {
    return Term{prim::Broadcast(op.inputs[i], sizes(equation.inputs[i])), equation.inputs[i]};
  };
  Term a = operand(0);
  for (size_t i = 1; i < op.inputs.size(); ++i) {
    Dims later = equation.output;
    for (size_t j = i + 1; j < op.inputs.size(); ++j) later = Joined(later, equation.inputs[j]);
    a = Simplified(a, Joined(later, equation.inputs[i]));
    const Term b = Simplified(operand(i), Joined(later, a.labels));
    Dims batch, rows, inner, columns;
    for (const int64_t label : a.labels)
      (!b.Has(label)                          ? rows
       : std::ranges::count(later, label) > 0 ? batch
                                              : inner)
          .push_back(label);
    std::ranges::copy_if(b.labels, std::back_inserter(columns),
                         [&](int64_t label) { return !a.Has(label); });
    const auto matrices = [&](const Term& term, const Dims& first, const Dims& second) {
      return prim::Reshape(
          term.Ordered(Joined(batch, first, second)),
          Joined(sizes(batch), {ElementCount(sizes(first)), ElementCount(sizes(second))}));
    };
    const Value left = matrices(a, rows, inner);
    const Dims labels = Joined(batch, rows, columns);
    a = {prim::Reshape(Product(left, matrices(b, inner, columns)), sizes(labels)), labels};
  }
  return Simplified(a, equation.output).Ordered(equation.output);
}

batching::Result BatchEinsum(batching::Rows op) {
  const std::string& equation = op.node.attrs().String("equation");
  const absl::string_view letters = "ZYXWVUTSRQPONMLKJIHGFEDCBAzyxwvutsrqponmlkjihgfedcba";
  const size_t unused = letters.find_first_not_of(equation);
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  if (unused == absl::string_view::npos || sides.size() != 2) return std::nullopt;
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  for (size_t i = 0; i < terms.size(); ++i) {
    if (op.is_batched(i)) terms[i].insert(0, 1, letters[unused]);
  }
  return op.Again(op.values(),
                  {{"equation", Cat(absl::StrJoin(terms, ","), "->", letters[unused], sides[1])}});
}

Value Cross(const Value& a, const Value& b) { return Call("Cross", {a, b}); }

}  // namespace

void RegisterProductOps(OpLibrary& ops) {
  const OpDefiner product = ops.Define(
                                   "MatMul(a: T, b: T) -> product: T; T: number, transpose_a = "
                                   "false, transpose_b = false")
                                .Shape(ProductShape)
                                .Lower(LowerProduct)
                                .Gradient(ProductGradient)
                                .Batch({BatchProduct, MultipliesRows})
                                .VariableDims();
  for (const char* name : {"BatchMatMul", "BatchMatMulV2"}) {
    ops.Define(name, "(x: T, y: T) -> output: T; T: number, adj_x = false, adj_y = false")
        .Like(product);
  }
  ops.Define(
         "BatchMatMulV3(x: Ta, y: Tb) -> output: Tout; Ta: number, Tb: number, Tout: number, adj_x "
         "= false, adj_y = false")
      .Like(product);
  ops.Define("Einsum(inputs: N*T) -> output: T; T: number, equation: string")
      .Shape([](Op op) -> Shape {
        if (!std::ranges::all_of(op.inputs, [](const Value& x) { return x.shape().has_rank(); }))
          return {};
        Equation equation = ParseEquation(op);
        for (int64_t& label : equation.output) label = equation.sizes.at(label);
        return equation.output;
      })
      .Lower(LowerEinsum)
      .Gradient(ByDecomposition)
      .Batch({BatchEinsum})
      .VariableDims();
  ops.Define("Cross(a: T, b: T) -> product: T; T: real")
      .Shape([](Op op) {
        const Shape shape = CommonShape(op);
        if (HasRankAtLeast(op[0], 1)) MergeDims(shape.dim(-1), 3, "the last dim and 3");
        return shape;
      })
      .InFloat32()
      .Lower([](Op op) {
        const auto turned = [](const Value& x, int n) {
          return Concat({SliceAxis(x, -1, n, 3 - n), SliceAxis(x, -1, 0, n)}, -1);
        };
        return turned(op[0], 1) * turned(op[1], 2) - turned(op[0], 2) * turned(op[1], 1);
      })
      .Gradient([](Op op, Value, Value dy) { return Values{Cross(op[1], dy), Cross(dy, op[0])}; })
      .Batch(batching::Leading(1))
      .VariableDims();
}

}  // namespace tracefuse
