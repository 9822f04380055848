// The depthwise micro-kernel: a run of pixels from one line, for one vector of channels. Each input
// vector is loaded once and used by every tap that sees it.
//
// Padding is never read or tested for. The loop over the window's height is cut short at the top
// and bottom, and the runs at either side are written out without the taps that fall outside.
#include <map>

#include "codegen/cpu/emit.h"
#include "codegen/cpu/register_tile.h"
#include "codegen/emit/needed.h"

namespace tracefuse::cpu {
namespace {

using plan::Index;

class Line {
 public:
  Line(const plan::Stage& stage, ir::Value line, Range columns)
      : stage_(stage), c_(stage.contraction), w_(stage.window), columns_(columns) {
    const ir::Value top = line % w_.output_height * w_.strides[0] - w_.low[0];
    const int64_t dilation = w_.dilations[0];
    taps_.begin = (Max(-top, 0) + (dilation - 1)) / dilation;
    taps_.end =
        Min((Max(w_.input[0] - top, 0) + (dilation - 1)) / dilation, stage.extent(c_.depth[0]));
  }

  void Emit(const Body& body) const {
    const int64_t width = stage_.extent(c_.row);
    const int run = c_.tile_rows;
    const ir::Needed pixels(body, c_.row);
    const auto is_inside = [&](int64_t x) {
      return x + run <= width && Source(x, 0) >= 0 &&
             Source(x + run - 1, stage_.extent(c_.depth[1]) - 1) < w_.input[1];
    };
    for (int64_t x = 0; x < width;) {
      int64_t inside = 0;
      while (is_inside(x + inside * run)) ++inside;
      if (inside == 0) {
        const auto emit = [&] {
          EmitRun(body, x, static_cast<int>(std::min<int64_t>(run, width - x)));
        };
        pixels.is_all() ? emit() : If(pixels.End() > x, emit);
        x += run;
        continue;
      }
      ir::For(0, pixels.is_all() ? inside : Min((pixels.End() + (run - 1 - x)) / run, inside),
              [&](ir::Value i) {
                Body inner = body;
                const Index first = inner.Counter(i, inside) * run + x;
                EmitRun(inner, first, run);
              });
      x += inside * run;
    }
  }

 private:
  // The input column that output pixel `x` reads through `tap`.
  int64_t Source(int64_t x, int64_t tap) const {
    return x * w_.strides[1] + tap * w_.dilations[1] - w_.low[1];
  }

  void EmitRun(const Body& body, const Index& first, int pixels) const {
    const ir::Value zero = Broadcast(ir::Constant(stage_.exprs[c_.left].dtype, 0), stage_.lanes);
    ForEachColumnTile(body, columns_, [&](const Body& outer, const ColumnTile& channels) {
      const ir::Values sums =
          channels.At(outer, 0).Loop(c_.depth[0], taps_, 1, ir::Values(pixels, zero),
                                     [&](const Body& inner, const ir::Values& carried) {
                                       return AddTaps(inner, first, carried);
                                     });
      EmitEpilogue(outer, first, channels, sums);
    });
  }

  // Adds one line of the window.
  ir::Values AddTaps(const Body& body, const Index& first, ir::Values sums) const {
    ir::Values weights;
    std::map<int64_t, std::vector<std::pair<int, int>>> readers;  // Pixels and taps, by source.
    for (int tap = 0; tap < stage_.extent(c_.depth[1]); ++tap) {
      weights.push_back(body.With(c_.depth[1], tap).Evaluate(c_.right));
      for (int pixel = 0; pixel < sums.size(); ++pixel) {
        const int64_t source = Source(first.constant() + pixel, tap);
        if (source >= 0 && source < w_.input[1]) readers[source].emplace_back(pixel, tap);
      }
    }
    for (const auto& [source, list] : readers) {
      const ir::Value input = body.With(c_.row, first + list[0].first)
                                  .With(c_.depth[1], list[0].second)
                                  .Evaluate(c_.left);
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
    lines.IfHas(line, [&] { Line(body.stage(), line, columns).Emit(body.WithCounter(var, line)); });
  });
}

}  // namespace tracefuse::cpu
