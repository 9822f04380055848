// Checks, prints, loops and branches as steps. Values pass in and out by copies, which ElideCopies
// removes where it can.
#include <algorithm>

#include "codegen/plan/lower/fusion.h"
#include "codegen/plan/lower/gpu.h"

namespace tracefuse::plan {
namespace {

Step Copy(BufferId from, BufferId to) { return {.kind = Step::Kind::kCopy, .buffers = {from, to}}; }

// The steps of `graph`, which leave its results in `targets`.
Block FuseInto(Fusion& outer, const Graph& graph, const std::vector<BufferId>& parameters,
               const std::vector<BufferId>& targets) {
  auto [steps, results] =
      Fusion(outer.program(), outer.variables(), outer.options(), graph, parameters).Run();
  CopyInto(outer.program(), std::move(results), targets, steps);
  return std::move(steps);
}

}  // namespace

void CopyInto(Program& program, std::vector<BufferId> results, const std::vector<BufferId>& targets,
              Block& steps) {
  // State that moves to another place must be set aside before that state is overwritten.
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] == targets[i] || std::ranges::count(targets, results[i]) == 0) continue;
    const Buffer& moved = program.buffers[results[i]];
    const BufferId aside = program.AddBuffer({.dtype = moved.dtype, .size = moved.size});
    steps.push_back(Copy(std::exchange(results[i], aside), aside));
  }
  for (size_t i = 0; i < results.size(); ++i) steps.push_back(Copy(results[i], targets[i]));
}

std::vector<const Graph*> InnerGraphs(const Node& node) {
  std::vector<const Graph*> graphs;
  if (node.primitive() == Primitive::kWhile) {
    for (const char* name : {"cond", "body"}) {
      graphs.push_back(node.attrs().Get<FunctionAttr>(name).body.get());
    }
  } else if (node.primitive() == Primitive::kCase) {
    for (const FunctionAttr& branch : node.attrs().Get<std::vector<FunctionAttr>>("branches")) {
      graphs.push_back(branch.body.get());
    }
  }
  return graphs;
}

void LowerControlFlow(Fusion& fusion, const Node& node, const std::vector<BufferId>& results) {
  std::vector<BufferId> operands;
  for (Value input : node.inputs()) operands.push_back(fusion.Stored(input));
  const std::vector<const Graph*> graphs = InnerGraphs(node);

  if (node.primitive() == Primitive::kCheck) {
    fusion.AddStep({.kind = Step::Kind::kCheck,
                    .buffers = operands,
                    .message = node.attrs().String("message")});
  } else if (node.primitive() == Primitive::kPrint) {
    fusion.AddStep({.kind = Step::Kind::kPrint,
                    .buffers = operands,
                    .message = node.attrs().String("format"),
                    .stream = static_cast<int>(node.attrs().Int("stream"))});
  } else if (node.primitive() == Primitive::kWhile) {
    for (size_t i = 0; i < results.size(); ++i) {
      fusion.AddCopy(std::exchange(operands[i], results[i]), results[i]);
    }
    if (const int64_t trips = fusion.options().target.IsGpu() ? KnownTrips(node) : 0)
      return AddCountedLoop(fusion, trips, FuseInto(fusion, *graphs[1], operands, results));
    Step loop{.kind = Step::Kind::kLoop, .buffers = {fusion.AddTemporary(DType::kBool, 1)}};
    loop.blocks.push_back(FuseInto(fusion, *graphs[0], operands, loop.buffers));
    loop.blocks.push_back(FuseInto(fusion, *graphs[1], operands, results));
    fusion.AddStep(std::move(loop));
  } else {
    Step branch{.kind = Step::Kind::kBranch, .buffers = {operands[0]}};
    operands.erase(operands.begin());
    for (const Graph* graph : graphs) {
      branch.blocks.push_back(FuseInto(fusion, *graph, operands, results));
    }
    fusion.AddStep(std::move(branch));
  }
}

}  // namespace tracefuse::plan
