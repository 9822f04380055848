// Adding checked, typed nodes to a graph.
//
// Internal, but for Constant, Fail and Require: programs use a Context and the op functions.
#pragma once

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// While a builder lives, op functions on its thread add to its graph. It keeps the first error, and
// from then on gives default Values, so a formula needs no check per line:
//
//   Builder builder;
//   Value x = builder.Parameter({DType::kFloat32, Dims{4}}, "x");
//   absl::StatusOr<GraphPtr> graph = builder.Finish({x / (Abs(x) + 1)});
class Builder {
 public:
  enum class Mode {
    kRecord,  // Every op becomes a node.
    // A public op is replaced by its decomposition, until only primitives are left. Small
    // computations on constants are folded, so that computed axes and shapes are constants.
    kLower,
  };

  explicit Builder(Mode mode = Mode::kRecord);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder();

  // The innermost builder of this thread. There must be one, or a fallback.
  static Builder& Current();
  static Builder* Innermost();
  // Names the function that gives a thread without a builder its own: the eager context.
  static void SetFallback(Builder& (*fallback)());

  Value Parameter(Type type, std::string name = "");

  // Checks `spec` against its op, fills in default attrs and those that the inputs imply (T, N),
  // infers the types and adds the node. `def` and `types` are ignored, and an empty name is made
  // up. An error names the node and its op.
  //
  // An input from an enclosing builder is captured: a constant is copied, and any other value
  // becomes a further parameter. Nodes whose op has_effect are added to the graph's effects.
  virtual Values Emit(NodeSpec spec);

  // Emits the nodes of `graph` with `arguments` for its parameters, and returns its results.
  Values Inline(const Graph& graph, const Values& arguments);

  // The enclosing builders' values that the parameters after the declared ones stand for.
  const Values& captures() const;

  // `value` as a value of this graph: itself, a copy of a constant, or a captured parameter.
  Value Capture(const Value& value);

  // Runs a rule. The first failure inside it, or a lack of memory, ends it early, so that it never
  // computes with the shapes of failed values. Returns whether the builder is still sound.
  // Errors, and the nodes that it adds, name `subject` if that is given.
  bool Guard(absl::FunctionRef<void()> rule, const NodeSpec* subject = nullptr);
  // Whether op functions should give their nodes the caller's source location.
  bool wants_locations() const;

  // Keeps the first error, with the name of the node being added before it.
  void Fail(absl::Status error);
  // The same for an error that names its node already, such as an inner builder's.
  void Propagate(absl::Status error);
  // "node 'name' (Op)" for the user's node being added, or nothing.
  std::string DescribeCurrentNode() const;
  const absl::Status& status() const;
  Mode mode() const;
  Graph& graph();

  // In Mode::kLower the graph leaves out what neither a result nor an effect needs.
  absl::StatusOr<GraphPtr> Finish(const Values& results);

 protected:
  void RecordLocations();
  // Completes `spec` as Emit does, without adding it. Returns false after a failure.
  bool Infer(NodeSpec& spec);
  // Returns the error, and makes the builder sound again.
  absl::Status TakeStatus();
  // Ends the enclosing rule, if Guard() is running one. Otherwise gives failed values.
  Values Failed(const NodeSpec& spec) const;

 private:
  Values Add(NodeSpec spec);
  Values Decompose(NodeSpec& spec);

  struct State;
  std::unique_ptr<State> state_;
};

// Applies an op by name in the current builder.
Values ApplyMulti(absl::string_view op, Values inputs, AttrMap attrs = {});
Value Apply(absl::string_view op, Values inputs, AttrMap attrs = {});
Value Constant(Tensor value);

// Fails the current builder. The message gets the name of the node being added.
template <typename... Parts>
Value Fail(const Parts&... parts) {
  Builder::Current().Fail(InvalidArgument(parts...));
  return {};
}

namespace internal {

// One part of a message, which is only printed if it is needed.
struct MessagePart {
  template <typename T>
  MessagePart(const T& part) : data(&part), print(&Print<T>) {}
  MessagePart(const char* text)
      : data(text),
        print([](std::ostream& out, const void* p) { out << static_cast<const char*>(p); }) {}

  template <typename T>
  static void Print(std::ostream& out, const void* part) {
    if constexpr (std::is_same_v<T, Dims>) {
      out << ToString(DimsView(*static_cast<const Dims*>(part)));
    } else {
      out << *static_cast<const T*>(part);
    }
  }

  const void* data;
  void (*print)(std::ostream&, const void*);
};

[[noreturn]] void AbandonRule(std::initializer_list<MessagePart> message);

}  // namespace internal

// Unless `holds`, fails the current builder and leaves the rule. Only for use inside a rule.
template <typename... Parts>
void Require(bool holds, const Parts&... parts) {
  if (!holds) internal::AbandonRule({parts...});
}

// The graph in primitives. Its shapes must be static, and its ops must have decompositions.
absl::StatusOr<GraphPtr> Lower(const Graph& graph);

}  // namespace tracefuse
