#include "graph/io/tensorflow/import.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/base/limits.h"
#include "graph/base/status.h"
#include "graph/io/tensorflow/proto_values.h"
#include "graph/io/tensorflow/xla_call.h"
#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "graph/ops/tables.h"

namespace tracefuse {
namespace {

using NodeDefs = google::protobuf::RepeatedPtrField<proto::NodeDef>;

// Before this producer version, a placeholder's empty shape meant an unknown one.
constexpr int kFirstProducerWithScalarPlaceholders = 22;
constexpr int kControlPort = -1;
constexpr char kXlaCall[] = "XlaCallModule";

// The dtypes that one result of an op's signature stands for. Past the limit, one more than that.
std::vector<DType> ResultDTypes(const ArgDef& result, const NodeSpec& spec) {
  if (!result.type_list_attr.empty())
    return spec.attrs.Get<std::vector<DType>>(result.type_list_attr);
  DType dtype = result.dtype;
  if (!result.type_attr.empty()) {
    const AttrMap& attrs = spec.attrs.Find(result.type_attr) ? spec.attrs : spec.def->defaults;
    dtype = attrs.Get<DType>(result.type_attr);
  }
  const int64_t count = result.count_attr.empty() ? 1 : spec.attrs.Int(result.count_attr);
  return std::vector<DType>(std::clamp<int64_t>(count, 0, kMaxOutputsPerNode + 1), dtype);
}

// The functions of a GraphDef, imported when something first refers to them.
class Library {
 public:
  explicit Library(proto::GraphDef& definition) : producer_(definition.versions().producer()) {
    for (proto::FunctionDef& function : *definition.mutable_library()->mutable_function()) {
      Function& entry = functions_[function.signature().name()];
      if (entry.definition != nullptr && !AreEqual(*entry.definition, function))
        entry.is_ambiguous = true;
      entry.definition = &function;
    }
  }

  int producer() const { return producer_; }
  bool Has(const std::string& name) const { return functions_.contains(name); }
  absl::StatusOr<GraphPtr> Body(const std::string& name);

  // A few bytes can declare many outputs, so those after a node's first have a limit in all.
  absl::Status CountLaterOutputs(int64_t count) {
    if ((later_outputs_ += std::max<int64_t>(count, 0)) <= kMaxNodes) return absl::OkStatus();
    return InvalidArgument("the nodes' outputs after their first exceed the limit of ", kMaxNodes);
  }

  absl::StatusOr<int> ResultIndex(const std::string& function, absl::string_view result) const {
    const auto& results = functions_.at(function).definition->signature().output_arg();
    for (int i = 0; i < results.size(); ++i) {
      if (results[i].name() == result) return i;
    }
    return InvalidArgument("the function '", function, "' has no result '", result, "'");
  }

 private:
  struct Function {
    proto::FunctionDef* definition = nullptr;
    bool is_ambiguous = false;
    bool started = false;
    absl::StatusOr<GraphPtr> body;
    int height = 0;  // The longest chain of calls that starts here.
  };

  int producer_;
  int64_t later_outputs_ = 0;
  absl::flat_hash_map<std::string, Function> functions_;
  std::vector<Function*> active_;
};

// Imports the nodes of the main graph or of one function.
class Importer {
 public:
  explicit Importer(Library& library) : library_(library) {}

  absl::StatusOr<GraphPtr> ImportMain(NodeDefs& nodes) {
    TRACEFUSE_RETURN_IF_ERROR(Read(nodes));
    TRACEFUSE_RETURN_IF_ERROR(Build());
    return graph_;
  }

