// Builds one graph from the subgraphs of all signatures. There a node that cannot be translated
// only becomes an error if an output needs it.
#include "graph/io/tflite/importer.h"

#include <algorithm>
#include <set>

#include "graph/base/limits.h"
#include "graph/io/foreign/import_builder.h"
#include "graph/io/foreign/quantized.h"
#include "graph/io/tflite/table.h"

namespace tracefuse {
namespace tflite {
namespace {

// What the translations of all subgraphs share.
struct Job {
  const File& file;
  int64_t translated = 0;
  std::set<int> set_up;  // The subgraphs to run once.

  // A loop's body is translated until its types settle, so nesting multiplies.
  bool is_exhausted() const { return translated > kMaxNodes; }
};

Type TypeOf(const TensorInfo& info) { return {info.dtype, info.dims}; }

// One run of a subgraph, in the current builder.
class Instance {
 public:
  Instance(Job& job, int index)
      : job_(job), graph_(job.file.subgraphs[index]), values_(graph_.tensors.size()) {}

  const Subgraph& graph() const { return graph_; }
  Value& value(int tensor) { return values_[tensor]; }

  // Constants and variable tensors are made when they are first read.
  Value Read(int tensor) {
    if (tensor < 0) return {};
    const TensorInfo& info = graph_.tensors[tensor];
    Require(info.fault.empty(), "tensor '", info.name, "': ", info.fault);
    if (values_[tensor]) return values_[tensor];
    if (info.data) {
      const Value data = ImportBuilder::Current().NamedConstant(info.name, *info.data);
      return values_[tensor] = info.bits == 0
                                   ? data
                                   : UnpackedTensor(data, info.bits, info.dtype, info.usual_dims);
    }
    Require(IsNumeric(info.dtype) && (info.is_variable || ElementCount(info.usual_dims) == 0),
            "no node before it gives the tensor '", info.name, "'");
    return Zeros(info.dtype, info.usual_dims);
  }

  // A failure leaves the builder sound.
  absl::Status Translate(const NodeInfo& node) {
    TRACEFUSE_ASSIGN_OR_RETURN(
        const Values results,
        ImportBuilder::Current().Translate(node.name, node.op, [&] { return Apply(node); }));
    for (size_t i = 0; i < results.size(); ++i) values_[node.outputs[i]] = results[i];
    return absl::OkStatus();
  }

 private:
  class Call : public Operator {
   public:
    explicit Call(Instance& caller) : caller_(caller) {}

    Values Run(const char* option, const Values& arguments) const override {
      Instance inner(caller_.job_, Subgraph(option));
      const std::vector<int>& inputs = inner.graph_.inputs;
      Require(inputs.size() == arguments.size(), "its ", option, " takes ", inputs.size(),
              " inputs, but gets ", arguments.size());
      for (size_t i = 0; i < inputs.size(); ++i) inner.values_[inputs[i]] = arguments[i];
      for (const NodeInfo& each : inner.graph_.nodes) {
        const absl::Status status = inner.Translate(each);
        Builder::Current().Propagate(status);
        Require(status.ok());
      }
      Values results;
      for (const int output : inner.graph_.outputs) results.push_back(inner.Read(output));
      return results;
    }
    void RunAtSetUp(const char* option) const override {
      caller_.job_.set_up.insert(Subgraph(option));
    }
    Value ConstantAt(int tensor) const override { return caller_.Read(tensor); }

   private:
    int Subgraph(const char* option) const {
      Require(node->attrs.Find(option) != nullptr, "it lacks the option ", option);
      return static_cast<int>(Int(option));
    }

    Instance& caller_;
  };

  Values Apply(const NodeInfo& node) {
    ++job_.translated;
    Require(!job_.is_exhausted(), "the nesting of loops exceeds the limit of ", kMaxNodes,
            " nodes");
    Require(node.obstacle.empty(), node.obstacle, " is not supported");
    const Translation& translation = *FindTranslation(node.op);
    Call call(*this);
    call.graph = &graph_;
    call.node = &node;
    call.sees_stored = translation.sees_stored;
    for (const int input : node.inputs) call.stored.push_back(Read(input));
    for (int i = 0; i < translation.inputs; ++i) call.Info(i);
    Values results = translation.rule(call);
    Require(results.size() >= node.outputs.size(), "it has ", node.outputs.size(),
            " outputs, but gives ", results.size());
    results.resize(node.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorInfo& info = call.Result(i);
      Require(info.fault.empty(), "tensor '", info.name, "': ", info.fault);
      results[i] = StoredOf(results[i], info);
      Require(results[i].dtype() == info.dtype ||
                  (info.dtype == DType::kResource && results[i].constant()),
              "output ", i, " must be ", info.dtype, ", but its inputs give ", results[i].type());
    }
    return results;
  }

  Job& job_;
  const Subgraph& graph_;
  Values values_;  // By tensor.
};

class TopLevel {
 public:
  explicit TopLevel(const File& file) : job_{file} {}

