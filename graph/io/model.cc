#include "graph/io/model.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "graph/base/status.h"
#include "graph/io/file.h"
#include "graph/io/onnx/importer.h"
#include "graph/io/stablehlo/importer.h"
#include "graph/io/tensorflow/importer.h"
#include "graph/io/tflite/importer.h"
#include "graph/io/unexported.h"

namespace tracefuse {
namespace {

// Files that people mistake for models, by how they start.
struct Impostor {
  size_t offset;
  const char* magic;
  const char* explanation;
};

constexpr char kWebPage[] = "this is an HTML page, not a model; download the raw file";
constexpr char kUtf16[] = "this is UTF-16 text; save it as UTF-8";
constexpr Impostor kImpostors[] = {
    {0, "version https://git-lfs",
     "this is a Git LFS pointer; fetch the model with `git lfs pull`"},
    {0, "<!doctype", kWebPage},
    {0, "<html", kWebPage},
    {0, "PK\x03\x04", "this is a zip archive; unpack it first"},
    {0, "module @",
     "this is MLIR as text; write it with stablehlo.serialize_portable_artifact_str"},
    {4, "ORTM", "this is in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {0, "\x1f\x8b", "this is a gzip archive; unpack it first"},
    {0, "\x93NUMPY", "this is a NumPy array, not a model"},
    {0, "\xff\xfe", kUtf16},
    {0, "\xfe\xff", kUtf16},
    {0, "model_checkpoint_path:", "this only lists checkpoints; give the .meta file of one"},
};

absl::Status RefuseImpostors(absl::string_view bytes) {
  const absl::string_view trimmed = absl::StripLeadingAsciiWhitespace(bytes);
  if (trimmed.empty()) return InvalidArgument("the file is empty");
  for (const auto& [offset, magic, explanation] : kImpostors) {
    const absl::string_view start = offset == 0 ? trimmed : absl::ClippedSubstr(bytes, offset);
    if (absl::StartsWithIgnoreCase(start, magic)) return InvalidArgument(explanation);
  }
  return absl::OkStatus();
}

// TensorFlow's takes whatever is left.
std::vector<Importer> Importers() {
  return {StableHloImporter(), JaxExportImporter(), OnnxImporter(), TfLiteImporter(),
          TensorFlowImporter()};
}

absl::StatusOr<Model> Import(const ModelSource& source) {
  const std::vector<Importer> importers = Importers();
  TRACEFUSE_RETURN_IF_ERROR(RefuseUnexported(source));
  TRACEFUSE_RETURN_IF_ERROR(RefuseImpostors(absl::StripPrefix(source.bytes, "\xef\xbb\xbf")));
  const auto recognizes = [&](const Importer& each) { return each.recognizes(source.bytes); };
  return std::ranges::find_if(importers, recognizes)->import(source);
}

}  // namespace

std::vector<FormatOps> ForeignOps() {
  std::vector<FormatOps> formats;
  for (const Importer& importer : Importers()) {
    if (importer.ops != nullptr) formats.push_back(importer.ops());
  }
  return formats;
}

absl::StatusOr<Model> LoadModel(const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string found, FindModelFile(path));
  TRACEFUSE_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(found));
  absl::StatusOr<Model> model = Import({found, file.bytes(), std::make_shared<MappedFile>(file)});
  TRACEFUSE_RETURN_IF_ERROR(WithContext(model.status(), "'", found, "'"));
  return model;
}

absl::StatusOr<Model> ParseModel(absl::string_view bytes) { return Import({.bytes = bytes}); }

}  // namespace tracefuse
