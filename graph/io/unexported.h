// Frameworks' own files, which hold weights but no graph that we can read.
#pragma once

#include "graph/io/importer.h"

namespace tracefuse {

// Refuses such a file, with the line of Python that exports its model to a format that we read.
absl::Status RefuseUnexported(const ModelSource& source);

}  // namespace tracefuse
