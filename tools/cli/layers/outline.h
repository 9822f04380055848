// The ops of a graph that its author would name, without the plumbing round them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tools/cli/model_flags.h"

namespace tracefuse::cli {

struct Outline {
  enum class Role : uint8_t { kInput, kInner, kOutput };

  struct Input {
    std::string name;
    Value value;  // None for a control edge.
    int op = -1;  // None for what is not drawn: a constant, a weight or a shape.
  };

  struct Op {
    Role role = Role::kInner;
    std::string name;    // What messages call it.
    std::string origin;  // What kernels call it.
    std::string type;    // In the file's own words, such as "Conv".
    std::vector<std::string> scope;
    std::string label;  // Within that scope.
    int owner = -1;     // The loop, branch or call in whose body it is.
    std::vector<std::pair<std::string, std::string>> attrs;
    std::vector<Input> inputs;
    std::vector<const Node*> weights;  // Constants, or variables.
    Values outputs;
    std::string declared;  // The type of a model's input or output, with the file's names for dims.

    // Its name, or its scope and label if those are shorter.
    std::string Title() const;
    // Whether a weight has more than one row and column, as those of products do.
    bool HasMatrix() const;
  };

  GraphPtr graph;
  std::vector<Op> ops;  // Each after those that it reads, but in TensorFlow 1's loops.
};

// Every node that `shown` selects by id, and those of their functions.
Outline OutlineAsStored(const GraphPtr& graph, const std::vector<bool>& shown);

// These take a graph that the pipeline has made of `model`, and keep what lies between its inputs
// and its results. Copies and arithmetic on shapes are left out. What is computed from weights
// alone is too, and those weights count as its reader's.
Outline OutlineOfPass(const GraphPtr& graph, const OpenModel& model);
// Here all that an importer has made of one of the file's nodes is one op again.
Outline OutlineOfLayers(const GraphPtr& graph, const OpenModel& model);

// What a weight holds, also if it is a variable.
Type WeightType(const Node& weight);
// Floats and quantised bytes are weights, unless they are scalars.
bool IsWeight(const Node& node);

// Such as "int64[batch,length]".
std::string WithDimNames(const Type& type, const std::vector<std::string>& names);

}  // namespace tracefuse::cli