  absl::Status Build(Model& model) {
    const File& file = job_.file;
    std::set<int> done;
    for (const SignatureInfo& info : file.signatures) {
      if (done.insert(info.subgraph).second) TRACEFUSE_RETURN_IF_ERROR(Add(info.subgraph, model));
      Signature& signature = model.signatures.emplace_back(Signature{info.key});
      for (const auto& [from, to] :
           {std::pair(&info.inputs, &signature.inputs), {&info.outputs, &signature.outputs}}) {
        for (const auto& [key, index] : *from) {
          const TensorInfo& tensor = file.subgraphs[info.subgraph].tensors[index];
          to->push_back({key, tensor.name, TypeOf(tensor)});
        }
      }
    }
    for (int i = 0; i < file.subgraphs.size(); ++i) {
      if (done.contains(i)) continue;
      for (const NodeInfo& node : file.subgraphs[i].nodes) ++model.nested_ops[node.op];
    }
    for (const int index : std::set<int>(job_.set_up)) {
      Model unseen;
      TRACEFUSE_RETURN_IF_ERROR(Add(index, unseen));
      std::ranges::copy(builder_.graph().effects, std::back_inserter(model.set_up));
    }
    TRACEFUSE_ASSIGN_OR_RETURN(model.graph, builder_.FinishModel());
    return absl::OkStatus();
  }

 private:
  // A node for each thing that is not supported in `node` or in its subgraphs.
  void AddObstacles(const NodeInfo& node, std::set<int>& seen, Values& obstacles) {
    if (!node.obstacle.empty())
      obstacles.push_back(builder_.Unsupported(node.name, node.obstacle, {}, {Type()})[0]);
    for (const int index : node.subgraphs) {
      if (!seen.insert(index).second) continue;
      for (const NodeInfo& inner : job_.file.subgraphs[index].nodes)
        AddObstacles(inner, seen, obstacles);
    }
  }

  // A node that may write a variable is needed whether or not its results are.
  void StandIn(Instance& instance, const NodeInfo& node, const absl::Status& fault) {
    Values inputs;
    std::set<int> seen;
    AddObstacles(node, seen, inputs);
    bool may_act = node.outputs.empty();
    for (const int input : node.inputs) {
      if (input < 0) continue;
      if (instance.value(input)) inputs.push_back(instance.value(input));
      may_act = may_act || instance.graph().tensors[input].dtype == DType::kResource;
    }
    std::vector<Type> types;
    for (const int output : node.outputs) types.push_back(TypeOf(instance.graph().tensors[output]));
    const Values outputs = builder_.Faulty(node.name, node.op, fault, inputs, types);
    for (size_t i = 0; i < outputs.size(); ++i) instance.value(node.outputs[i]) = outputs[i];
    if (may_act) builder_.graph().effects.push_back(builder_.graph().nodes().back());
  }

  // Afterwards the graph's effects are this subgraph's, and its outputs wait for them.
  absl::Status Add(int index, Model& model) {
    builder_.graph().effects.clear();
    Instance instance(job_, index);
    const std::vector<TensorInfo>& tensors = instance.graph().tensors;
    for (const int input : instance.graph().inputs)
      instance.value(input) = builder_.NamedInput(tensors[input].name, TypeOf(tensors[input]));
    const auto names = [&](const std::vector<int>& indices) {
      std::vector<std::string> all;
      for (const int i : indices) all.push_back(i >= 0 ? tensors[i].name : "");
      return all;
    };
    for (const NodeInfo& node : instance.graph().nodes) {
      const absl::Status status = instance.Translate(node);
      if (job_.is_exhausted()) return status;
      if (!status.ok()) StandIn(instance, node, status);
      // The converter joins the names of the ops that it has fused, with the last one's first.
      model.file_nodes.push_back({node.name, node.op, names(node.inputs), names(node.outputs),
                                  node.attrs, node.name.substr(0, node.name.find(';'))});
    }
    for (const int output : instance.graph().outputs) {
      const std::vector<Node*>& effects = builder_.graph().effects;
      const auto wait = [&] {
        const Value y = instance.value(output) ? instance.value(output) : instance.Read(output);
        return effects.empty()
                   ? Values{y}
                   : builder_.Emit({.op = "Identity", .inputs = {y}, .control_inputs = effects});
      };
      if (instance.value(output) && effects.empty()) continue;
      TRACEFUSE_ASSIGN_OR_RETURN(const Values awaited,
                                 builder_.Translate(tensors[output].name, "output", wait));
      instance.value(output) = awaited[0];
    }
    for (int i = 0; i < tensors.size(); ++i) {
      if (instance.value(i)) model.tensors[tensors[i].name] = instance.value(i);
    }
    return absl::OkStatus();
  }

  Job job_;
  ImportBuilder builder_;
};

absl::StatusOr<Tensor> FirstValue(const Node& variable) {
  const Shape& shape = variable.attrs().Get<Shape>("shape");
  if (!variable.attrs().String("shared_name").starts_with(kStatePrefix) || !shape.is_static())
    return InvalidArgument("the model gives it no first value");
  return Tensor::Allocate(variable.attrs().Get<DType>("dtype"), shape.dims());
}

absl::StatusOr<Model> Import(const ModelSource& source) {
  TRACEFUSE_ASSIGN_OR_RETURN(const File file, File::Read(source));
  Model model{.format = "TFLite",
              .details = Cat(", schema ", file.version),
              .version = file.version,
              .read_variable = FirstValue};
  TRACEFUSE_RETURN_IF_ERROR(TopLevel(file).Build(model));
  std::ranges::sort(model.signatures, {}, &Signature::key);
  return model;
}

FormatOps Ops() {
  FormatOps format{"TensorFlow Lite"};
  for (const auto& [name, translation] : OpTable::Get().all()) format.ops.push_back(name);
  return format;
}

}  // namespace
}  // namespace tflite

Importer TfLiteImporter() {
  return {[](absl::string_view bytes) { return absl::ClippedSubstr(bytes, 4, 4) == "TFL3"; },
          tflite::Import, tflite::Ops};
}

}  // namespace tracefuse
