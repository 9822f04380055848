// What defines an op, and the registry of ops.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/op_rules.h"
#include "graph/ir/primitive.h"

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

// One attr of an op.
struct AttrDef {
  std::string name;
  size_t kind = 0;                   // The index of its alternative in Attr.
  std::string kind_name;             // As the signature spells it, for messages.
  uint32_t dtypes = 0;               // One bit per allowed dtype; 0 allows any.
  std::vector<std::string> choices;  // The allowed strings; empty allows any.
};

// The inputs have static shapes, and those marked is_static are constants. May use public ops.
using Decomposition = std::function<Values(const OpCall&)>;

// The new values of the variables that an op writes, which are its first inputs. The call has their
// present values in the place of the handles. It may use public ops, on shapes that are not known.
using UpdateRule = std::function<Values(const OpCall&)>;

struct BatchedOp;

// How an op is applied to many rows at once. graph/ops/batching.h has the usual patterns.
struct BatchingRule {
  // Gives every output with the rows as its first axis, or nothing if it does not cover the case.
  std::function<std::optional<Values>(const BatchedOp&)> apply;
  // Whether this node is batched already: row i of each result, along its unknown first dim,
  // depends only on row i of the inputs that have such a dim.
  std::function<bool(const Node&)> is_batched;
};

struct OpDef {
  std::string name;
  std::vector<ArgDef> inputs;
  std::vector<ArgDef> outputs;
  std::vector<AttrDef> attrs;
  AttrMap defaults;
  // TensorFlow's further attrs, which cannot change the op's results. A node with any other attr is
  // refused. graph/ops/inert_attrs.cc has them all, with the reasons.
  std::vector<std::string> inert_attrs;
  ShapeRule shape_rule;
  Decomposition decomposition;
  GradientRule gradient;
  BatchingRule batching;  // Without one, the op runs in a loop over the rows.
  // For an op whose result's shape depends on bulk data. If it also has a decomposition
  // (SegmentSum, DynamicStitch), that serves where its static inputs are constants, and this kernel
  // elsewhere, which spares a compilation per call.
  HostKernel host_kernel;
  UpdateRule update;
  // Whether this call's decomposition can do without the value of an input that is_static, as a
  // slice of a known size can do without its start.
  bool (*waives_static)(const OpCall&, int position) = nullptr;
  Primitive primitive = Primitive::kNone;
  // Whether a control edge from it must be honoured though its outputs are not read (Assert).
  bool has_effect = false;
  // Whether two equal nodes may give different results, so that it is never folded or merged.
  bool is_stateful = false;
  // Whether the decomposition sees 16-bit floats as float32, so that they are rounded only once.
  bool computes_in_float32 = false;
  // Whether each element of the result depends only on the broadcast inputs' at its position.
  bool is_elementwise = false;
  // Whether its gradient is zero, or has no meaning, so that it needs no rule.
  bool stops_gradient = false;
  // Whether its shape rule and decomposition compute with dims only as graph/base/size.h does, and
  // so hold for variable dims. Those of an elementwise op always do.
  bool takes_variable_dims = false;
};

// The op or primitive of this name, or null.
const OpDef* FindOp(absl::string_view name);
// Every public op, by name.
std::vector<const OpDef*> AllOps();
// The positions of the inputs, lists expanded, whose ArgDef is_static and is not waived.
std::vector<int> StaticInputs(const Node& node);
std::vector<int> StaticInputs(const NodeSpec& spec);
// How many tensors an argument stands for: 1 unless it is a list.
int64_t ArgCount(const ArgDef& arg, const AttrMap& attrs);
// Adds a custom op. Refuses a name that is taken.
absl::Status RegisterOp(OpDef def);

}  // namespace tracefuse
