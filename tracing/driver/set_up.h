// Loading a model with its variables as TensorFlow's loader leaves them.
#pragma once

#include <string>

#include "graph/io/model.h"

namespace tracefuse {

// LoadModel, with a read_variable that gives each value as it is after the SavedModel's set-up op.
//
// That op runs when a variable that it writes is first asked for, and only the part that writes
// variables does. So a part that fills tables, or sets variables that no output needs, may hold
// ops that are not supported.
absl::StatusOr<Model> LoadAndSetUpModel(const std::string& path);

}  // namespace tracefuse
