#include "graph/io/tensorflow/model_file.h"

#include <fnmatch.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/limits.h"
#include "graph/base/status.h"
#include "graph/base/suggest.h"
#include "graph/io/tensorflow/importer.h"

namespace tracefuse {
namespace {

namespace fs = std::filesystem;
namespace pb = google::protobuf;

constexpr char kOnlyValues[] =
    "which holds the values of variables but no graph; give the .meta file that was saved with "
    "it, or the SavedModel's folder";

// In binary, the tag of a node's op, of a graph and of a schema version are all control bytes.
bool IsText(absl::string_view bytes) {
  return std::ranges::none_of(bytes.substr(0, 4096), [](char c) {
    return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c);
  });
}

// The first field tells which message a text holds.
ModelFormat TextFormatOf(absl::string_view text) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (line.empty() || line[0] == '#') continue;
    const auto starts = [&](const char* field) { return absl::StartsWith(line, field); };
    if (starts("saved_model_schema_version") || starts("meta_graphs"))
      return ModelFormat::kSavedModel;
    if (std::ranges::any_of(std::array{"meta_info_def", "graph_def", "saver_def", "collection_def",
                                       "signature_def"},
                            starts))
      return ModelFormat::kMetaGraphDef;
    break;
  }
  return ModelFormat::kGraphDef;
}

// Protobuf's message for an unknown field names our own schema, and suggests nothing.
std::string Reworded(const std::string& message) {
  const std::vector<std::string> parts = absl::StrSplit(message, '"');
  if (parts.size() != 5 || parts[2] != " has no field named ") return message;
  const pb::Descriptor* type =
      pb::DescriptorPool::generated_pool()->FindMessageTypeByName(parts[1]);
  if (type == nullptr) return message;
  std::vector<absl::string_view> fields;
  for (int i = 0; i < type->field_count(); ++i) fields.push_back(type->field(i)->name());
  const std::string hint = DidYouMean(parts[3], fields);
  return Cat(type->name(), " has no field '", parts[3], "'",
             hint.empty() ? "; if a newer TensorFlow wrote it, save the model in binary" : hint);
}

class FirstError : public pb::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    status.Update(
        InvalidArgument("line ", line + 1, ", column ", column + 1, ": ", Reworded(message)));
  }
  absl::Status status;
};

absl::Status ParseMessage(absl::string_view bytes, bool is_text, pb::Message& message) {
  const int size = static_cast<int>(bytes.size());
  if (!is_text) {
    if (message.ParseFromArray(bytes.data(), size)) return absl::OkStatus();
    return InvalidArgument(
        "the file is truncated or damaged, or is not a GraphDef, MetaGraphDef or SavedModel");
  }
  FirstError errors;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.SetRecursionLimit(kMaxNesting);
  pb::io::ArrayInputStream stream(bytes.data(), size);
  if (!parser.Parse(&stream, &message)) errors.status.Update(InvalidArgument("bad syntax"));
  return errors.status;
}

// Of several graphs, the one tagged for serving and for nothing else, such as a GPU.
absl::Status TakeServingGraph(proto::SavedModel& model, proto::MetaGraphDef& out) {
  std::vector<std::string> tag_sets;
  for (proto::MetaGraphDef& graph : *model.mutable_meta_graphs()) {
    tag_sets.push_back(absl::StrJoin(graph.meta_info_def().tags(), "+"));
    if (tag_sets.back() == "serve" || model.meta_graphs_size() == 1) {
      out = std::move(graph);
      return absl::OkStatus();
    }
  }
  if (tag_sets.empty()) return absl::OkStatus();
  return InvalidArgument("none of the SavedModel's graphs has just the tag 'serve'; they have ",
                         absl::StrJoin(tag_sets, ", "));
}

