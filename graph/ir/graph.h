// The in-memory graph that every stage works on: TensorFlow's ops at first, primitives at last.
#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir/attr.h"
#include "graph/ir/primitive.h"

namespace tracefuse {

class Graph;
class Node;
struct OpDef;  // Internal.

// What is known of a value before it is computed.
struct Type {
  DType dtype = DType::kInvalid;
  Shape shape;
  // For a small integer tensor, such as a shape: one entry per element, set where it is known.
  // Empty when nothing is.
  std::vector<std::optional<int64_t>> elements;
  // For a resource or a tensor list: the type of what it holds.
  std::shared_ptr<const Type> content;
};

// "float32[2,?]".
std::ostream& operator<<(std::ostream& out, const Type& type);

// Internal: a value outside every graph, which is what an eager op gives. A graph that uses one
// makes it a constant.
class Handle {
 public:
  virtual ~Handle() = default;
  virtual const Type& type() const = 0;
  virtual bool is_ready() const = 0;
  // Waits until the value is computed.
  virtual const absl::StatusOr<Tensor>& Read() const = 0;
};

// One output of a node, or a Handle. A default Value stands for the result of a failed op: it has
// an invalid dtype and no rank, and every op made from it gives another.
class Value {
 public:
  Value() = default;
  // Internal, as are the next two.
  Value(Node* node, int index) : node_(node), index_(index) {}
  // Keeps `owner`, and so the node's graph, alive. Never an input of a node.
  Value(Node* node, int index, std::shared_ptr<const void> owner)
      : node_(node), index_(index), owner_(std::move(owner)) {}
  explicit Value(std::shared_ptr<const Handle> handle) : owner_(std::move(handle)) {}

  explicit operator bool() const { return node_ != nullptr || owner_ != nullptr; }
  // Internal.
  const Handle* handle() const {
    return node_ == nullptr ? static_cast<const Handle*>(owner_.get()) : nullptr;
  }
  Node* node() const { return node_; }
  int index() const { return index_; }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  const Dims& dims() const { return shape().dims(); }
  int64_t dim(int axis) const { return shape().dim(axis); }
  int rank() const { return shape().rank(); }
  // The tensor, if this is a Const's output or a Handle that is ready.
  const Tensor* constant() const;
  // "node" for output 0 and "node:port" for another.
  std::string name() const;

  // Identity. Equal(x, y) compares elements.
  bool operator==(const Value& other) const {
    return node_ == other.node_ && index_ == other.index_ && handle() == other.handle();
  }
  template <typename H>
  friend H AbslHashValue(H state, const Value& value) {
    return H::combine(std::move(state), value.node_, value.index_, value.handle());
  }

 private:
  Node* node_ = nullptr;
  int index_ = 0;
  std::shared_ptr<const void> owner_;
};

using Values = std::vector<Value>;

// Input `operand` of `user`.
struct Use {
  Node* user;
  int operand;
};

// Everything that makes a node.
struct NodeSpec {
  std::string name;
  std::string op;
  const OpDef* def = nullptr;  // Internal. Null for an op that we don't know.
  Values inputs;
  std::vector<Node*> control_inputs;
  AttrMap attrs;
  std::vector<Type> types;  // One per output.
  // For a node that a pass or a decomposition made: the name of the user's node that it stands for.
  std::string origin;
  // "file:line", where a traced program made it.
  std::string location;
};

class Node {
 public:
  Graph& graph() const { return *graph_; }
  // The position in graph().nodes().
  int id() const { return id_; }
  const NodeSpec& spec() const { return spec_; }
  const std::string& name() const { return spec_.name; }
  const std::string& op() const { return spec_.op; }
  const OpDef* def() const { return spec_.def; }  // Internal.
  Primitive primitive() const;                    // Internal.
  const AttrMap& attrs() const { return spec_.attrs; }
  // The name that the user knows this node by.
  const std::string& origin() const { return spec_.origin.empty() ? spec_.name : spec_.origin; }

  const Values& inputs() const { return spec_.inputs; }
  Value input(int index) const { return spec_.inputs[index]; }
  const std::vector<Node*>& control_inputs() const { return spec_.control_inputs; }
  int output_count() const { return static_cast<int>(spec_.types.size()); }
  Value output(int index = 0) const { return {const_cast<Node*>(this), index}; }
  Values outputs() const;
  // The data edges that leave any output. Being a result of the graph is not a use.
  const std::vector<Use>& uses() const { return uses_; }

 private:
  friend class Graph;
  Node(Graph* graph, int id, NodeSpec spec) : graph_(graph), id_(id), spec_(std::move(spec)) {}

  Graph* graph_;
  int id_;
  NodeSpec spec_;
  std::vector<Use> uses_;
};

// "node 'dense/MatMul' (MatMul)", with its source location if it has one.
std::ostream& operator<<(std::ostream& out, const Node& node);

// A graph only grows, and a node follows its inputs, so nodes() is a topological order and a walk
// is a loop. A pass builds a new graph from the old one; weights are shared, not copied.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  // Internal: adds a node as it is. Builder::Emit checks it and infers its types first.
  Node* Add(NodeSpec spec);
  // Internal: closes a cycle of TensorFlow 1 control flow (NextIteration to Merge), the only edge
  // that may point backwards. The input was added as a default Value.
  void SetBackEdge(Node* user, int operand, Value value);

  const std::vector<Node*>& nodes() const { return nodes_; }

  // What a call takes, as Placeholder nodes, and what it gives.
  Values parameters;
  Values results;
  // Nodes that run though no result reads them, such as assertions.
  std::vector<Node*> effects;

 private:
  std::vector<std::unique_ptr<Node>> storage_;
  std::vector<Node*> nodes_;
};

using GraphPtr = std::shared_ptr<const Graph>;

}  // namespace tracefuse
