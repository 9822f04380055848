// What defines an op, and the registry of ops.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/graph.h"

namespace tracefuse {

// One argument or result of an op, as in TensorFlow's OpDef.
struct ArgDef {
  std::string name;
  DType dtype = DType::kInvalid;  // Set unless an attr gives it.
  std::string type_attr;
  std::string count_attr;      // For a list of one dtype.
  std::string type_list_attr;  // For a list of several.
  // Whether the decomposition or the result's shape needs this input's value. If that value is only
  // known at run time, the op starts a cluster that is specialised to it.
  bool is_static = false;
};

// One application of an op, as its rules see it. The attrs have their defaults filled in.
struct OpCall {
  const OpDef& def;
  const Values& inputs;
  const AttrMap& attrs;
  // What the shape rule gave. Empty while it runs.
  const std::vector<Type>& types;

  Value operator[](int index) const { return inputs[index]; }
};

// Rules report a fault through Fail() in graph/builder.h, and return anything.
using ShapeRule = std::function<std::vector<Type>(const OpCall&)>;
// The inputs have static shapes, and those marked is_static are constants. May use public ops.
using Decomposition = std::function<Values(const OpCall&)>;
// One gradient per input, in public ops; a default Value where there is none.
using GradientRule = std::function<Values(const OpCall&, const Values& outputs, const Values& dy)>;
using HostKernel =
    std::function<absl::StatusOr<std::vector<Tensor>>(const AttrMap&, absl::Span<const Tensor>)>;

struct OpDef {
  std::string name;
  std::vector<ArgDef> inputs;
  std::vector<ArgDef> outputs;
  AttrMap defaults;
  ShapeRule shape_rule;
  Decomposition decomposition;
  GradientRule gradient;
  // Only for an op without a decomposition: one whose result's shape depends on data.
  HostKernel host_kernel;
  Primitive primitive = Primitive::kNone;
  // Whether a control edge from it must be honoured though its outputs are not read (Assert).
  bool has_effect = false;
  // Whether two equal nodes may give different results, so that it is never folded or merged.
  bool is_stateful = false;
};

// The op or primitive of this name, or null.
const OpDef* FindOp(absl::string_view name);
// Every public op, by name.
std::vector<const OpDef*> AllOps();
// The positions of the inputs, lists expanded, whose ArgDef is_static.
std::vector<int> StaticInputs(const Node& node);

}  // namespace tracefuse
