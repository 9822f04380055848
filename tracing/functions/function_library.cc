// Functions by name, and functions cut from graphs.
#include <map>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "graph/base/suggest.h"
#include "passes/normalize/prune.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse {
namespace {

struct Library {
  static Library& Get() {
    static auto* const library = new Library;
    return *library;
  }

  absl::Status Missing(const std::string& name) const {
    std::vector<absl::string_view> names;
    for (const auto& [known, function] : functions) names.push_back(known);
    return absl::NotFoundError(Cat("there is no function '", name, "'", DidYouMean(name, names)));
  }

  std::mutex mutex;
  std::map<std::string, TracedFunctionPtr> functions;
};

TracedFunctionPtr Find(const std::string& name) {
  Library& library = Library::Get();
  const std::lock_guard lock(library.mutex);
  const auto found = library.functions.find(name);
  return found != library.functions.end() ? found->second
                                          : internal::FailedFunction(library.Missing(name));
}

absl::StatusOr<GraphPtr> CutSubgraph(const Graph& graph, const Values& inputs,
                                     const Values& outputs) {
  for (const auto& [values, role] : {std::pair(&inputs, "input "), {&outputs, "output "}}) {
    for (size_t i = 0; i < values->size(); ++i) {
      const Value& value = (*values)[i];
      if (value.node() == nullptr || &value.node()->graph() != &graph ||
          value.index() >= value.node()->output_count()) {
        return InvalidArgument(role, i, " is not in the graph");
      }
    }
  }
  absl::flat_hash_set<Value> fed;
  std::vector<Feed> feeds;
  for (const Value& input : inputs) {
    if (!fed.insert(input).second)
      return InvalidArgument("the input '", input.name(), "' is listed twice");
    feeds.push_back({{input.node(), input.index()}, {input.dtype(), input.shape()}, input.name()});
  }
  const std::vector<bool> needed =
      NeededNodes(graph, outputs, {}, [&](const Value& value) { return fed.contains(value); });
  for (const Node* node : graph.nodes()) {
    if (needed[node->id()] && node->op() == "Placeholder" && !fed.contains(node->output()))
      return InvalidArgument("the outputs need '", node->name(),
                             "', which is not among the inputs");
  }
  return Prune(graph, feeds, outputs);
}

}  // namespace

TracedFunctionPtr SubgraphToFunction(const Graph& graph, const Values& inputs,
                                     const Values& outputs) {
  absl::StatusOr<GraphPtr> cut = CutSubgraph(graph, inputs, outputs);
  if (!cut.ok()) return internal::FailedFunction(cut.status());
  internal::TracedParts parts{.graph = *std::move(cut),
                              .input_types = internal::TypesOf(inputs),
                              .options = DefaultJitOptions()};
  for (const Value& input : inputs) parts.input_names.push_back(input.name());
  for (size_t i = 0; i < outputs.size(); ++i) parts.output_names.push_back(Cat("result", i));
  return std::make_shared<TracedFunction>(std::move(parts));
}

absl::Status RegisterFunction(const std::string& name, TracedFunctionPtr function) {
  if (name.empty() || function == nullptr) return InvalidArgument("it needs a name and a function");
  TRACEFUSE_RETURN_IF_ERROR(function->status());
  Library& library = Library::Get();
  const std::lock_guard lock(library.mutex);
  if (library.functions.emplace(name, std::move(function)).second) return absl::OkStatus();
  return absl::AlreadyExistsError(Cat("a function named '", name, "' is already registered"));
}

absl::Status UnregisterFunction(const std::string& name) {
  Library& library = Library::Get();
  const std::lock_guard lock(library.mutex);
  return library.functions.erase(name) > 0 ? absl::OkStatus() : library.Missing(name);
}

Values CallRegistered(const std::string& name, const Values& arguments) {
  const TracedFunctionPtr traced = Find(name);
  const internal::TracedParts& function = traced->parts();
  if (internal::CurrentEagerContext() != nullptr || !function.is_checked ||
      !CheckArguments(function, arguments).ok()) {
    return traced->Call(arguments);
  }
  std::vector<DType> dtypes;
  for (const Value& result : function.graph->results) dtypes.push_back(result.dtype());
  return TakeOutputs(function,
                     ApplyMulti("StatefulPartitionedCall", OperandsOf(function, arguments),
                                {{"f", FunctionAttr{name, function.graph}}, {"Tout", dtypes}}));
}

}  // namespace tracefuse