  absl::StatusOr<GraphPtr> ImportFunction(proto::FunctionDef& function) {
    const proto::OpDef& signature = function.signature();
    for (const auto& argument : signature.input_arg()) {
      const DType dtype = DTypeFromProto(argument.type());
      arguments_[argument.name()] = static_cast<int>(pending_.size());
      pending_.push_back({.spec = {.name = argument.name(),
                                   .op = "Placeholder",
                                   .def = FindOp("Placeholder"),
                                   .attrs = {{"dtype", dtype}},
                                   .types = {Type{dtype}}}});
    }
    TRACEFUSE_RETURN_IF_ERROR(Read(*function.mutable_node_def()));
    TRACEFUSE_RETURN_IF_ERROR(RefuseAmbiguousKeys(function.ret(), "result"));
    std::vector<Edge> results;
    for (const auto& result : signature.output_arg()) {
      const auto entry = std::ranges::find(function.ret(), result.name(), &proto::StringEntry::key);
      if (entry == function.ret().end()) {
        return InvalidArgument("the result '", result.name(), "' is missing");
      }
      TRACEFUSE_ASSIGN_OR_RETURN(results.emplace_back(), Resolve(entry->value()));
      if (results.back().port == kControlPort) return InvalidArgument("a result is a control edge");
    }
    TRACEFUSE_RETURN_IF_ERROR(Build());

    for (int i = 0; i < signature.input_arg_size(); ++i) graph_->parameters.push_back(At({i, 0}));
    for (Edge result : results) graph_->results.push_back(At(result));
    for (const auto& entry : function.control_ret()) {
      if (const auto found = ids_.find(entry.value()); found != ids_.end()) {
        graph_->effects.push_back(pending_[found->second].node);
      }
    }
    for (Node* node : graph_->nodes()) {
      // TensorFlow runs every stateful op of a function, also one that `control_ret` leaves out.
      if (HasEffect(*node) || (node->def() == nullptr && TakesResource(*node))) {
        graph_->effects.push_back(node);
      }
    }
    return graph_;
  }

 private:
  struct Edge {
    int source;
    int port;
  };
  struct Pending {
    NodeSpec spec;
    std::vector<Edge> edges;
    // For an op that we don't know: its outputs, as functions have named them so far.
    std::vector<std::string> ports;
    bool is_back_edge_source = false;
    bool is_call_by_name = false;
    Node* node = nullptr;
  };

  Value At(Edge edge) const { return pending_[edge.source].node->output(edge.port); }

  absl::Status Read(NodeDefs& nodes) {
    if (nodes.size() > kMaxNodes) {
      return InvalidArgument(nodes.size(), " nodes exceed the limit of ", kMaxNodes);
    }
    const size_t first = pending_.size();
    pending_.reserve(first + nodes.size());
    for (proto::NodeDef& node : nodes) {
      if (!ids_.emplace(node.name(), pending_.size()).second) {
        return InvalidArgument("two nodes have the same name '", node.name(), "'");
      }
      pending_.push_back({.spec = ReadNode(node),
                          .is_back_edge_source = absl::EndsWith(node.op(), "NextIteration")});
      pending_.back().is_call_by_name =
          pending_.back().spec.op == "PartitionedCall" && library_.Has(node.op());
      if (pending_.back().spec.types.size() > kMaxOutputsPerNode) {
        return InvalidArgument("node '", node.name(), "' (", node.op(),
                               "): its outputs exceed the limit of ", kMaxOutputsPerNode);
      }
      TRACEFUSE_RETURN_IF_ERROR(
          library_.CountLaterOutputs(std::ssize(pending_.back().spec.types) - 1));
    }
    for (int i = 0; i < nodes.size(); ++i) {
      for (const std::string& input : nodes[i].input()) {
        const absl::StatusOr<Edge> edge = Resolve(input);
        if (!edge.ok()) {
          return WithContext(edge.status(), "node '", nodes[i].name(), "' (", nodes[i].op(), ")");
        }
        pending_[first + i].edges.push_back(*edge);
      }
    }
    return absl::OkStatus();
  }

