// How the files in ops/ say what each of ONNX's ops is in public ops.
//
//   ops.Add("Elu(X) alpha", [](Operator& op) {
//     return Select(op[0] < 0, Expm1(op[0]) * op.Float("alpha", 1), op[0]);
//   });
//
// A signature has the op's name, after its domain if that is not the standard's. Then come its
// inputs, with `?` after one that may be left out and `*` after a last one that may repeat, and
// then all of its attributes. A node with any other input or attribute is refused.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/io/foreign/formulas.h"

namespace tracefuse::onnx {

// The value of a tensor's name.
struct Operand {
  Value value;
  int bits = 0;  // 2 or 4 if it holds integers that are narrower than their dtype.
  Value packed;  // For a constant of such integers: a vector of the bytes that store them.
};

// One node, as its rule sees it. A fault fails the rule.
class Operator {
 public:
  virtual ~Operator() = default;

  // An input that is left out is a default Value.
  Value operator[](size_t i) const { return i < inputs.size() ? inputs[i] : Value(); }
  bool Wants(size_t output) const { return output < wanted.size() && wanted[output]; }

  // An attribute without a fallback must be there.
  bool Has(const char* name) const { return attrs.Find(name) != nullptr; }
  int64_t Int(const char* name, std::optional<int64_t> fallback = {}) const;
  bool Flag(const char* name, bool fallback = false) const { return Int(name, fallback) != 0; }
  float Float(const char* name, std::optional<float> fallback = {}) const;
  std::string String(const char* name, const char* fallback = nullptr) const;
  // One of `choices`, of which the first is the default.
  std::string Choice(const char* name, std::initializer_list<const char*> choices) const;
  DType Type(const char* name, DType fallback = DType::kInvalid) const;
  // A list that is not there is empty.
  Dims Ints(const char* name) const;
  std::vector<float> Floats(const char* name) const;
  std::vector<std::string> Strings(const char* name) const;
  // For what was an attribute and is an input in later opsets: either of them, or nothing.
  Value IntsOrInput(const char* name, size_t input) const;

  virtual Operand TensorAttr(const char* name) const = 0;
  // Adds the nodes of a graph attribute to the current builder, and gives that graph's outputs.
  virtual Values Run(const char* name, const Values& arguments) const = 0;

  int64_t opset = 0;  // Of the op's own domain.
  Values inputs;
  std::vector<Operand> operands;  // The same, with what is known of narrow integers.
  AttrMap attrs;
  std::vector<bool> wanted;  // By output: whether the node names it.
  // A rule that makes narrow integers, or widens them, says so here. Otherwise a first result of
  // the first input's dtype has that input's bits.
  std::optional<Operand> narrow_result;
};

struct Translation {
  std::vector<std::string> inputs;
  std::vector<std::string> attrs;
  std::function<Values(Operator&)> rule;
  // Whether the rule sees 16-bit floats as float32, so that its results round only once.
  bool in_float32 = false;

  void InFloat32() { in_float32 = true; }
};

class OpTable {
 public:
  static const OpTable& Get();

  Translation& Add(absl::string_view signature, Value (*rule)(Operator&));
  Translation& Add(absl::string_view signature, Values (*rule)(Operator&));
  Translation& AddClosure(absl::string_view signature, std::function<Values(Operator&)> rule);

  const Translation* Find(const std::string& name) const;
  const std::map<std::string, Translation>& all() const { return ops_; }

 private:
  std::map<std::string, Translation> ops_;
};

// Calls each family's function, in ops/families.cc.
void AddFamilies(OpTable& ops);

// For each of `rank` axes: the element of `values` that `axes` gives it, or else `fill`. Without
// `axes`, the elements are for the first axes.
Values PerAxis(const Value& values, const Value& axes, int rank, const Input& fill);

}  // namespace tracefuse::onnx
