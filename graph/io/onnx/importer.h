// ONNX models.
#pragma once

#include "graph/io/importer.h"

namespace tracefuse {

Importer OnnxImporter();

}  // namespace tracefuse
