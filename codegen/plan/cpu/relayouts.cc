// A small array that a vector loop reads with a stride, over and over, is first copied into a
// layout in which the loop reads it in order. Points of shape [n, 3] become three rows of n:
//
//   for i, j:  ... p[3*j + k] ...    =>    q = transpose(p);  for i, j:  ... q[n*k + j] ...
#include <map>

#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

// How often each element must be read, for a slow copy to vanish beside the gain.
constexpr double kLeastReuse = 16;

// Where element `address` of an array of `size` goes.
Index Rearranged(const Index& address, int64_t stride, int64_t size) {
  return address % stride * (size / stride) + address / stride;
}

Kernel CopyKernel(const Program& program, BufferId from, BufferId to, int64_t stride,
                  const Stage& reader) {
  const Buffer& buffer = program.buffers[from];
  Stage stage{.label = "relayout",
              .origins = {reader.origins.back()},
              .boundary = "its reader needs another layout"};
  stage.loops = stage.AddVars({stride, buffer.size / stride});
  const Index address = stage.At(stage.loops[1]) * stride + stage.At(stage.loops[0]);
  stage.stores.push_back(
      {to, Rearranged(address, stride, buffer.size), stage.Load(buffer.dtype, from, address)});
  return {.stages = {std::move(stage)}};
}

// Redirects the kernel's strided loads, and returns the kernels that must run first.
std::vector<Kernel> Rearrange(Program& program, Kernel& kernel) {
  std::vector<Kernel> copies;
  std::map<std::pair<BufferId, int64_t>, BufferId> known;
  for (Stage& stage : kernel.stages) {
    if (stage.kind != Stage::Kind::kMap) continue;
    const double points = 1.0 * stage.rows() * ElementCount(stage.Extents(stage.inner_loops));
    // Each vector loop, with the number of points at which it runs.
    std::vector<std::pair<VarId, double>> vectors = {{stage.vector_var, points}};
    for (const Expr& expr : stage.exprs) {
      if (expr.vector_var != kNone)
        vectors.emplace_back(expr.vector_var, points * ElementCount(stage.Extents(expr.vars)));
    }
    for (Expr& load : stage.exprs) {
      if (load.kind != Expr::Kind::kLoad || load.buffer == kernel.stages.back().stores[0].buffer)
        continue;
      for (const auto& [var, count] : vectors) {
        const Buffer buffer = program.buffers[load.buffer];
        const int64_t stride = var == kNone ? 0 : load.index.Stride(var).value_or(0);
        if (stride < 2 || buffer.size % stride != 0 || count < kLeastReuse * buffer.size ||
            buffer.space == Buffer::Space::kScratch ||
            (!stage.limits.empty() && buffer.space != Buffer::Space::kConstant)) {
          continue;
        }
        const auto [place, is_new] = known.try_emplace({load.buffer, stride});
        if (is_new) {
          place->second = program.AddBuffer({.dtype = buffer.dtype, .size = buffer.size});
          copies.push_back(CopyKernel(program, load.buffer, place->second, stride, stage));
        }
        load.buffer = place->second;
        load.index = Rearranged(load.index, stride, buffer.size);
      }
    }
  }
  return copies;
}

}  // namespace

void RearrangeReusedOperands(Program& program, const Target& target) {
  ForEachBlock(program.steps, [&](Block& block) {
    for (Step& step : std::exchange(block, {})) {
      if (step.kind == Step::Kind::kLaunch) {
        for (Kernel& copy : Rearrange(program, program.kernels[step.kernel])) {
          ArrangeLoops(copy, target);
          block.push_back({.kernel = static_cast<int>(program.kernels.size())});
          program.kernels.push_back(std::move(copy));
        }
      }
      block.push_back(std::move(step));
    }
  });
}

}  // namespace tracefuse::plan
