// The names of TensorFlow Lite's ops, and their options as attrs.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "graph/ir/attr.h"
#include "proto/tflite_generated.h"

namespace tracefuse::tflite {

namespace schema = proto::tflite;

// "CONV_2D", or "custom." and a custom op's own name.
std::string OpName(const schema::OperatorCode& code);

struct Options {
  AttrMap attrs;           // Bools and enums are integers.
  int unknown_field = -1;  // The first that is set, and that we don't know.
};

// `verifier` is the one that has passed the model.
absl::StatusOr<Options> BuiltinOptions(const schema::Operator& node,
                                       flatbuffers::Verifier& verifier);

// The numbers and bools in a FlexBuffer's map, all as floats.
absl::StatusOr<AttrMap> CustomOptions(absl::string_view stored);

}  // namespace tracefuse::tflite
