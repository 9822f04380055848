// ONNX models.
#pragma once

#include <string>
#include <vector>

#include "graph/io/importer.h"

namespace tracefuse {

Importer OnnxImporter();

// The ops that it translates, in order. One outside the standard has its domain before its name.
std::vector<std::string> OnnxOps();

}  // namespace tracefuse
