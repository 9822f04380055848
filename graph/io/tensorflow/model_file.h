// Finding a model's file, telling its format from its content, and parsing it. Internal to
// graph/io.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "graph/io/tensorflow/model.h"
#include "proto/saved_model.pb.h"

namespace tracefuse {

struct ModelFile {
  std::string path;
  ModelFormat format = ModelFormat::kGraphDef;
  bool is_text = false;
  // For a SavedModel, the graph that serves. A GraphDef is wrapped in one.
  proto::MetaGraphDef meta_graph;
};

absl::StatusOr<ModelFile> ParseModelFile(absl::string_view bytes);
// `path` may also be a SavedModel's folder, or the parent of numbered versions of one.
absl::StatusOr<ModelFile> ReadModelFile(const std::string& path);

}  // namespace tracefuse
