// Ops on the diagonals and bands of matrices.
#include <algorithm>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// Diagonals `low` to `high` of a matrix, packed as rows from the highest down.
struct Band {
  int64_t low = 0, high = 0;
  std::string align;

  int64_t count() const { return high - low + 1; }
  int64_t Longest(int64_t rows, int64_t columns) const {
    if (rows == kUnknownDim || columns == kUnknownDim) return kUnknownDim;
    Require(!Varies({rows, columns}), "its matrices must have fixed sizes");
    Require((low > -rows || low == 0) && (high < columns || high == 0), "the diagonals ", low,
            " to ", high, " leave the matrix");
    return std::min(rows + std::min<int64_t>(high, 0), columns - std::max<int64_t>(low, 0));
  }
  Dims Packed(int64_t rows, int64_t columns) const {
    return count() == 1 ? Dims{Longest(rows, columns)} : Dims{count(), Longest(rows, columns)};
  }
  // For each element of the matrix, its place in the packed band, or -1.
  Dims Places(int64_t rows, int64_t columns) const {
    const int64_t longest = Longest(rows, columns);
    Dims places(rows * columns, -1);
    for (int64_t d = low; d <= high; ++d) {
      const int64_t length = Band{d, d}.Longest(rows, columns);
      const bool left =
          (d >= 0 && !align.starts_with("RIGHT")) || (d <= 0 && !align.ends_with("RIGHT"));
      for (int64_t i = 0; i < length; ++i) {
        places[(i + std::max<int64_t>(-d, 0)) * columns + i + std::max<int64_t>(d, 0)] =
            (high - d) * longest + i + (left ? 0 : longest - length);
      }
    }
    return places;
  }
};

// The first versions have no input `k`, and mean the main diagonal.
std::optional<Band> BandOf(Op op, size_t k_position) {
  const std::optional<Dims> k =
      op.inputs.size() > k_position ? KnownInts(op.inputs[k_position]) : Dims{0};
  if (!k) return std::nullopt;
  Require(!k->empty() && !Varies(*k) && k->size() <= 2 && k->front() <= k->back(),
          "k must be a diagonal or a range of them, but is ", *k);
  return Band{k->front(), k->back(), op.attrs.String("align")};
}

// Gathers from the last axes of `x`, taken as one, with `otherwise` where the table has -1.
Value Lookup(const Value& x, const Dims& table, const Dims& dims, const Dims& inner,
             const Value& otherwise) {
  const Dims batch = Part(dims, 0, -std::ssize(inner));
  if (ElementCount(x.dims()) == 0) return prim::Broadcast(otherwise, dims);
  const Value places = prim::Reshape(IndexTable(table), inner);
  const Value found = prim::Gather(Reshape(x, Joined(batch, {-1})), Maximum(places, 0),
                                   static_cast<int>(batch.size()));
  return std::ranges::count(table, -1) == 0 ? found : Select(places >= 0, found, otherwise);
}

Value Unpacked(Op op, const Value& diagonals, size_t k_position, const Value& otherwise) {
  const Dims matrix = Part(op.dims(), -2);
  return Lookup(diagonals, BandOf(op, k_position).value_or(Band()).Places(matrix[0], matrix[1]),
                op.dims(), matrix, otherwise);
}

Shape MatrixDiagShape(Op op) {
  const std::optional<Band> band = BandOf(op, 1);
  const int packed_rank = band && band->count() > 1 ? 2 : 1;
  if (!band || !HasRankAtLeast(op[0], packed_rank)) return {};
  const Dims batch = Part(op[0].dims(), 0, -packed_rank);
  const std::optional<int64_t> rows = op.inputs.size() > 1 ? KnownInt(op[2]) : -1;
  const std::optional<int64_t> columns = op.inputs.size() > 1 ? KnownInt(op[3]) : -1;
  if (!rows || !columns || op[0].dim(-1) == kUnknownDim)
    return Joined(batch, {kUnknownDim, kUnknownDim});
  Require(!Varies({op[0].dim(-1), *rows, *columns}), "its matrices must have fixed sizes");
  Dims matrix = {op[0].dim(-1) - std::min<int64_t>(band->high, 0),
                 op[0].dim(-1) + std::max<int64_t>(band->low, 0)};
  matrix = *rows == -1 && *columns == -1
               ? Dims(2, std::max(matrix[0], matrix[1]))
               : Dims{*rows == -1 ? matrix[0] : *rows, *columns == -1 ? matrix[1] : *columns};
  MergeShapes(Part(op[0].dims(), -packed_rank), band->Packed(matrix[0], matrix[1]));
  return Joined(batch, matrix);
}

