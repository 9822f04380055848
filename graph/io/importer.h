// What each format's folder gives graph/io/model.cc, which lists them.
#pragma once

#include <memory>
#include <string>

#include "graph/io/model.h"

namespace tracefuse {

struct ModelSource {
  std::string path;  // Empty for a model in memory, which has no files beside it.
  absl::string_view bytes;
  // Keeps the bytes alive, so that weights can be views of them. If null, they must be copied.
  std::shared_ptr<const void> owner;
};

struct Importer {
  // Whether the file is of this format, though perhaps damaged or cut short.
  bool (*recognizes)(absl::string_view bytes);
  // Builds a graph of public ops.
  absl::StatusOr<Model> (*import)(const ModelSource& source);
  // For a format with ops of its own: those that it translates.
  FormatOps (*ops)() = nullptr;
};

}  // namespace tracefuse
