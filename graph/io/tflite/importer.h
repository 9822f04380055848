// TensorFlow Lite (LiteRT) models.
#pragma once

#include "graph/io/importer.h"

namespace tracefuse {

Importer TfLiteImporter();

}  // namespace tracefuse