  NodeSpec ReadNode(proto::NodeDef& node) {
    NodeSpec spec{.name = node.name(), .op = node.op(), .def = FindOp(node.op())};
    if (absl::StartsWith(spec.op, "prim.")) spec.def = nullptr;  // Only we make primitives.
    if (const absl::Status twice = RefuseAmbiguousKeys(node.attr(), "attr"); !twice.ok())
      spec.attrs.Set(kFaultAttr, std::string(twice.message()));
    for (proto::AttrEntry& entry : *node.mutable_attr()) {
      // The rest of these are TensorFlow's own annotations.
      if (absl::StartsWith(entry.key(), "_") && !IsGradientAttr(entry.key())) continue;
      absl::StatusOr<Attr> attr = TakeAttr(*entry.mutable_value());
      if (attr.ok()) {
        LinkFunctions(*attr, spec);
        spec.attrs.Set(entry.key(), *std::move(attr));
      } else {
        spec.attrs.Set(kFaultAttr, Cat("attr '", entry.key(), "': ", attr.status().message()));
      }
    }
    if (spec.op == kXlaCall) MakeXlaCall(spec);
    AdoptTableOp(spec);
    if (spec.def == nullptr && library_.Has(spec.op)) MakeCall(spec);
    if (spec.op == "Placeholder" && library_.producer() < kFirstProducerWithScalarPlaceholders &&
        spec.attrs.Get<Shape>("shape") == Shape::Scalar()) {
      spec.attrs.Set("shape", Shape());
    }
    if (spec.def != nullptr) DeclareTypes(spec);
    return spec;
  }

  void Link(FunctionAttr& function, NodeSpec& user) {
    absl::StatusOr<GraphPtr> body = library_.Body(function.name);
    if (body.ok()) {
      function.body = *std::move(body);
    } else {
      user.attrs.Set(kFaultAttr, std::string(body.status().message()));
    }
  }

  void LinkFunctions(Attr& attr, NodeSpec& user) {
    if (auto* function = std::get_if<FunctionAttr>(&attr)) Link(*function, user);
    if (auto* list = std::get_if<std::vector<FunctionAttr>>(&attr)) {
      for (FunctionAttr& function : *list) Link(function, user);
    }
  }

  void MakeCall(NodeSpec& spec) {
    FunctionAttr function{spec.op};
    spec.attrs = {};
    Link(function, spec);
    spec.op = "PartitionedCall";
    if (!function.body) return;
    std::vector<DType> results;
    for (Value result : function.body->results) results.push_back(result.dtype());
    spec.def = FindOp(spec.op);
    spec.attrs.Set("f", std::move(function));
    spec.attrs.Set("Tout", std::move(results));
  }

  static void MakeXlaCall(NodeSpec& spec) {
    AttrMap attrs = {{"Tout", spec.attrs.Get<std::vector<DType>>("Tout")}};
    if (const Attr* fault = spec.attrs.Find(kFaultAttr)) attrs.Set(kFaultAttr, *fault);
    const absl::StatusOr<GraphPtr> body = ImportXlaCall(std::move(spec.attrs));
    if (body.ok()) {
      attrs.Set("f", FunctionAttr{kXlaCall, *body});
    } else if (attrs.Find(kFaultAttr) == nullptr) {
      attrs.Set(kFaultAttr, std::string(body.status().message()));
    }
    spec.op = "PartitionedCall";
    spec.def = FindOp(spec.op);
    spec.attrs = std::move(attrs);
  }

  static void DeclareTypes(NodeSpec& spec) {
    for (const ArgDef& result : spec.def->outputs) {
      for (DType dtype : ResultDTypes(result, spec)) spec.types.push_back({dtype});
    }
    if (spec.op == "Const") {
      const auto& value = spec.attrs.Get<Tensor>("value");
      spec.types = {Type{value.dtype(), value.dims()}};
      if (value.dtype() == DType::kInvalid && !spec.attrs.Find(kFaultAttr)) {
        spec.attrs.Set(kFaultAttr, std::string("the attr 'value' is missing"));
      }
    } else if (absl::StartsWith(spec.op, "Placeholder") && !spec.types.empty()) {
      spec.types[0].shape = spec.attrs.Get<Shape>("shape");
    }
  }

