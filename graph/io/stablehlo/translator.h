// Turns a module's operations into public ops, with one rule for each:
//
//   table.Add("transpose_v1", "permutation", [](const Site& op) {
//     return Transposed(op[0], op.Ints("permutation"));
//   });
//
// Calls are inlined, and tuples are taken apart into their tensors. Every rank is known, but a dim
// may not be.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/io/stablehlo/arrays.h"
#include "graph/io/stablehlo/bytecode.h"

namespace tracefuse::stablehlo {

class Translator;

// One operation, as its rule sees it. What it lacks, or has in another form, fails the rule.
class Site {
 public:
  Site(Translator& translator, const Operation& operation, absl::string_view attribute_names);

  const Value& operator[](size_t index) const;
  // The first result's declared dtype and dims.
  DType dtype() const { return type(0).dtype; }
  const Dims& dims() const { return type(0).shape.dims(); }
  const Type& type(size_t result) const;

  // The op's attribute, an annotation of it, or an entry of a dictionary that configures it.
  const Attribute* Find(absl::string_view name) const;
  const Attribute& Get(absl::string_view name, Attribute::Kind kind) const;
  int64_t Int(absl::string_view name) const;
  // Empty for an attribute that only later versions of the op have.
  Dims Ints(absl::string_view name) const;
  // Distinct axes of a tensor of this rank.
  Dims Axes(absl::string_view name, int rank) const;
  int Axis(absl::string_view name, int rank) const;
  absl::string_view String(absl::string_view name) const;

  const Region& region(size_t index) const;
  // Translates a region of this op, or a function's body, in the current builder.
  Values Run(const Region& region, const Values& arguments) const;

  Translator& translator;
  const Operation& operation;
  Values inputs;
  std::vector<Type> types;  // Declared, for each tensor of the results.

 private:
  absl::string_view attribute_names_;
};

class OpTable {
 public:
  using Rule = std::function<Values(const Site&)>;
  struct Entry {
    absl::string_view attribute_names;
    Rule rule;
  };

  // `names` are VHLO's, those of other dialects with their prefix, or "@target" for a custom call.
  // `attribute_names` are all of the op's own, in alphabetical order, as the bytecode has them.
  // Spaces separate both.
  template <typename Function>
  void Add(absl::string_view names, absl::string_view attribute_names, Function rule) {
    AddRule(names, attribute_names, [rule](const Site& op) { return Values{rule(op)}; });
  }
  const Entry* Find(absl::string_view name) const;

 private:
  void AddRule(absl::string_view names, absl::string_view attribute_names, const Rule& rule);

  absl::flat_hash_map<std::string, Entry> entries_;
};

// Every family's rules.
const OpTable& Rules();

// For use in a rule.
class Translator {
 public:
  Translator(Module module, bool checks_shapes);

  AttributeTable& table() const { return *module_.table; }
  const std::string& producer() const { return module_.producer; }
  // How many devices the module was written for.
  int64_t device_count() const;
  bool checks_shapes() const { return checks_shapes_; }

  const Region& Function(absl::string_view name) const;
  // The tensors that these arguments or results are made of.
  std::vector<Type> TypesOf(const std::vector<Definition>& definitions) const;
  // The number that a value of `region` holds, if it is a constant of that region or of one round
  // it. The region need not have run.
  std::optional<double> ScalarConstant(const Region& region, const Definition& value);
  Values Run(const Region& region, const Values& arguments);

 private:
  void Bind(const std::vector<Definition>& definitions, const Values& tensors);
  Values Lookup(const std::vector<Definition>& definitions) const;
  void Translate(const Operation& operation);
  std::string NameFor(const std::string& stem);

  Module module_;
  bool checks_shapes_;
  absl::flat_hash_map<absl::string_view, const Region*> functions_;
  absl::flat_hash_map<size_t, Values> values_;
  absl::flat_hash_map<std::string, int> name_counts_;
  std::string scope_;  // Of the call that is being inlined, with its slash.
  int64_t translated_ = 0;
  int depth_ = 0;
};

// `x`, with what `declared` adds to its shape. It fails the rule if they contradict each other.
Value AsDeclared(const Value& x, const Type& declared);

// The families of rules, each in the file of its name under ops/.
void AddElementwiseOps(OpTable& table);
void AddMovementOps(OpTable& table);
void AddIndexingOps(OpTable& table);
void AddProductOps(OpTable& table);
void AddReductionOps(OpTable& table);
void AddWindowOps(OpTable& table);
void AddSortingOps(OpTable& table);
void AddControlFlowOps(OpTable& table);
void AddLinearAlgebraOps(OpTable& table);
void AddRandomOps(OpTable& table);

}  // namespace tracefuse::stablehlo
