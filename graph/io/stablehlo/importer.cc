#include "graph/io/stablehlo/importer.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "graph/io/stablehlo/translator.h"
#include "graph/ir/extract.h"

namespace tracefuse {
namespace stablehlo {
namespace {

Values CallMain(Translator& translator, const CallOptions& options) {
  const Region& main = translator.Function("main");
  const auto is_token = [&](const Definition& value) {
    return translator.table().TypeAt(value.type).is_token;
  };
  const auto cpu = std::ranges::find_if(options.platforms, [](const std::string& name) {
    return absl::EqualsIgnoreCase(name, "cpu");
  });
  Values arguments;
  absl::flat_hash_map<Value, Value> unchecked;
  for (const Definition& argument : main.arguments) {
    for (const Type& type : translator.TypesOf({argument})) {
      if (arguments.empty() && options.platforms.size() > 1) {
        const int64_t index = cpu == options.platforms.end() ? 0 : cpu - options.platforms.begin();
        arguments.push_back(Input(index).As(type.dtype));
      } else if (is_token(argument)) {
        arguments.push_back(Scalar(0, DType::kBool));
      } else {
        const std::string& obstacle = translator.table().TypeAt(argument.type).obstacle;
        Require(obstacle.empty(), "the module takes ", obstacle, ", which is not supported");
        const Value parameter = Builder::Current().Parameter(type);
        // A caller's shapes replace the declared ones, on which the rules have relied.
        arguments.push_back(options.is_called
                                ? Call("EnsureShape", {parameter}, {{"shape", type.shape}})
                                : parameter);
        unchecked[arguments.back()] = parameter;
      }
    }
  }
  const Values all = translator.Run(main, arguments);
  Values results;
  auto next = all.begin();
  for (const Definition& result : main.operations.back().operands) {
    for (size_t left = translator.TypesOf({result}).size(); left > 0; --left, ++next) {
      // Keras writes every variable back. One that comes back unchanged must be seen to.
      if (!is_token(result))
        results.push_back(unchecked.contains(*next) ? unchecked[*next] : *next);
    }
  }
  return results;
}

absl::StatusOr<Model> ImportBytecode(const ModelSource& source) {
  TRACEFUSE_ASSIGN_OR_RETURN(const Function function, ImportFunction(source, {}));
  Signature signature{"serving_default"};
  std::vector<size_t> kept;
  for (size_t i = 0; i < function.graph->parameters.size(); ++i)
    signature.inputs.push_back({Cat("input_", kept.emplace_back(i))});
  for (size_t i = 0; i < function.graph->results.size(); ++i)
    signature.outputs.push_back({Cat("output_", i)});
  const auto graph = std::make_shared<Graph>();
  return Model{.format = "StableHLO",
               .details = absl::StrReplaceAll(function.producer, {{"StableHLO_v", " "}}),
               .graph = graph,
               .signatures = {AddToModel(*function.graph, signature, kept, *graph)}};
}

}  // namespace

absl::StatusOr<Function> ImportFunction(const ModelSource& module, const CallOptions& options) {
  Builder builder;
  Function function;
  Values results;
  builder.Guard([&] {
    Translator translator(ReadModule(module.bytes, module.owner), options.checks_shapes);
    function.producer = translator.producer();
    results = CallMain(translator, options);
  });
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, builder.Finish(results));
  // Most broadcasts, and the shapes that they took, are no longer needed.
  function.graph = Extract(*graph, graph->results, graph->effects, graph->parameters);
  return function;
}

Signature AddToModel(const Graph& function, Signature signature, const std::vector<size_t>& kept,
                     Graph& model) {
  const std::string prefix = model.nodes().empty() ? "" : signature.key + "/";
  absl::flat_hash_set<std::string> taken;
  for (const Node* node : model.nodes()) taken.insert(node->name());
  const auto claim = [&](const std::string& wanted) {
    std::string name = prefix + wanted;
    while (!taken.insert(name).second) name += "_";
    return name;
  };
  std::vector<Node*> copies(function.nodes().size());
  for (size_t i = 0; i < kept.size(); ++i)
    signature.inputs[kept[i]].type = function.parameters[i].type();
  for (SignatureTensor& input : signature.inputs) {
    input.tensor = claim(input.key) + ":0";
    model.Add({.name = input.tensor.substr(0, input.tensor.size() - 2),
               .op = "Placeholder",
               .def = FindOp("Placeholder"),
               .attrs = {{"dtype", input.type.dtype}, {"shape", input.type.shape}},
               .types = {input.type}});
  }
  for (size_t i = 0; i < kept.size(); ++i) {
    copies[function.parameters[i].node()->id()] =
        model.nodes()[model.nodes().size() - signature.inputs.size() + kept[i]];
  }
  std::vector<std::string> output_names;
  for (const SignatureTensor& output : signature.outputs) output_names.push_back(claim(output.key));

  const auto copy_of = [&](const Value& x) { return copies[x.node()->id()]->output(x.index()); };
  for (const Node* node : function.nodes()) {
    if (copies[node->id()] != nullptr) continue;
    NodeSpec spec = node->spec();
    spec.name = claim(spec.name);
    std::ranges::transform(spec.inputs, spec.inputs.begin(), copy_of);
    copies[node->id()] = model.Add(std::move(spec));
  }
  // A model's graph has no effects of its own, so each output waits for the checks.
  std::vector<Node*> checks;
  for (const Node* effect : function.effects) checks.push_back(copies[effect->id()]);
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    const Value result = copy_of(function.results[i]);
    signature.outputs[i].tensor = output_names[i] + ":0";
    signature.outputs[i].type = {result.dtype(), result.shape()};
    model.Add({.name = output_names[i],
               .op = "Identity",
               .def = FindOp("Identity"),
               .inputs = {result},
               .control_inputs = checks,
               .attrs = {{"T", result.dtype()}},
               .types = {signature.outputs[i].type}});
  }
  return signature;
}

}  // namespace stablehlo

Importer StableHloImporter() {
  return {
      [](absl::string_view bytes) { return absl::StartsWith(bytes, stablehlo::kBytecodeMagic); },
      stablehlo::ImportBytecode};
}

}  // namespace tracefuse
