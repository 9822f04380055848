#include "graph/io/stablehlo/translator.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/limits.h"
#include "graph/ir/describe.h"
#include "graph/ir/walk.h"

namespace tracefuse::stablehlo {
namespace {

// In bytes. It bounds the names that deep calls make.
constexpr size_t kLongestScope = 500;

using Kind = Attribute::Kind;

// No list of axes or paddings is longer.
constexpr int64_t kMaxAttributeElements = 2 * kMaxRank;

std::string KeyOf(const Operation& operation) {
  return operation.dialect == "vhlo" ? std::string(operation.name)
                                     : Cat(operation.dialect, ".", operation.name);
}

// "stablehlo.gather" for VHLO's gather_v2.
std::string DisplayName(const Operation& operation) {
  if (operation.dialect != "vhlo") return KeyOf(operation);
  return Cat("stablehlo.", operation.name.substr(0, operation.name.rfind("_v")));
}

bool IsReturn(const Operation& operation) {
  return operation.name == "return_v1" || KeyOf(operation) == "sdy.return";
}

// A node that makes the model's outputs be refused, with all others of its kind, if they need it.
Values Unsupported(NodeSpec spec, const Site& op, bool may_act) {
  Builder& builder = Builder::Current();
  for (const Value& input : op.inputs) spec.inputs.push_back(builder.Capture(input));
  Require(builder.status().ok());
  spec.types = op.types;
  if (may_act) spec.attrs.Set(kMayActAttr, true);
  Node* node = builder.graph().Add(std::move(spec));
  if (may_act) builder.graph().effects.push_back(node);
  return node->outputs();
}

}  // namespace

const OpTable& Rules() {
  static const OpTable* const kTable = [] {
    auto* table = new OpTable;
    for (const auto add :
         {AddElementwiseOps, AddMovementOps, AddIndexingOps, AddProductOps, AddReductionOps,
          AddWindowOps, AddSortingOps, AddControlFlowOps, AddLinearAlgebraOps, AddRandomOps}) {
      add(*table);
    }
    return table;
  }();
  return *kTable;
}

Site::Site(Translator& translator, const Operation& operation, absl::string_view attribute_names)
    : translator(translator), operation(operation), attribute_names_(attribute_names) {}

const Value& Site::operator[](size_t index) const {
  Require(index < inputs.size(), "it has only ", inputs.size(), " operands");
  return inputs[index];
}

const Type& Site::type(size_t result) const {
  Require(result < types.size(), "it has only ", types.size(), " results");
  return types[result];
}

const Attribute* Site::Find(absl::string_view name) const {
  AttributeTable& table = translator.table();
  const auto own = [&](absl::string_view wanted) -> const Attribute* {
    Cursor cursor(operation.properties);
    for (const absl::string_view each : absl::StrSplit(attribute_names_, ' ')) {
      if (cursor.rest().empty()) break;
      const uint64_t index = cursor.Number();
      if (each == wanted) return &table.AttributeAt(index);
    }
    return operation.dictionary ? table.Find(table.AttributeAt(*operation.dictionary), wanted)
                                : nullptr;
  };
  const Attribute* found = own(name);
  for (const char* holder :
       {"backend_config", "mhlo.backend_config", "mhlo.attributes", "composite_attributes"}) {
    const Attribute* dictionary = found == nullptr ? own(holder) : nullptr;
    if (dictionary != nullptr) found = table.Find(*dictionary, name);
  }
  return found;
}

const Attribute& Site::Get(absl::string_view name, Kind kind) const {
  const Attribute* found = Find(name);
  Require(found != nullptr && found->kind == kind, "its attribute '", name,
          "' is missing or of another kind");
  return *found;
}

int64_t Site::Int(absl::string_view name) const { return Get(name, Kind::kNumber).integer; }
absl::string_view Site::String(absl::string_view name) const {
  return Get(name, Kind::kString).text;
}

Dims Site::Ints(absl::string_view name) const {
  if (Find(name) == nullptr) return {};
  const Attribute& attribute = Get(name, Kind::kTensor);
  const int64_t count = ElementCount(attribute.type->tensors[0].shape.dims());
  Require(count <= kMaxAttributeElements, "its attribute '", name, "' is too long");
  const Tensor elements = translator.table().Elements(attribute);
  const Dims numbers = elements.rank() == 0 ? Dims(count, elements.IntAt(0)) : elements.ToInts();
  Require(std::ranges::all_of(numbers, [](int64_t n) { return n == static_cast<int32_t>(n); }),
          "its attribute '", name, "' is out of range: ", numbers);
  return numbers;
}

Dims Site::Axes(absl::string_view name, int rank) const {
  const Dims axes = Ints(name);
  for (const int64_t axis : axes) {
    Require(axis >= 0 && axis < rank && std::ranges::count(axes, axis) == 1, "its '", name,
            "' must be distinct axes below ", rank, ", but are ", axes);
  }
  return axes;
}

int Site::Axis(absl::string_view name, int rank) const { return tracefuse::Axis(Int(name), rank); }

const Region& Site::region(size_t index) const {
  Require(index < operation.regions.size(), "it has only ", operation.regions.size(), " regions");
  return operation.regions[index];
}

Values Site::Run(const Region& region, const Values& arguments) const {
  return translator.Run(region, arguments);
}

void OpTable::AddRule(absl::string_view names, absl::string_view attribute_names,
                      const Rule& rule) {
  for (const absl::string_view name : absl::StrSplit(names, ' '))
    entries_[name] = {attribute_names, rule};
}

const OpTable::Entry* OpTable::Find(absl::string_view name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

Value AsDeclared(const Value& x, const Type& declared) {
  const std::optional<Shape> shape = Refine(x.shape(), declared.shape);
  Require(shape && shape->has_rank() &&
              (x.dtype() == declared.dtype || declared.dtype == DType::kInvalid),
          "a value is ", x.type(), " where the module declares ", declared);
  return shape == x.shape() ? x : Call("EnsureShape", {x}, {{"shape", declared.shape}});
}

Translator::Translator(Module module, bool checks_shapes)
    : module_(std::move(module)), checks_shapes_(checks_shapes) {
  for (const Operation& operation : module_.body.operations) {
    Require(KeyOf(operation) != "func.func",
            "the module is not a portable artifact; write it with "
            "stablehlo.serialize_portable_artifact or jax.export");
    if (operation.dialect != "vhlo") continue;  // Such as a mesh of devices.
    Require(operation.name == "func_v1", "its functions are of the unknown kind '", operation.name,
            "'");
    const Site function(*this, operation,
                        "arg_attrs function_type res_attrs sym_name sym_visibility");
    const absl::string_view name = function.String("sym_name");
    Require(functions_.emplace(name, &function.region(0)).second, "two functions have the name '",
            name, "'");
  }
}

const Region& Translator::Function(absl::string_view name) const {
  const auto found = functions_.find(name);
  Require(found != functions_.end(), "the module has no function '", name, "'");
  return *found->second;
}

std::vector<Type> Translator::TypesOf(const std::vector<Definition>& definitions) const {
  std::vector<Type> types;
  for (const Definition& definition : definitions) {
    const std::vector<Type>& tensors = table().TypeAt(definition.type).tensors;
    types.insert(types.end(), tensors.begin(), tensors.end());
    Require(types.size() <= kMaxOutputsPerNode, "its values exceed the limit of ",
            kMaxOutputsPerNode);
  }
  return types;
}

void Translator::Bind(const std::vector<Definition>& definitions, const Values& tensors) {
  const std::vector<Type> types = TypesOf(definitions);
  Require(types.size() == tensors.size(), "there are ", tensors.size(),
          " values where the module declares ", types.size());
  size_t next = 0;
  for (const Definition& definition : definitions) {
    Values own;
    for (const Type& type : table().TypeAt(definition.type).tensors) {
      const Value& x = tensors[next++];
      own.push_back(x.dtype() == DType::kInvalid ? x : AsDeclared(x, type));
    }
    values_[definition.id] = std::move(own);
  }
}

Values Translator::Lookup(const std::vector<Definition>& definitions) const {
  Values tensors;
  for (const Definition& definition : definitions) {
    const auto found = values_.find(definition.id);
    RequireSound(found != values_.end() && tensors.size() <= kMaxOutputsPerNode);
    tensors.insert(tensors.end(), found->second.begin(), found->second.end());
  }
  return tensors;
}

std::optional<double> Translator::ScalarConstant(const Region& region, const Definition& value) {
  for (const Operation& operation : region.operations) {
    if (std::ranges::count(operation.results, value.id, &Definition::id) == 0) continue;
    if (operation.name != "constant_v1") return std::nullopt;
    const Tensor number =
        table().Elements(Site(*this, operation, "value").Get("value", Kind::kTensor));
    return number.size() == 1 ? std::optional(number.DoubleAt(0)) : std::nullopt;
  }
  const auto is_value = [&](const Definition& argument) { return argument.id == value.id; };
  if (std::ranges::any_of(region.arguments, is_value)) return std::nullopt;
  const Values outer = Lookup({value});
  return outer.size() == 1 ? Uniform(outer[0]) : std::nullopt;
}

int64_t Translator::device_count() const {
  int64_t count = 1;
  for (const char* name : {"mhlo.num_partitions", "mhlo.num_replicas"}) {
    const Attribute* found =
        module_.dictionary ? table().Find(table().AttributeAt(*module_.dictionary), name) : nullptr;
    if (found != nullptr) count = std::max(count, found->integer);
  }
  return count;
}

Values Translator::Run(const Region& region, const Values& arguments) {
  Require(++depth_ <= kMaxNesting, "calls and regions nest deeper than the limit of ", kMaxNesting,
          "; recursion is not supported");
  Bind(region.arguments, arguments);
  RequireSound(!region.operations.empty() && IsReturn(region.operations.back()));
  for (size_t i = 0; i + 1 < region.operations.size(); ++i) Translate(region.operations[i]);
  --depth_;
  return Lookup(region.operations.back().operands);
}

std::string Translator::NameFor(const std::string& stem) {
  const int earlier = name_counts_[stem]++;
  return earlier == 0 ? stem : Cat(stem, "_", earlier);
}

void Translator::Translate(const Operation& operation) {
  Require(++translated_ <= kMaxNodes, "with its calls inlined, the module exceeds the limit of ",
          kMaxNodes, " ops");
  const OpTable::Entry* entry = Rules().Find(KeyOf(operation));
  Site op(*this, operation, entry != nullptr ? entry->attribute_names : "");
  const Place place = table().PlaceAt(operation.location);
  NodeSpec subject{
      .op = entry != nullptr ? DisplayName(operation) : Cat(operation.dialect, ".", operation.name),
      .location = ForeignLocation(
          Cat(DisplayName(operation), place.line.empty() ? "" : " at ", place.line))};
  subject.name = NameFor(scope_ + (place.name.empty() ? DisplayName(operation) : place.name));
  // JAX names a function's ops from that function on, so they take their call's scope.
  const size_t outer_length = scope_.size();
  if (operation.name == "call_v1" && !place.name.empty() && subject.name.size() < kLongestScope)
    scope_ = subject.name + "/";

  const auto translate = [&] {
    op.inputs = Lookup(operation.operands);
    op.types = TypesOf(operation.results);
    // An op without a rule may do anything, unless it says otherwise or only gives results.
    bool may_act =
        operation.results.empty() || table().TypeAt(operation.results.back().type).is_token;
    if (entry != nullptr && absl::StartsWith(operation.name, "custom_call")) {
      const std::string target = Cat("@", op.String("call_target_name"));
      subject.op += " " + target;
      subject.location.insert(DisplayName(operation).size() + 1, " " + target);
      entry = Rules().Find(target);
      may_act = op.Int("has_side_effect") != 0;
    }
    for (const auto* definitions : {&operation.operands, &operation.results}) {
      for (const Definition& definition : *definitions) {
        const std::string& obstacle = table().TypeAt(definition.type).obstacle;
        if (entry == nullptr || obstacle.empty()) continue;
        subject.op += " of " + obstacle;
        entry = nullptr;
      }
    }
    Bind(operation.results, entry != nullptr ? entry->rule(op) : Unsupported(subject, op, may_act));
  };
  Require(Builder::Current().Guard(translate, &subject));
  scope_.resize(outer_length);
}

}  // namespace tracefuse::stablehlo
