// Factorisations: StableHLO's two ops, and the LAPACK routines that JAX calls on a CPU.
//
// A routine's last result is LAPACK's status, by which JAX masks the others with NaN. Ours hold NaN
// already where they fail, so it is zero. Layouts say how LAPACK wants its memory, and mean nothing
// for the values.
#include <algorithm>

#include "graph/io/stablehlo/translator.h"
#include "graph/ops/eliminations.h"
#include "graph/ops/reflections.h"

namespace tracefuse::stablehlo {
namespace {

constexpr int64_t kNoTranspose = 1;
constexpr int64_t kTranspose = 2;

const Value& Matrices(const Site& op, size_t operand = 0) {
  HasRankAtLeast(op[operand], 2);
  return op[operand];
}

Value Success(const Site& op, size_t operand = 0) {
  const Integers dims = DimsOf(Matrices(op, operand));
  return Broadcasted(Scalar(0, DType::kInt32), {dims.begin(), dims.end() - 2});
}

// Stands for a result that the routine was not asked for, and that nothing reads.
Value Unset(const Site& op, size_t result) {
  const Type& type = op.type(result);
  Integers dims = IntegersOf(type.shape.dims());
  std::ranges::replace(dims, Integer(kUnknownDim), 0);
  return Broadcasted(Scalar(0, type.dtype), dims);
}

Value Cholesky(const Value& a, bool lower) {
  return lower ? Call("Cholesky", {a}) : Adjoint(Call("Cholesky", {Adjoint(a)}));
}

struct Triangular {
  bool on_left;
  bool is_lower;
  bool has_ones;  // On its diagonal, whatever is stored there.
  bool transposes;
  bool conjugates;
};

Value Solve(const Site& op, Triangular t) {
  Value a = Matrices(op);
  if (t.has_ones) a = Select(Equal(RowNumbers(a), ColumnNumbers(a)), 1, a);
  if (t.conjugates) a = Conj(a);
  // x a = b is aᵀ xᵀ = bᵀ.
  const bool flips = t.transposes == t.on_left;
  const auto sided = [&](const Value& x) { return t.on_left ? x : MatrixTranspose(x); };
  return sided(Call("MatrixTriangularSolve",
                    {flips ? MatrixTranspose(a) : a, sided(Matrices(op, 1))},
                    {{"lower", t.is_lower != flips}}));
}

Values Singular(const Site& op) {
  const int64_t mode = op.Int("mode");
  Require(mode == 'N' || mode == 'S' || mode == 'A', "its mode is not supported");
  const Values svd = CallMulti("Svd", {Matrices(op)},
                               {{"compute_uv", mode != 'N'}, {"full_matrices", mode == 'A'}});
  if (mode == 'N') return {op[0], Real(svd[0]), Unset(op, 2), Unset(op, 3), Success(op)};
  return {op[0], Real(svd[0]), svd[1], Adjoint(svd[2]), Success(op)};
}

Values Eigen(const Site& op) {
  const bool is_real = !IsComplex(op[0].dtype());
  const size_t left = is_real ? 2 : 1;
  const Values eig = CallMulti("Eig", {Matrices(op)}, {{"Tout", op.type(left).dtype}});
  Values results = is_real ? Values{Real(eig[0]), Imag(eig[0])} : Values{eig[0]};
  results.insert(results.end(), {Unset(op, left), eig[1], Success(op)});
  if (op.Int("compute_left") == 'V') {
    const Value inverse = Call("MatrixInverse", {eig[1]}, {{"adjoint", true}});
    results[left] = TimesReal(inverse, Rsqrt(Sum(SquaredModulus(inverse), -2, true)));
  }
  return results;
}

// The upper form is the lower one of the matrix turned half round.
Values Tridiagonalize(const Site& op) {
  const bool lower = op.Int("uplo") == 'L';
  const auto turned = [&](const Value& x, const Dims& axes) {
    return lower ? x : Reverse(x, axes);
  };
  const Value a = turned(Matrices(op), {-2, -1});
  const Value is_read = RowNumbers(a) >= ColumnNumbers(a);
  const Reflections h = ToHessenberg(Select(is_read, a, Adjoint(a)));
  const Value below = Diagonal(Index(h.packed, {kEllipsis, Span(1, {}), kAll}));
  return {turned(Select(is_read, h.packed, a), {-2, -1}), turned(Real(Diagonal(h.packed)), {-1}),
          turned(Real(below), {-1}), turned(h.taus, {-1}), Success(op)};
}

Value TimesReflections(const Site& op) {
  const Value q = ReflectionProduct({Matrices(op), op[1]}, Extent(op[0], -2));
  const bool adjoint = op.Int("transpose") != 0;
  return op.Int("left") != 0 ? MatMul(q, op[2], adjoint) : MatMul(op[2], q, false, adjoint);
}

// The targets of a routine in all four precisions. Some have another name for complex numbers.
std::string Lapack(const char* real, const char* complex = nullptr) {
  if (complex == nullptr) complex = real;
  return Cat("@lapack_s", real, "_ffi @lapack_d", real, "_ffi @lapack_c", complex, "_ffi @lapack_z",
             complex, "_ffi");
}

void AddFactorizations(OpTable& table) {
  table.Add(Lapack("potrf"), "", [](const Site& op) {
    return Values{Cholesky(Matrices(op), op.Int("uplo") == 'L'), Success(op)};
  });
  table.Add(Lapack("getrf"), "", [](const Site& op) {
    const LuFactors lu = FactorLu(Matrices(op));
    return Values{lu.packed, lu.exchanges + 1, Success(op)};
  });
  table.Add(Lapack("geqrf"), "", [](const Site& op) {
    const Reflections qr = Triangularize(Matrices(op));
    return Values{qr.packed, qr.taus};
  });
  table.Add(Lapack("geqp3"), "", [](const Site& op) {
    AssertThat(All(Equal(op[1], 0)), "columns that must come first are not supported");
    const Reflections qr = Triangularize(Matrices(op), /*pivots=*/true);
    return Values{qr.packed, qr.columns + 1, qr.taus};
  });
  table.Add(Lapack("orgqr", "ungqr"), "", [](const Site& op) {
    return ReflectionProduct({Matrices(op), op[1]}, Extent(op[0], -1));
  });
  table.Add(Lapack("ormqr", "unmqr"), "", TimesReflections);
  table.Add(Lapack("gehrd"), "", [](const Site& op) {
    Require(op.Int("low") == 1 && op.Int("high") == Matrices(op).dim(-1),
            "it must reduce every row");
    const Reflections h = ToHessenberg(op[0]);
    return Values{h.packed, h.taus, Success(op)};
  });
  table.Add(Lapack("sytrd", "hetrd"), "", Tridiagonalize);
  table.Add(Lapack("syevd", "heevd"), "", [](const Site& op) {
    const Value a = op.Int("uplo") == 'L' ? Matrices(op) : Adjoint(Matrices(op));
    const Values eig = CallMulti("SelfAdjointEigV2", {a});
    return Values{eig[1], Real(eig[0]), Success(op)};
  });
  table.Add(Lapack("geev"), "", Eigen);
  table.Add(Lapack("gesdd") + " " + Lapack("gesvd"), "", Singular);
}

}  // namespace

void AddLinearAlgebraOps(OpTable& table) {
  table.Add("cholesky_v1", "lower",
            [](const Site& op) { return Cholesky(Matrices(op), op.Int("lower") != 0); });
  table.Add("triangular_solve_v1", "left_side lower transpose_a unit_diagonal", [](const Site& op) {
    const int64_t how = op.Int("transpose_a");
    return Solve(op, {op.Int("left_side") != 0, op.Int("lower") != 0, op.Int("unit_diagonal") != 0,
                      how > kNoTranspose, how > kTranspose});
  });
  table.Add(Lapack("trsm"), "", [](const Site& op) {
    const Value x = Solve(op, {op.Int("side") == 'L', op.Int("uplo") == 'L', op.Int("diag") == 'U',
                               op.Int("trans_x") != 'N', op.Int("trans_x") == 'C'});
    // Older modules pass a factor. An operand that holds the result's shape is a vector.
    return op.inputs.size() > 2 && op[2].rank() == 0 ? x * op[2] : x;
  });
  table.Add(Lapack("gtsv"), "", [](const Site& op) {
    const Value x = Call("TridiagonalSolve", {Stack({op[2], op[1], op[0]}, -2), op[3]});
    return Values{op[0], op[1], op[2], x, Success(op, 3)};
  });
  AddFactorizations(table);
}

}  // namespace tracefuse::stablehlo
