#include "graph/io/onnx/translator.h"

#include <algorithm>

#include "graph/base/limits.h"
#include "graph/io/foreign/import_builder.h"
#include "graph/io/foreign/quantized.h"
#include "graph/ops/precision.h"

namespace tracefuse::onnx {
namespace {

struct Domain {
  const char* name;
  int64_t newest;
};
constexpr Domain kDomains[] = {{"", 29}, {"com.microsoft", 1}, {"ai.onnx.preview", 1}};

// Before opset 7, these ops had another meaning with no attribute to show it. Any other op either
// had the same, or is refused for an attribute that has gone since.
constexpr int64_t kFirstWholeOpset = 7;
constexpr absl::string_view kChangedOps[] = {
    "BatchNormalization", "Dropout", "GRU", "LSTM", "PRelu", "RNN", "Selu", "Upsample"};

// The oldest files do not state an attribute's type.
Attr PlainValue(const schema::Attribute& attr) {
  enum Kind : uint8_t { kFloat = 1, kInt = 2, kString = 3, kFloats = 6, kInts = 7, kStrings = 8 };
  const auto is = [&](Kind kind, bool is_set) {
    return attr.type() != 0 ? attr.type() == kind : is_set;
  };
  if (is(kFloat, attr.has_f())) return attr.f();
  if (is(kInt, attr.has_i())) return attr.i();
  if (is(kString, attr.has_s())) return attr.s();
  if (is(kFloats, !attr.floats().empty()))
    return std::vector<float>(attr.floats().begin(), attr.floats().end());
  if (is(kInts, !attr.ints().empty())) return Dims(attr.ints().begin(), attr.ints().end());
  if (is(kStrings, !attr.strings().empty()))
    return std::vector<std::string>(attr.strings().begin(), attr.strings().end());
  return FunctionAttr{attr.has_g() ? "graph" : "tensor"};
}

const Operand& Named(const Scope& scope, const std::string& name) {
  const Operand* operand = scope.Find(name);
  Require(operand != nullptr, "the tensor '", name, "' does not exist");
  return *operand;
}

}  // namespace

const Operand* Scope::Find(const std::string& name) const {
  const auto found = names.find(name);
  return found != names.end() ? &found->second : outer != nullptr ? outer->Find(name) : nullptr;
}

absl::StatusOr<int64_t> OpsetOf(const Opsets& opsets, const std::string& domain) {
  const auto is_it = [&](const std::string& other) {
    return QualifiedName(other, "") == QualifiedName(domain, "");
  };
  const auto known = std::ranges::find_if(kDomains, is_it, &Domain::name);
  const auto used = std::ranges::find_if(opsets, is_it, &schema::Opset::domain);
  const std::string name = domain.empty() ? "ai.onnx" : domain;
  if (known == std::end(kDomains) || used == opsets.end())
    return InvalidArgument("the model does not say which opset of ", name, " it uses");
  if (used->version() >= 1 && used->version() <= known->newest) return used->version();
  return absl::UnimplementedError(Cat("opset ", used->version(), " of ", name,
                                      " is not supported; export the model with one up to ",
                                      known->newest));
}

AttrMap PlainAttrs(const schema::Node& node) {
  AttrMap attrs;
  for (const schema::Attribute& attr : node.attribute()) attrs.Set(attr.name(), PlainValue(attr));
  return attrs;
}

Operand ConstantOperand(const std::string& name, const StoredTensor& stored) {
  const Value data = name.empty() ? Constant(stored.data)
                                  : ImportBuilder::Current().NamedConstant(name, stored.data);
  const auto& [type_name, dtype, bits] = stored.type;
  return bits == 0 ? Operand{data}
                   : Operand{UnpackedTensor(data, bits, dtype, stored.dims), bits, data};
}

// A node with its inputs and attributes looked up.
class Translator::Call : public Operator {
 public:
  Call(Translator& translator, const schema::Node& node, const Scope& scope)
      : name(scope.frame.prefix + NameOf(node)), scope(scope), translator_(translator) {
    for (const std::string& input : node.input()) {
      operands.push_back(input.empty() ? Operand() : Named(scope, input));
      inputs.push_back(operands.back().value);
    }
    for (const std::string& output : node.output()) wanted.push_back(!output.empty());
    for (const schema::Attribute& attr : node.attribute()) {
      const schema::Attribute* given = &attr;
      if (!attr.ref_attr_name().empty()) {
        const auto found = scope.frame.attrs.find(attr.ref_attr_name());
        if (found == scope.frame.attrs.end()) continue;
        given = found->second;
        Require(!given->has_g(), "a graph as a function's attribute is not supported");
      }
      Require(stored.emplace(attr.name(), given).second, "it has the attribute '", attr.name(),
              "' twice");
      attrs.Set(attr.name(), PlainValue(*given));
    }
  }

  Operand TensorAttr(const char* attr_name) const override {
    const schema::Attribute& attr = Stored(attr_name);
    TensorReader& reader = translator_.reader_;
    return ConstantOperand("", OrFail(attr.has_sparse_tensor() ? reader.Read(attr.sparse_tensor())
                                                               : reader.Read(attr.t())));
  }

