// Importing a GraphDef, a MetaGraphDef or a SavedModel.
#pragma once

#include "graph/io/importer.h"

namespace tracefuse {

// Its files have no mark of their own, so it recognises every file.
Importer TensorFlowImporter();

// The file that `path` stands for if it names a SavedModel's folder, the parent of numbered
// versions of one, or a checkpoint. Any other path stands for itself.
absl::StatusOr<std::string> FindModelFile(const std::string& path);

}  // namespace tracefuse
