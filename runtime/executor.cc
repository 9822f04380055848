#include "runtime/executor.h"

#include "graph/base/interrupt.h"
#include "graph/base/status.h"
#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse {
namespace {

bool IsCluster(const Node& node) { return node.attrs().Find(kClusterKindAttr) != nullptr; }

// Whether the graph only passes its parameters to one static cluster, and returns its results.
bool IsOneCluster(const Graph& graph) {
  if (graph.nodes().size() != graph.parameters.size() + 1) return false;
  const Node& last = *graph.nodes().back();
  return IsCluster(last) &&
         last.attrs().Int(kClusterKindAttr) == static_cast<int64_t>(ClusterKind::kStatic) &&
         last.inputs() == graph.parameters && last.outputs() == graph.results;
}

}  // namespace

Executor::Executor(GraphPtr clustered, Backend backend)
    : graph_(std::move(clustered)), backend_(std::move(backend)), is_whole_(IsOneCluster(*graph_)) {
  std::vector<const Graph*> todo = {graph_.get()};
  while (!todo.empty()) {
    const Graph* graph = todo.back();
    todo.pop_back();
    for (const Node* node : graph->nodes()) {
      if (IsCluster(*node)) {
        clusters_[node] = std::make_unique<ClusterRunner>(*node, backend_, is_whole_);
        continue;
      }
      for (const GraphPtr& body : Bodies(node->attrs())) todo.push_back(body.get());
      host_kernels_[node] = std::make_shared<KernelInfo>(
          KernelInfo{node->op(), "host", {node->origin()}, "it runs on the host"});
    }
  }
}

absl::StatusOr<std::shared_ptr<Executor>> Executor::Create(GraphPtr clustered, Backend backend) {
  const std::shared_ptr<Executor> executor(new Executor(std::move(clustered), std::move(backend)));
  for (const auto& [node, info] : executor->host_kernels_) {
    if (!node->def()->host_kernel) continue;
    TRACEFUSE_ASSIGN_OR_RETURN(BoundKernel kernel, CreateKernel(node->spec()));
    if (kernel) executor->custom_kernels_[node] = std::move(kernel);
  }
  for (const Node* node : executor->graph_->nodes()) {
    if (!IsCluster(*node) || executor->clusters_[node]->kind() != ClusterKind::kStatic) continue;
    TRACEFUSE_ASSIGN_OR_RETURN(executor->executables_.emplace_back(),
                               executor->clusters_[node]->Prepare());
  }
  return executor;
}

TensorsOr Executor::Run(absl::Span<const Tensor> arguments, Timeline* timeline) {
  if (arguments.size() != graph_->parameters.size()) {
    return InvalidArgument("the graph takes ", graph_->parameters.size(), " inputs, but gets ",
                           arguments.size());
  }
  if (is_whole_) return clusters_.begin()->second->Run(arguments, timeline);
  return RunGraph(*graph_, arguments, timeline);
}

TensorsOr Executor::RunGraph(const Graph& graph, absl::Span<const Tensor> arguments,
                             Timeline* timeline) {
  std::vector<std::vector<Tensor>> outputs(graph.nodes().size());
  std::vector<size_t> readers(graph.nodes().size());  // Outputs are freed after their last reader.
  for (const Node* node : graph.nodes()) readers[node->id()] = node->uses().size();
  for (const Value& result : graph.results) ++readers[result.node()->id()];
  for (size_t i = 0; i < arguments.size(); ++i)
    outputs[graph.parameters[i].node()->id()] = {arguments[i]};

  for (const Node* node : graph.nodes()) {
    if (node->primitive() == Primitive::kParameter) continue;
    std::vector<Tensor> inputs;
    for (const Value& input : node->inputs()) {
      const int id = input.node()->id();
      inputs.push_back(outputs[id][input.index()]);
      if (--readers[id] == 0) outputs[id].clear();
    }
    TRACEFUSE_ASSIGN_OR_RETURN(outputs[node->id()], RunNode(*node, std::move(inputs), timeline));
    if (outputs[node->id()].size() != node->output_count()) {
      return InvalidArgument(*node, ": it gave ", outputs[node->id()].size(),
                             " results instead of ", node->output_count());
    }
  }
  std::vector<Tensor> results;
  for (const Value& result : graph.results)
    results.push_back(outputs[result.node()->id()][result.index()]);
  return results;
}

TensorsOr Executor::RunNode(const Node& node, std::vector<Tensor> inputs, Timeline* timeline) {
  if (node.primitive() == Primitive::kConstant)
    return std::vector{node.attrs().Get<Tensor>("value")};
  if (const auto cluster = clusters_.find(&node); cluster != clusters_.end()) {
    return cluster->second->Run(inputs, timeline);
  }
  if (IsIf(node) || IsCase(node)) {
    return RunGraph(*Branches(node)[SelectedBranch(node, inputs[0])],
                    absl::MakeSpan(inputs).subspan(1), timeline);
  }
  if (IsWhile(node)) {
    while (true) {
      TRACEFUSE_ASSIGN_OR_RETURN(
          const auto test,
          RunGraph(*node.attrs().Get<FunctionAttr>("cond").body, inputs, timeline));
      if (!IsTrue(test[0])) return inputs;
      if (IsInterrupted()) return Interrupted();
      TRACEFUSE_ASSIGN_OR_RETURN(
          inputs, RunGraph(*node.attrs().Get<FunctionAttr>("body").body, inputs, timeline));
    }
  }
  const int64_t start = timeline != nullptr ? timeline->Now() : 0;
  const auto custom = custom_kernels_.find(&node);
  TensorsOr outputs =
      custom != custom_kernels_.end() ? custom->second(inputs) : EvaluateOp(node.spec(), inputs);
  if (timeline != nullptr)
    timeline->events.push_back({host_kernels_.at(&node), start, timeline->Now()});
  return outputs;
}

}  // namespace tracefuse