  Values Run(const char* attr_name, const Values& arguments) const override {
    const schema::Graph& graph = Stored(attr_name).g();
    Scope inner{scope.frame, &scope};
    TensorReader& reader = translator_.reader_;
    for (const schema::Tensor& tensor : graph.initializer())
      inner.names[tensor.name()] = ConstantOperand(tensor.name(), OrFail(reader.Read(tensor)));
    for (const schema::SparseTensor& tensor : graph.sparse_initializer())
      inner.names[tensor.values().name()] = ConstantOperand("", OrFail(reader.Read(tensor)));
    // The oldest files also list the initializers as inputs.
    const auto is_initializer = [&](const auto& input) {
      return inner.names.contains(input.name());
    };
    Require(graph.input_size() >= arguments.size() &&
                std::all_of(graph.input().begin() + arguments.size(), graph.input().end(),
                            is_initializer),
            "its '", attr_name, "' takes ", graph.input_size(), " inputs, but gets ",
            arguments.size());
    for (int i = 0; i < arguments.size(); ++i) inner.names[graph.input(i).name()] = {arguments[i]};
    translator_.TranslateAll(graph.node(), inner);
    Values results;
    for (const schema::ValueInfo& output : graph.output()) {
      results.push_back(Named(inner, output.name()).value);
      Require(static_cast<bool>(results.back()), "an empty optional cannot leave its '", attr_name,
              "'");
    }
    return results;
  }

  const std::string name;
  const Scope& scope;
  std::map<std::string, const schema::Attribute*> stored;

 private:
  const schema::Attribute& Stored(const char* attr_name) const {
    Require(stored.contains(attr_name), "it lacks the attribute '", attr_name, "'");
    return *stored.at(attr_name);
  }

  Translator& translator_;
};

void Translator::TranslateAll(const Nodes& nodes, Scope& scope) {
  for (const schema::Node* node : OrFail(InOrder(nodes))) {
    const std::vector<Operand> results = OrLeave(Translate(*node, scope));
    for (int i = 0; i < node->output_size(); ++i) scope.names[node->output(i)] = results[i];
  }
}

std::vector<Operand> Translator::Inline(const schema::Function& function, const Call& call) {
  Frame frame{function.opset_import().empty() ? call.scope.frame.opsets : &function.opset_import(),
              call.stored, call.name + "/"};
  for (const schema::Attribute& attr : function.attribute_proto())
    frame.attrs.emplace(attr.name(), &attr);
  Require(call.inputs.size() <= function.input_size(), "the function takes ", function.input_size(),
          " inputs, but gets ", call.inputs.size());
  Scope inner{frame};
  for (int i = 0; i < function.input_size(); ++i)
    inner.names[function.input(i)] = i < call.operands.size() ? call.operands[i] : Operand();
  TranslateAll(function.node(), inner);
  std::vector<Operand> results;
  for (const std::string& output : function.output()) results.push_back(Named(inner, output));
  return results;
}

std::vector<Operand> Translator::Apply(const schema::Node& node, const Scope& scope) {
  for (const Obstacle& obstacle : functions_.OwnObstacles(node))
    Require(false, obstacle.what, " is not supported");
  Call call(*this, node, scope);
  if (const schema::Function* function = functions_.Called(node)) return Inline(*function, call);

  const Translation& translation = *OpTable::Get().Find(OpOf(node));
  call.opset = OrFail(OpsetOf(*scope.frame.opsets, node.domain()));
  Require(call.opset >= kFirstWholeOpset || std::ranges::count(kChangedOps, OpOf(node)) == 0,
          "it is supported from opset ", kFirstWholeOpset, " on, but the model has ", call.opset);
  for (size_t i = 0; i < translation.inputs.size(); ++i) {
    const std::string& input = translation.inputs[i];
    Require(call[i] || input.find('?') != std::string::npos, "it lacks the input '", input, "'");
  }
  for (const Value& input : call.inputs) {
    Require(!input || input.dtype() != DType::kInvalid,
            "the file does not give the type of an input that comes from an unsupported op");
  }
  const DType dtype = call[0].dtype();
  const bool widens = translation.in_float32 && ComputeDType(dtype) != dtype;
  if (widens) std::ranges::transform(call.inputs, call.inputs.begin(), Widened);
  std::vector<Operand> results;
  for (const Value& result : translation.rule(call)) {
    // Like ONNX Runtime on a CPU, it need not round between two ops that compute in float32.
    const bool narrows = widens && result.dtype() == DType::kFloat32;
    results.push_back(
        {narrows ? tracefuse::Call("Cast", {result}, {{"DstT", dtype}, {kMayStayWideAttr, true}})
                 : result});
  }
  if (call.narrow_result) {
    results[0] = {results[0].value, call.narrow_result->bits, call.narrow_result->packed};
  } else if (!results.empty() && call[0] && results[0].value.dtype() == dtype) {
    results[0].bits = call.operands[0].bits;
  }
  return results;
}

absl::StatusOr<std::vector<Operand>> Translator::Translate(const schema::Node& node,
                                                           const Scope& scope) {
  std::vector<Operand> results;
  const auto rule = [&] {
    ++translated_;
    Require(!is_exhausted(), "the nesting of loops exceeds the limit of ", kMaxNodes, " nodes");
    results = Apply(node, scope);
    for (size_t i = results.size(); i < node.output_size(); ++i)
      Require(node.output(i).empty(), "its output ", i, " is not supported");
    results.resize(node.output_size());
    Values values;
    for (const Operand& result : results) values.push_back(result.value);
    return values;
  };
  TRACEFUSE_ASSIGN_OR_RETURN(
      const Values own,
      ImportBuilder::Current().Translate(scope.frame.prefix + NameOf(node), OpOf(node), rule));
  for (size_t i = 0; i < own.size(); ++i) results[i].value = own[i];
  return results;
}

bool Translator::is_exhausted() const { return translated_ > kMaxNodes; }

}  // namespace tracefuse::onnx
