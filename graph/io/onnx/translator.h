// Turns ONNX's nodes into public ops in the current ImportBuilder, by the table of ops.
#pragma once

#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "graph/io/onnx/survey.h"
#include "graph/io/onnx/table.h"
#include "graph/io/onnx/tensors.h"

namespace tracefuse::onnx {

using Opsets = google::protobuf::RepeatedPtrField<schema::Opset>;

// The model's main graph, or one call of a function.
struct Frame {
  const Opsets* opsets = nullptr;
  std::map<std::string, const schema::Attribute*> attrs;  // The call's.
  std::string prefix;                                     // Of its nodes' names.
};

// The names of one graph's tensors. A graph in an attribute also sees those round it.
struct Scope {
  const Frame& frame;
  const Scope* outer = nullptr;
  absl::flat_hash_map<std::string, Operand> names;

  const Operand* Find(const std::string& name) const;
};

// The version that a frame uses of a domain. It fails if that is not supported.
absl::StatusOr<int64_t> OpsetOf(const Opsets& opsets, const std::string& domain);

// The attributes that are plain values. Tensors and graphs only have their kinds' names.
AttrMap PlainAttrs(const schema::Node& node);

// A constant in the current builder, with integers of 2 or 4 bits unpacked from it.
Operand ConstantOperand(const std::string& name, const StoredTensor& stored);

class Translator {
 public:
  Translator(const Functions& functions, TensorReader& reader)
      : functions_(functions), reader_(reader) {}

  // One operand for each of the node's outputs. A failure leaves the builder sound. Calls of the
  // model's functions are inlined.
  absl::StatusOr<std::vector<Operand>> Translate(const schema::Node& node, const Scope& scope);

  // Whether the loops' bodies, each translated until its types settle, have passed the limit.
  bool is_exhausted() const;

 private:
  class Call;
  void TranslateAll(const Nodes& nodes, Scope& scope);
  std::vector<Operand> Apply(const schema::Node& node, const Scope& scope);
  std::vector<Operand> Inline(const schema::Function& function, const Call& call);

  const Functions& functions_;
  TensorReader& reader_;
  int64_t translated_ = 0;
};

}  // namespace tracefuse::onnx