  // Takes "^node", "node", "node:port" and, as functions spell it, "node:result:index".
  absl::StatusOr<Edge> Resolve(absl::string_view input) {
    const bool is_control = absl::ConsumePrefix(&input, "^");
    const std::vector<absl::string_view> parts = absl::StrSplit(input, ':');
    auto found = arguments_.find(parts[0]);
    if (found == arguments_.end() || parts.size() == 3) {
      found = ids_.find(parts[0]);
      if (found == ids_.end()) return InvalidArgument("its input '", input, "' does not exist");
    }
    if (is_control) return Edge{found->second, kControlPort};

    Pending& source = pending_[found->second];
    int port = 0;
    if (parts.size() > 3 || (parts.size() > 1 && !absl::SimpleAtoi(parts.back(), &port)) ||
        port < 0) {
      return InvalidArgument("its input '", input, "' is not of the form node:port");
    }
    if (port >= kMaxOutputsPerNode) {
      return InvalidArgument("its input '", input, "' is past the limit of ", kMaxOutputsPerNode,
                             " outputs");
    }
    if (parts.size() == 3) {
      TRACEFUSE_ASSIGN_OR_RETURN(port, NamedPort(source, parts[1], port));
    }
    std::vector<Type>& types = source.spec.types;
    if (port >= types.size() && source.spec.def != nullptr) {
      return InvalidArgument("its input '", input, "' does not exist: that node has only ",
                             types.size(), types.size() == 1 ? " output" : " outputs");
    }
    if (port >= types.size()) {
      TRACEFUSE_RETURN_IF_ERROR(
          library_.CountLaterOutputs(port + 1 - std::max<int64_t>(std::ssize(types), 1)));
      types.resize(port + 1);
    }
    return Edge{found->second, port};
  }

  absl::StatusOr<int> NamedPort(Pending& source, absl::string_view result, int index) {
    const NodeSpec& spec = source.spec;
    if (spec.def == nullptr) {
      const std::string key = Cat(result, ":", index);
      if (std::ranges::count(source.ports, key) == 0) source.ports.push_back(key);
      return std::ranges::find(source.ports, key) - source.ports.begin();
    }
    if (source.is_call_by_name) {
      return library_.ResultIndex(spec.attrs.Get<FunctionAttr>("f").name, result);
    }
    int first = 0;
    for (const ArgDef& each : spec.def->outputs) {
      if (each.name == result || spec.def->outputs.size() == 1) return first + index;
      first += static_cast<int>(ResultDTypes(each, spec).size());
    }
    return InvalidArgument("node '", spec.name, "' (", spec.op, ") has no output '", result, "'");
  }

  bool IsBackEdge(Edge edge, const std::string& user_op) const {
    return edge.port != kControlPort && pending_[edge.source].is_back_edge_source &&
           (user_op == "Merge" || user_op == "RefMerge");
  }

