// From a model's graphs to what its library shows: the ports of each entry, and the state's layout.
#pragma once

#include <string>

#include "codegen/aot/interface.h"
#include "codegen/library.h"

namespace tracefuse::aot {

// Fills in the library's entries and state. Gives the first state, without the zeros at its end.
absl::StatusOr<std::string> Describe(absl::Span<const LibraryModel> models, Interface& library);

}  // namespace tracefuse::aot
