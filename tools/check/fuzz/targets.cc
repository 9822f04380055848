// libFuzzer's entry point for each of our readers. `--target=NAME` chooses one; see
// tools/check/fuzz/run.
#include <leveldb/env.h>
#include <leveldb/table_builder.h>

#include <cstdlib>
#include <iostream>
#include <map>

#include "absl/strings/str_split.h"
#include "graph/base/status.h"
#include "graph/io/numpy/npy.h"
#include "graph/io/staged_files.h"
#include "graph/io/tensorflow/checkpoint.h"
#include "passes/pipeline.h"
#include "tracing/driver/binding.h"

namespace tracefuse {
namespace {

// In the current folder, which is the fuzzer's own.
std::string Written(const std::string& name, absl::string_view bytes) {
  if (!WriteFile(name, bytes).ok()) std::abort();
  return name;
}

void FuzzArrays(absl::string_view bytes) {
  if (absl::StartsWith(bytes, "PK")) return ReadNpz(Written("arrays.npz", bytes)).IgnoreError();
  const absl::StatusOr<Tensor> array = ParseNpy(bytes);
  if (!array.ok() || array->dtype() == DType::kBFloat16) return;  // That is written as float32.
  if (ParseNpy(SerializeNpy(*array).value()).value() != *array) std::abort();
}

// The input is a shard and an index, between separators. With more parts, those are the keys and
// values of an index whose checksums are right, which a mutation could never manage.
void FuzzCheckpoint(absl::string_view bytes) {
  const std::vector<std::string> parts = absl::StrSplit(bytes, "\n--\n");
  Written("model.data-00000-of-00001", parts[0]);
  Written("model.index", parts.back());
  std::map<std::string, std::string> entries;
  for (size_t i = 1; i + 1 < parts.size(); i += 2) entries[parts[i]] = parts[i + 1];
  if (!entries.empty()) {
    leveldb::WritableFile* opened = nullptr;
    if (!leveldb::Env::Default()->NewWritableFile("model.index", &opened).ok()) std::abort();
    const std::unique_ptr<leveldb::WritableFile> file(opened);
    leveldb::TableBuilder table({}, file.get());
    for (const auto& [key, value] : entries) table.Add(key, value);
    if (!table.Finish().ok()) std::abort();
  }
  const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open("model");
  if (!checkpoint.ok()) return;
  checkpoint->Read("w").IgnoreError();
  for (const auto& [key, value] : entries) {
    checkpoint->Read(key).IgnoreError();
    checkpoint->Read("w", key).IgnoreError();
  }
}

void FuzzImport(absl::string_view bytes) {
  if (const absl::StatusOr<Model> model = ParseModel(bytes); model.ok())
    Bind(*model, {}).IgnoreError();
}

// The passes up to inlining and state, which see nodes that nothing has checked yet.
void FuzzInlining(absl::string_view bytes) {
  const absl::Status status = [&]() -> absl::Status {
    TRACEFUSE_ASSIGN_OR_RETURN(const Model model, ParseModel(bytes));
    TRACEFUSE_ASSIGN_OR_RETURN(const Binding binding, Bind(model, {}));
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr cut, Cut(model, binding));
    return Normalize(*cut, model.read_variable, {{.verify = true}}).status();
  }();
  if (!absl::IsInternal(status)) return;
  std::cerr << status << '\n';
  std::abort();
}

void (*target)(absl::string_view) = nullptr;

}  // namespace
}  // namespace tracefuse

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using namespace tracefuse;
  for (const absl::string_view argument : absl::MakeSpan(*argv, *argc)) {
    if (argument == "--target=arrays") target = FuzzArrays;
    if (argument == "--target=checkpoint") target = FuzzCheckpoint;
    if (argument == "--target=import") target = FuzzImport;
    // These differ in their seeds.
    for (const char* name : {"inlining", "onnx", "stablehlo", "tflite"}) {
      if (argument == Cat("--target=", name)) target = FuzzInlining;
    }
  }
  if (target != nullptr) return 0;
  std::cerr << "give --target=arrays, checkpoint, import, inlining, onnx, stablehlo or tflite\n";
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tracefuse::target({data, size});
  return 0;
}