Shape DiagonalsShape(Op op, size_t k_position) {
  const std::optional<Band> band = BandOf(op, k_position);
  if (!band || !HasRankAtLeast(op[0], 2)) return {};
  return Joined(Part(op[0].dims(), 0, -2), band->Packed(op[0].dim(-2), op[0].dim(-1)));
}

Value LowerMatrixDiagPart(Op op) {
  const Band band = BandOf(op, 1).value_or(Band());
  const Dims packed = band.Packed(op[0].dim(-2), op[0].dim(-1));
  Dims table(ElementCount(packed), -1);
  const Dims places = band.Places(op[0].dim(-2), op[0].dim(-1));
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i] >= 0) table[places[i]] = i;
  }
  return Lookup(op[0], table, op.dims(), packed,
                op.inputs.size() > 2 ? op[2] : Scalar(0, op.dtype()));
}

}  // namespace

void RegisterDiagonalOps(OpLibrary& ops) {
  for (const std::string version : {"", "V2", "V3"}) {
    const char* k = version.empty() ? "" : ", static k: int32";
    const char* padding = version.empty() ? "" : ", padding_value: T";
    const char* align =
        version == "V3"
            ? "; align: 'LEFT_RIGHT'|'RIGHT_LEFT'|'LEFT_LEFT'|'RIGHT_RIGHT' = 'RIGHT_LEFT'"
            : "";
    ops.Define(Cat("MatrixDiag", version, "(diagonal: T", k,
                   version.empty() ? "" : ", static num_rows: int32, static num_cols: int32",
                   padding, ") -> output: T", align))
        .VariableDims()
        .Shape(MatrixDiagShape)
        .Lower([](Op op) {
          return Unpacked(op, op[0], 1, op.inputs.size() > 1 ? op[4] : Scalar(0, op.dtype()));
        })
        .Gradient(ByDecomposition)
        .Batch(batching::Leading(2, {0}));
    ops.Define(Cat("MatrixDiagPart", version, "(input: T", k, padding, ") -> diagonal: T", align))
        .Shape([](Op op) { return DiagonalsShape(op, 1); })
        .VariableDims()
        .Lower(LowerMatrixDiagPart)
        .Gradient(ByDecomposition)
        .Batch(batching::Leading(2, {0}));
    ops.Define(Cat("MatrixSetDiag", version, "(input: T, diagonal: T", k, ") -> output: T", align))
        .Shape([](Op op) {
          MergeShapes(DiagonalsShape(op, 2), op[1].shape());
          return op[0].shape();
        })
        .VariableDims()
        .Lower([](Op op) { return Unpacked(op, op[1], 2, op[0]); })
        .Gradient(ByDecomposition)
        .Batch(batching::Leading(2, {0, 1}));
  }
  ops.Define("Diag(diagonal: T) -> output: T")
      .Shape([](Op op) {
        return HasRankAtLeast(op[0], 1) ? Joined(op[0].dims(), op[0].dims()) : Shape();
      })
      .Lower([](Op op) {
        const Dims square(2, ElementCount(op[0].dims()));
        return prim::Reshape(
            Select(Equal(Positions(square, 0), Positions(square, 1)), Reshape(op[0], {-1}), 0),
            op.dims());
      })
      .Gradient([](Op, Value, Value dy) { return Call("DiagPart", {dy}); })
      .Batch(batching::Decomposed());
  ops.Define("DiagPart(input: T) -> diagonal: T")
      .Shape([](Op op) {
        return HasRankAtLeast(op[0], 2) ? MergeShapes(Part(op[0].dims(), 0, op[0].rank() / 2),
                                                      Part(op[0].dims(), op[0].rank() / 2))
                                        : Shape();
      })
      .Lower([](Op op) {
        const int64_t n = ElementCount(op.dims());
        return prim::Reshape(SliceAxis(Reshape(op[0], {-1}), 0, 0, n, n + 1), op.dims());
      })
      .Gradient([](Op, Value, Value dy) { return Call("Diag", {dy}); })
      .Batch(batching::Decomposed());
  ops.Define(
         "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> band: T; Tindex: index")
      .Shape([](Op op) { return HasRankAtLeast(op[0], 2) ? op[0].shape() : Shape(); })
      .Lower([](Op op) {
        const Value above =
            Positions(op.dims(), -1, op[1].dtype()) - Positions(op.dims(), -2, op[1].dtype());
        return Select(((op[1] < 0) | (-above <= op[1])) & ((op[2] < 0) | (above <= op[2])), op[0],
                      0);
      })
      .Gradient([](Op op, Value, Value dy) { return Call("MatrixBandPart", {dy, op[1], op[2]}); })
      .Batch(batching::Leading(2, {0}))
      .VariableDims();
}

}  // namespace tracefuse