  absl::Status Build() {
    std::vector<int> all(pending_.size());
    std::iota(all.begin(), all.end(), 0);
    const Ordering ordering = PostOrder(all, [&](int id, std::vector<int>& dependencies) {
      for (Edge edge : pending_[id].edges) {
        if (!IsBackEdge(edge, pending_[id].spec.op)) dependencies.push_back(edge.source);
      }
    });
    if (!ordering.cycle.empty()) {
      constexpr size_t kShown = 8;
      std::string names;
      for (int id : absl::MakeSpan(ordering.cycle).subspan(0, kShown)) {
        names += Cat("'", pending_[id].spec.name, "' reads ");
      }
      return InvalidArgument("the graph has a cycle: ", names,
                             ordering.cycle.size() > kShown ? "... " : "", "'",
                             pending_[ordering.cycle[0]].spec.name, "'");
    }

    std::vector<std::tuple<int, int, Edge>> back_edges;
    for (int id : ordering.order) {
      NodeSpec& spec = pending_[id].spec;
      for (Edge edge : pending_[id].edges) {
        if (edge.port == kControlPort) {
          spec.control_inputs.push_back(pending_[edge.source].node);
        } else if (IsBackEdge(edge, spec.op)) {
          back_edges.emplace_back(id, spec.inputs.size(), edge);
          spec.inputs.emplace_back();
        } else {
          spec.inputs.push_back(At(edge));
        }
      }
      // Any tensor may be fed or fetched, also one of an unknown op that nothing reads.
      if (spec.def == nullptr && spec.types.empty()) spec.types.emplace_back();
      pending_[id].node = graph_->Add(std::move(spec));
    }
    for (const auto& [id, operand, edge] : back_edges) {
      graph_->SetBackEdge(pending_[id].node, operand, At(edge));
    }
    return absl::OkStatus();
  }

  Library& library_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::vector<Pending> pending_;
  // Indices into `pending_`. A function's argument and one of its nodes may share a name.
  absl::flat_hash_map<absl::string_view, int> ids_;
  absl::flat_hash_map<absl::string_view, int> arguments_;
};

absl::StatusOr<GraphPtr> Library::Body(const std::string& name) {
  const auto found = functions_.find(name);
  if (found == functions_.end()) return InvalidArgument("the function '", name, "' does not exist");
  Function& function = found->second;
  if (function.is_ambiguous)
    return InvalidArgument("two different functions have the name '", name, "'");
  if (std::ranges::count(active_, &function) > 0) {
    return InvalidArgument("the function '", name, "' calls itself; recursion is not supported");
  }
  if (!function.started && active_.size() < kMaxNesting) {
    function.started = true;
    active_.push_back(&function);
    function.body = Importer(*this).ImportFunction(*function.definition);
    active_.pop_back();
  }
  if (!function.started || function.height >= kMaxNesting) {
    return InvalidArgument("calls nest deeper than the limit of ", kMaxNesting);
  }
  if (!active_.empty())
    active_.back()->height = std::max(active_.back()->height, function.height + 1);
  TRACEFUSE_RETURN_IF_ERROR(WithContext(function.body.status(), "function '", name, "'"));
  return function.body;
}

// A constant past its own limit takes nothing: it is refused if an output needs it.
double ConstantBytes(const NodeDefs& nodes) {
  double total = 0;
  const auto add = [&](const proto::TensorProto& tensor) {
    if (const double bytes = ExpandedBytes(tensor); bytes <= kMaxConstantBytes) total += bytes;
  };
  for (const proto::NodeDef& node : nodes) {
    for (const proto::AttrEntry& entry : node.attr()) {
      add(entry.value().tensor());
      std::ranges::for_each(entry.value().list().tensor(), add);
    }
  }
  return total;
}

}  // namespace

absl::StatusOr<GraphPtr> ImportGraph(proto::GraphDef& definition) {
  double constant_bytes = ConstantBytes(definition.node());
  for (const proto::FunctionDef& function : definition.library().function())
    constant_bytes += ConstantBytes(function.node_def());
  if (constant_bytes > kMaxAllConstantBytes) {
    return InvalidArgument("the graph's constants together exceed the limit of ",
                           kMaxAllConstantBytes, " bytes");
  }
  Library library(definition);
  return Importer(library).ImportMain(*definition.mutable_node());
}

const Node* NodeOfTensor(const Graph& graph, absl::string_view name) {
  const auto found = std::ranges::find(graph.nodes(), name.substr(0, name.find(':')), &Node::name);
  return name.empty() || found == graph.nodes().end() ? nullptr : *found;
}

}  // namespace tracefuse
