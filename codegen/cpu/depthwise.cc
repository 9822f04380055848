// The depthwise micro-kernel: a run of pixels from one line, for one vector of channels. Each input
// vector is loaded once and used by every tap that sees it.
//
// Padding is never read or tested for. The loop over the window's height is cut short at the top
// and bottom, and the runs at either side are written out without the taps that fall outside. Where
// the width varies, those runs test each column instead.
#include <map>

#include "codegen/cpu/emit.h"
#include "codegen/cpu/register_tile.h"
#include "codegen/emit/needed.h"

namespace tracefuse::cpu {
namespace {

using plan::Index;

class Line {
 public:
  Line(Body body, ir::Value line, Range columns)
      : stage_(body.stage()), c_(stage_.contraction), w_(stage_.window), columns_(columns) {
    const ir::Value top = line % w_.output_height * w_.strides[0] - w_.low[0];
    const ir::Value height = w_.sizes.empty() ? w_.input[0] : body.Evaluate(w_.sizes[0]);
    const int64_t dilation = w_.dilations[0];
    taps_.begin = (Max(-top, 0) + (dilation - 1)) / dilation;
    taps_.end = Min((Max(height - top, 0) + (dilation - 1)) / dilation, stage_.extent(c_.depth[0]));
  }

  void Emit(const Body& body) const {
    if (!w_.sizes.empty()) return EmitForAnyWidth(body);
    const int64_t width = stage_.extent(c_.row);
    const int run = c_.tile_rows;
    const auto is_inside = [&](int64_t x) {
      return x + run <= width && Source(x, 0) >= 0 && LastSource(x) < w_.input[1];
    };
    for (int64_t x = 0; x < width;) {
      int64_t inside = 0;
      while (is_inside(x + inside * run)) ++inside;
      if (inside == 0) {
        EmitRun(body, x, static_cast<int>(std::min<int64_t>(run, width - x)),
                [&](int64_t offset, Loader load) {
                  const int64_t column = Source(x, 0) + offset;
                  return column >= 0 && column < w_.input[1] ? load() : ir::Value();
                });
        x += run;
        continue;
      }
      ir::For(0, inside, [&](ir::Value i) {
        Body inner = body;
        const Index first = inner.Counter(i, inside) * run + x;
        EmitRun(inner, first, run, Untested);
      });
      x += inside * run;
    }
  }

 private:
  // The input column that output pixel `x` reads through `tap`.
  int64_t Source(int64_t x, int64_t tap) const {
    return x * w_.strides[1] + tap * w_.dilations[1] - w_.low[1];
  }

  int64_t LastSource(int64_t run_start) const {
    return Source(run_start + c_.tile_rows - 1, stage_.extent(c_.depth[1]) - 1);
  }

  // Gives the input that lies `offset` columns after a run's first, or nothing for padding.
  using Loader = absl::FunctionRef<ir::Value()>;
  using Reader = absl::FunctionRef<ir::Value(int64_t offset, Loader load)>;
  static ir::Value Untested(int64_t /*offset*/, Loader load) { return load(); }

  ir::Value Zero() const {
    return Broadcast(ir::Constant(stage_.exprs[c_.left].dtype, 0), stage_.lanes);
  }

  // The last run steps back over pixels that are done.
  void EmitForAnyWidth(Body body) const {
    const int run = c_.tile_rows;
    const ir::Value end = ir::Constant(ir::kIndex, ir::Needed(body, c_.row).End());
    const ir::Value width = body.Evaluate(w_.sizes[1]);
    For(0, (end + (run - 1)) / run, [&](ir::Value i) {
      const ir::Value x = Max(Min(i * run, end - run), 0);
      const ir::Value left = x * w_.strides[1] - w_.low[1];
      const ir::Value is_inside = (left >= 0) & (x * w_.strides[1] + LastSource(0) < width);
      Body inner = body;
      const Index first = inner.Counter(x, stage_.extent(c_.row) - run + 1);
      If(is_inside, [&] { EmitRun(inner, first, run, Untested); });
      If(~is_inside, [&] {
        EmitRun(inner, first, run, [&](int64_t offset, Loader load) {
          return IfElse(
              Bitcast(left + offset, DType::kUInt64) < Bitcast(width, DType::kUInt64),
              [&] { return Broadcast(load(), stage_.lanes); }, Zero());
        });
      });
    });
  }

  void EmitRun(const Body& body, const Index& first, int pixels, Reader read) const {
    const ir::Value zero = Zero();
    ForEachColumnTile(body, columns_, [&](const Body& outer, const ColumnTile& channels) {
      const ir::Values sums =
          channels.At(outer, 0).Loop(c_.depth[0], taps_, 1, ir::Values(pixels, zero),
                                     [&](const Body& inner, const ir::Values& carried) {
                                       return AddTaps(inner, first, carried, read);
                                     });
      EmitEpilogue(outer, {first, c_.tile_rows}, channels, sums);
    });
  }

  // Adds one line of the window.
  ir::Values AddTaps(const Body& body, const Index& first, ir::Values sums, Reader read) const {
    ir::Values weights;
    std::map<int64_t, std::vector<std::pair<int, int>>> readers;  // Pixels and taps, by offset.
    for (int tap = 0; tap < stage_.extent(c_.depth[1]); ++tap) {
      weights.push_back(body.With(c_.depth[1], tap).Evaluate(c_.right));
      for (int pixel = 0; pixel < sums.size(); ++pixel)
        readers[Source(pixel, tap) - Source(0, 0)].emplace_back(pixel, tap);
    }
    for (const auto& [offset, list] : readers) {
      Body at = body.With(c_.row, first + list[0].first).With(c_.depth[1], list[0].second);
      const ir::Value input = read(offset, [&] { return at.Evaluate(c_.left); });
      if (!input.is_emitted()) continue;
      for (const auto& [pixel, tap] : list) sums[pixel] = MulAdd(input, weights[tap], sums[pixel]);
    }
    return sums;
  }

  const plan::Stage& stage_;
  const plan::Contraction& c_;
  const plan::Window& w_;
  Range columns_;
  Range taps_;  // Of the window's height.
};

}  // namespace

void EmitDepthwise(const Body& body, Range rows, Range columns) {
  const plan::VarId var = body.stage().contraction.batch;
  const ir::Needed lines(body, var);
  For(rows.begin, lines.is_all() ? rows.end : Min(rows.end, lines.End()), [&](ir::Value line) {
    lines.IfHas(line, [&] { Line(body, line, columns).Emit(body.WithCounter(var, line)); });
  });
}

}  // namespace tracefuse::cpu
