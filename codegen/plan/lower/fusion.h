// Decides which values are stored, and turns each of those into stages that compute it. Any other
// value is only a formula inside the stages that read it, and a move such as a transpose is only a
// change of their addresses:
//
//   t = transpose(x);  u = exp(t);  y = u + b    =>    for i, j:  y[i, j] = exp(x[j, i]) + b[j]
//
// A value is stored when its primitive needs a buffer, or when its readers would repeat too much of
// its work. Fusion::ReasonToStore has the cases, and `tracefuse profile` shows which one applied.
#pragma once

#include <functional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "codegen/plan/planner.h"
#include "graph/base/size.h"

namespace tracefuse::plan {

// `sizes` has the values with variable dims, as bounds.h gives them.
Program Fuse(const Graph& primitives, const absl::flat_hash_map<Value, Dims>& sizes,
             const Options& options);

struct Variables {
  const absl::flat_hash_map<Value, Dims>& sizes;
  absl::flat_hash_map<int64_t, std::pair<BufferId, int64_t>> places;  // A buffer and an element.
};

// Adds the copies that leave `results` in `targets`, which may be among them.
void CopyInto(Program& program, std::vector<BufferId> results, const std::vector<BufferId>& targets,
              Block& steps);

// The condition and body of a loop, or the branches of a case.
std::vector<const Graph*> InnerGraphs(const Node& node);

// A place in a stage where a value is wanted.
struct Site {
  Stage* stage = nullptr;
  Point point;
  ExprId guard = kNone;  // Where it is false, `point` may be out of range.
  double count = 1;      // How often it is evaluated.
  bool in_reduction = false;

  Site At(Point other) const { return {stage, std::move(other), guard, count, in_reduction}; }
};

// Fuses one graph, walking from its results to its parameters. By the time the walk reaches a node,
// every reader has said at which sites it wants it. The node is then either expanded at those
// sites, or given a buffer and a stage of its own; both make it a reader of its operands in turn.
class Fusion {
 public:
  Fusion(Program& program, Variables& variables, const Options& options, const Graph& graph,
         const std::vector<BufferId>& parameters);

  // Returns the steps, and the buffer of each result.
  std::pair<Block, std::vector<BufferId>> Run();

  // For the lowering of single primitives:

  Program& program() { return program_; }
  Variables& variables() { return variables_; }
  const Options& options() const { return options_; }

  // The value at a site. The expression is filled in when the walk gets there.
  ExprId Read(Value value, Site site);
  // Insists that the value is stored.
  BufferId Stored(Value value);
  // Follows reshapes, transposes, slices and broadcasts back to the value that they show.
  std::pair<Value, Point> Unview(Value value, Point point);

  BufferId AddTemporary(DType dtype, int64_t size);
  // These follow the steps already added for the current node.
  Stage& AddStage(std::string label);
  void AddStep(Step step) { node_steps_.push_back(std::move(step)); }
  void AddCopy(BufferId from, BufferId to);
  // Adds a stage that fills a dense array with `element`. Its dims are the bounds of `sizes`.
  Stage& AddMap(std::string label, BufferId buffer, DimsView sizes,
                const std::function<ExprId(const Site&)>& element);

  // In sizes.cc. Each takes numbers as well as variable dims.

  // The value's dims, of which its own are the bounds.
  Dims SizesOf(Value value) const;
  ExprId Size(Stage& stage, int64_t size, DType dtype = DType::kInt64);
  // The size as a part of an address.
  Index Offset(Stage& stage, int64_t size);
  // `guard` and index < size, for an index that is within the size's bound.
  ExprId Below(Stage& stage, const Index& index, int64_t size, ExprId guard = kNone);
  // `guard` and 0 <= index < size.
  ExprId Within(Stage& stage, const Index& index, int64_t size, ExprId guard = kNone);
  // Says that only the points inside `sizes` are needed.
  void Limit(Stage& stage, const Point& point, DimsView sizes);
  // Where the site's element is in a dense array of `sizes`, and whether that has it.
  std::pair<Index, ExprId> DenseAddress(const Site& site, DimsView sizes);

 private:
  struct Request {
    Site site;
    ExprId expr;
  };

  struct NodeState {
    std::vector<Request> requests;
    bool stored = false;
    // For a cheap function of stored values: its operations and those values' bytes.
    int recomputed_ops = 0;
    double footprint = 0;
  };

  void MeasureRecomputation();
  // Why the node cannot be expanded at its readers' sites; null if it can.
  const char* ReasonToStore(const Node& node) const;
  void Visit(const Node& node);
  BufferId BufferOf(Value value);
  ExprId Load(Value value, const Site& site);

  Program& program_;
  Variables& variables_;
  const Options& options_;
  const Graph& graph_;
  std::vector<NodeState> states_;
  absl::flat_hash_map<Value, BufferId> buffers_;
  const Node* node_ = nullptr;
  const char* boundary_ = "";
  Block node_steps_;
};

// In primitives.cc: the formula for one element of an elementwise, padding, gathering or reducing
// node.
ExprId Expand(Fusion& fusion, const Node& node, const Site& site);
// Whether the expansion has a loop of its own.
bool ExpandsToLoop(const Node& node);
// In primitives.cc: the steps of a concatenation, scatter, scan, sort or packing.
void LowerWhole(Fusion& fusion, const Node& node, BufferId result);
// In sorts.cc.
void LowerSort(Fusion& fusion, const Node& node, BufferId result);
// In control_flow.cc: the steps of a check, print, loop or case.
void LowerControlFlow(Fusion& fusion, const Node& node, const std::vector<BufferId>& results);
// In contractions.cc: the steps of a product or convolution.
void LowerContraction(Fusion& fusion, const Node& node, BufferId result);
// In winograd.cc: the steps of a convolution, if that algorithm is faster and safe for it.
bool LowerWinograd(Fusion& fusion, const Node& node, BufferId result);
// In skipped_padding.cc: the steps of a convolution that skips its padding. `lower` adds those of
// one that pads with zeros, and returns the stage that stores its result.
void LowerWithSkippedPadding(Fusion& fusion, const Node& node, absl::FunctionRef<Stage&()> lower);

}  // namespace tracefuse::plan
