// Finding a model's file, telling its format from its content, and parsing it. Internal to
// graph/io.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "proto/saved_model.pb.h"

namespace tracefuse {

enum class ModelFormat { kGraphDef, kMetaGraphDef, kSavedModel };

struct ModelFile {
  std::string path;
  ModelFormat format = ModelFormat::kGraphDef;
  bool is_text = false;
  // For a SavedModel, the graph that serves. A GraphDef is wrapped in one.
  proto::MetaGraphDef meta_graph;
};

absl::StatusOr<ModelFile> ParseModelFile(absl::string_view bytes);

}  // namespace tracefuse