absl::StatusOr<ModelFile> ParseAs(ModelFormat format, absl::string_view bytes, bool is_text) {
  ModelFile file{.format = format, .is_text = is_text};
  if (format == ModelFormat::kSavedModel) {
    proto::SavedModel model;
    TRACEFUSE_RETURN_IF_ERROR(ParseMessage(bytes, is_text, model));
    TRACEFUSE_RETURN_IF_ERROR(TakeServingGraph(model, file.meta_graph));
  } else if (format == ModelFormat::kMetaGraphDef) {
    TRACEFUSE_RETURN_IF_ERROR(ParseMessage(bytes, is_text, file.meta_graph));
  } else {
    TRACEFUSE_RETURN_IF_ERROR(ParseMessage(bytes, is_text, *file.meta_graph.mutable_graph_def()));
  }
  // Another message can parse as a graph by chance, but its nodes then have no proper op.
  const auto& nodes = file.meta_graph.graph_def().node();
  if (nodes.empty() || (!is_text && (nodes[0].op().empty() || !IsText(nodes[0].op()) ||
                                     absl::ascii_isspace(nodes[0].op()[0])))) {
    return InvalidArgument(
        "the file holds no nodes: it is not a GraphDef, MetaGraphDef or SavedModel");
  }
  return file;
}

absl::StatusOr<std::string> SavedModelIn(const fs::path& folder) {
  std::error_code error;
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (fs::exists(folder / name, error)) return (folder / name).string();
  }
  return InvalidArgument("the folder '", folder.string(), "' has no saved_model.pb");
}

// The prefix of the checkpoint that `path` would be the name, the index or a shard of.
std::optional<std::string> CheckpointNamedBy(const std::string& path) {
  if (path.ends_with(".index")) return std::string(absl::StripSuffix(path, ".index"));
  if (fnmatch("*.data-[0-9]*-of-*[0-9]", path.c_str(), 0) == 0)
    return path.substr(0, path.rfind(".data-"));
  std::error_code error;
  return fs::exists(path, error) ? std::nullopt : std::optional(path);
}

}  // namespace

absl::StatusOr<std::string> FindModelFile(const std::string& path) {
  std::error_code error;
  // A checkpoint's name, or any of its files, stands for the graph beside it.
  if (const std::optional<std::string> prefix = CheckpointNamedBy(path)) {
    if (fs::exists(*prefix + ".meta", error)) return *prefix + ".meta";
    if (!path.ends_with(".index") && fs::exists(*prefix + ".index", error))
      return InvalidArgument("'", path, "' belongs to a checkpoint, ", kOnlyValues);
  }
  if (!fs::is_directory(path, error)) return path;
  absl::StatusOr<std::string> file = SavedModelIn(path);
  if (file.ok()) return file;

  std::vector<std::string> versions;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    if (SavedModelIn(entry.path()).ok()) versions.push_back(entry.path().string());
  }
  if (versions.empty() && fs::exists(fs::path(path) / "variables.index", error))
    return InvalidArgument("'", path, "' is a checkpoint's folder, ", kOnlyValues);
  if (versions.empty()) return file;
  if (versions.size() == 1) return SavedModelIn(versions[0]);
  std::ranges::sort(versions);
  return InvalidArgument("the folder '", path, "' holds several models; give one of ",
                         absl::StrJoin(versions, ", "));
}

absl::StatusOr<ModelFile> ParseModelFile(absl::string_view bytes) {
  if (bytes.size() > kMaxModelFileBytes) {
    return InvalidArgument("its ", bytes.size(), " bytes exceed the limit of ", kMaxModelFileBytes);
  }
  absl::ConsumePrefix(&bytes, "\xef\xbb\xbf");
  constexpr char kEndOfTable[] = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";  // LevelDB's magic number.
  if (absl::EndsWith(bytes, kEndOfTable))
    return InvalidArgument("this is a checkpoint's index, ", kOnlyValues);
  if (IsText(bytes)) return ParseAs(TextFormatOf(bytes), bytes, true);

  constexpr char kSchemaVersionTag = 0x08;
  if (bytes[0] == kSchemaVersionTag) return ParseAs(ModelFormat::kSavedModel, bytes, false);
  absl::StatusOr<ModelFile> graph = ParseAs(ModelFormat::kGraphDef, bytes, false);
  for (ModelFormat format : {ModelFormat::kMetaGraphDef, ModelFormat::kSavedModel}) {
    if (graph.ok()) break;
    if (absl::StatusOr<ModelFile> other = ParseAs(format, bytes, false); other.ok()) return other;
  }
  return graph;
}

}  // namespace tracefuse
