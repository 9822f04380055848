#include "graph/io/unexported.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

// A zip archive lists its members at its end. This many bytes hold the names that we look for.
constexpr size_t kListingBytes = 1 << 20;
constexpr char kToOnnx[] = "torch.onnx.export(model.eval(), (example_input,), \"model.onnx\")";

bool IsZipWith(absl::string_view bytes, absl::string_view member) {
  return absl::StartsWith(bytes, "PK\x03\x04") &&
         absl::StrContains(bytes.substr(bytes.size() - std::min(bytes.size(), kListingBytes)),
                           member);
}

// The length of its header, in eight bytes, and then that header in JSON.
bool IsSafetensors(absl::string_view bytes) {
  return absl::StartsWith(absl::ClippedSubstr(bytes, 4), absl::string_view("\0\0\0\0{\"", 6));
}

}  // namespace

absl::Status RefuseUnexported(const ModelSource& source) {
  const absl::string_view bytes = source.bytes;
  const std::string path =
      Cat('"', absl::Utf8SafeCEscape(source.path.empty() ? "model" : source.path), '"');
  const auto advice = [](const char* what, const auto&... line) {
    return InvalidArgument("this is ", what, "; export it in Python, and give the result:\n  ",
                           line...);
  };
  const bool is_hdf5 = absl::StartsWith(bytes, "\x89HDF");
  if (is_hdf5 && absl::EndsWith(source.path, ".weights.h5")) {
    return advice("a Keras model's weights in HDF5, without the model", "model.load_weights(", path,
                  "); model.export(\"saved_model\")");
  }
  if (is_hdf5 || IsZipWith(bytes, "model.weights.")) {
    return advice(is_hdf5 ? "a Keras model in HDF5" : "a Keras model in its own archive",
                  "keras.saving.load_model(", path, ", compile=False).export(\"saved_model\")");
  }
  if (IsZipWith(bytes, "/archive_format") || IsZipWith(bytes, "serialized_exported_program")) {
    return advice("a program from torch.export", "torch.onnx.export(torch.export.load(", path,
                  "), f=\"model.onnx\")");
  }
  if (IsZipWith(bytes, "/constants.pkl")) {
    return advice("a TorchScript module", "torch.onnx.export(torch.jit.load(", path,
                  "), (example_input,), \"model.onnx\", dynamo=False)");
  }
  // The older format starts with a pickle of PyTorch's magic number.
  if (IsZipWith(bytes, "/data.pkl") ||
      absl::StartsWith(bytes, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")) {
    return advice("a PyTorch checkpoint, which needs the model's own code",
                  "model.load_state_dict(torch.load(", path, ")); ", kToOnnx);
  }
  if (IsSafetensors(bytes)) {
    return advice("a safetensors file, which holds weights and needs the model's own code",
                  "safetensors.torch.load_model(model, ", path, "); ", kToOnnx);
  }
  return absl::OkStatus();
}

}  // namespace tracefuse
