// How the files in ops/ say what each of TensorFlow Lite's ops is in public ops.
//
//   ops.Add("ADD", 2, [](Operator& op) { return op.Activated(op[0] + op[1]); });
//
// A rule sees real numbers where a tensor is quantised, and its results are rounded to the levels
// of theirs. So each op has one rule for floats, int8, 16x8 and weights alone.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "graph/io/foreign/formulas.h"
#include "graph/io/tflite/file.h"

namespace tracefuse::tflite {

// One node, as its rule sees it. A fault fails the rule.
class Operator {
 public:
  virtual ~Operator() = default;

  // An input that is left out is a default Value. Integers wider than 16 bits stay as they are.
  Value operator[](size_t i) const;
  // The same for an input whatever its width, and for all of them.
  Value Real(size_t i) const;
  Values All() const;
  // The input as the file has it. A variable's handle is its name, as a constant string.
  Value Stored(size_t i) const { return i < stored.size() ? stored[i] : Value(); }
  const TensorInfo& Info(size_t i) const;
  const TensorInfo& Result(size_t i = 0) const;

  int64_t Int(const char* name) const { return node->attrs.Int(name); }
  bool Flag(const char* name) const { return Int(name) != 0; }
  float Float(const char* name) const { return node->attrs.Float(name); }
  // `x` after the activation that is fused into the op.
  Value Activated(const Value& x) const;

  // Adds the nodes of the subgraph that an option names to the current builder.
  virtual Values Run(const char* option, const Values& arguments) const = 0;
  // Has the model's loader run that subgraph once.
  virtual void RunAtSetUp(const char* option) const = 0;
  virtual Value ConstantAt(int tensor) const = 0;

  const Subgraph* graph = nullptr;
  const NodeInfo* node = nullptr;
  Values stored;
  bool sees_stored = false;
};

// The real numbers that a quantised tensor's stand for, and those nearest to `real`.
Value RealOf(const Value& stored, const Scaling& scaling);
Value StoredOf(const Value& real, const TensorInfo& tensor);

// Variables that start with this name's prefix hold an op's state, and start as zeros.
inline constexpr char kStatePrefix[] = "state of ";
// These run after everything that has an effect so far.
Value ReadVariable(const std::string& name, const Type& type);
void AssignVariable(const std::string& name, const Value& value);

struct Translation {
  int inputs = 0;  // How many it cannot do without.
  std::function<Values(Operator&)> rule;
  // Whether the op only moves elements, so that its rule sees them as they are stored.
  bool sees_stored = false;

  void Moves() { sees_stored = true; }
};

class OpTable {
 public:
  static const OpTable& Get();

  Translation& Add(const std::string& name, int inputs, Value (*rule)(Operator&));
  Translation& Add(const std::string& name, int inputs, Values (*rule)(Operator&));
  // The op is one of TensorFlow's with the same inputs.
  Translation& AddSame(const std::string& name, int inputs, const char* op,
                       AttrMap (*attrs)(Operator&) = nullptr);

  const std::map<std::string, Translation>& all() const { return ops_; }

 private:
  std::map<std::string, Translation> ops_;
};

const Translation* FindTranslation(const std::string& op);

// Each is defined in the file of its name in ops/.
void AddArithmeticOps(OpTable& ops);
void AddArrayOps(OpTable& ops);
void AddLayerOps(OpTable& ops);
void AddRecurrentOps(OpTable& ops);
void AddControlFlowOps(OpTable& ops);
void AddDetectionOps(OpTable& ops);

}  // namespace tracefuse::tflite
