#include "graph/ops/define.h"

#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "graph/ir/signature.h"

namespace tracefuse {
namespace {

template <typename T>
std::vector<T> One(T element) {
  std::vector<T> list;
  list.push_back(std::move(element));
  return list;
}

}  // namespace

OpDefiner& OpDefiner::SetShape(std::function<tracefuse::Shape(Op)> rule) {
  return SetShape(std::function<Types(Op)>(
      [rule = std::move(rule)](Op op) { return One(Type{.shape = rule(op)}); }));
}

OpDefiner& OpDefiner::SetShape(std::function<Type(Op)> rule) {
  return SetShape(
      std::function<Types(Op)>([rule = std::move(rule)](Op op) { return One(rule(op)); }));
}

OpDefiner& OpDefiner::SetShape(std::function<Types(Op)> rule) {
  def_.shape_rule = std::move(rule);
  return *this;
}

OpDefiner& OpDefiner::SetLower(std::function<Value(Op)> rule) {
  return SetLower(Decomposition([rule = std::move(rule)](Op op) { return One(rule(op)); }));
}

OpDefiner& OpDefiner::SetLower(std::function<Values(Op)> rule) {
  def_.decomposition = std::move(rule);
  return *this;
}

OpDefiner& OpDefiner::SetGradient(std::function<Value(Op, Value, Value)> rule) {
  return SetGradient(std::function<Values(Op, Value, Value)>(
      [rule = std::move(rule)](Op op, const Value& y, const Value& dy) {
        return One(rule(op, y, dy));
      }));
}

OpDefiner& OpDefiner::SetGradient(std::function<Values(Op, Value, Value)> rule) {
  def_.gradient = [rule = std::move(rule)](Op op, const Values& ys, const Values& dys) {
    Values gradients = rule(op, ys[0], dys[0]);
    gradients.resize(op.inputs.size());
    return gradients;
  };
  return *this;
}

OpDefiner& OpDefiner::Batch(BatchingRule rule) {
  def_.batching = std::move(rule);
  return *this;
}

OpDefiner& OpDefiner::Host(HostKernel kernel) {
  def_.host_kernel = std::move(kernel);
  return *this;
}

OpDefiner& OpDefiner::Update(UpdateRule rule) {
  def_.update = std::move(rule);
  return Stateful().HasEffect();
}

OpDefiner& OpDefiner::Like(const OpDefiner& other) {
  OpDef copy = other.def_;
  copy.name = std::move(def_.name);
  copy.inputs = std::move(def_.inputs);
  copy.outputs = std::move(def_.outputs);
  copy.attrs = std::move(def_.attrs);
  copy.defaults = std::move(def_.defaults);
  def_ = std::move(copy);
  return *this;
}

OpDefiner OpLibrary::Define(absl::string_view signature) {
  absl::StatusOr<OpDef> def = ParseSignature(signature);
  // Only our own text gets here, so every test fails on such a fault.
  if (!def.ok()) throw std::logic_error(std::string(def.status().message()));
  return OpDefiner(*defs_.emplace_back(std::make_unique<OpDef>(*std::move(def))));
}

OpDefiner OpLibrary::Define(absl::string_view name, absl::string_view rest) {
  return Define(absl::StrCat(name, rest));
}

}  // namespace tracefuse
