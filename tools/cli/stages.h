// The graph at a chosen point of the pipeline, and the part of it that a user asks to see.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/layers/outline.h"

namespace tracefuse::cli {

// Like OpenModel::Open, but of several signatures it takes the first where it would have to ask.
absl::StatusOr<OpenModel> OpenForViewing(ModelFlags flags);

// The whole graph as loaded, with the types that the flags' shapes and the shape rules give.
GraphPtr LoadedGraph(const OpenModel& model);
// What that graph and the file say of the outputs.
std::vector<Type> OutputTypes(const OpenModel& model);

// The same with the file's own nodes and ops, where those are not TensorFlow's.
GraphPtr ShownGraph(const OpenModel& model);

// The model from its inputs to its outputs, with its calls opened. It needs no shapes, and the
// model may have ops that are not supported.
// `specialized` lends its types to the nodes of the same names: only it follows all arithmetic on
// sizes.
absl::StatusOr<Outline> Layers(const OpenModel& model, const ModelFlags& flags,
                               const GraphPtr& specialized = nullptr);

// Runs the pipeline for `observer` to watch, until `is_done` or as far as it goes without running
// the model: a graph that needs the host is not lowered.
absl::Status ObservePipeline(const OpenModel& model, PipelineOptions options,
                             absl::FunctionRef<bool()> is_done);

// With types, also before the passes have inferred them.
GraphPtr WithTypes(const GraphPtr& graph, const PassInfo& after);

absl::StatusOr<GraphPtr> GraphAfter(const OpenModel& model, const ModelFlags& flags,
                                    const std::string& pass);

// Also looks in functions, and suggests a name.
absl::StatusOr<const Node*> FindNode(const Graph& graph, const std::string& name);

}  // namespace tracefuse::cli
