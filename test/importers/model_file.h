// Loading and calling the models that the importers' tests build.
#pragma once

#include "test/support/run_graph.h"
#include "test/support/scratch.h"
#include "tracing/driver/set_up.h"

namespace tracefuse::testing {

class ModelFile {
 public:
  // With TRACEFUSE_FUZZ_SEEDS set, a copy is left in that folder for tools/check/fuzz/run.
  ModelFile(const char* format, const std::string& bytes) {
    folder_.Write("inner/model", bytes);
    const char* seeds = std::getenv("TRACEFUSE_FUZZ_SEEDS");
    if (seeds == nullptr) return;
    const std::filesystem::path copies = std::filesystem::path(seeds) / format;
    std::filesystem::create_directories(copies);
    std::ofstream(copies / Cat(std::hash<std::string>()(bytes)), std::ios::binary) << bytes;
  }

  // The model is "inner/model" there.
  const Scratch& folder() const { return folder_; }
  absl::StatusOr<Model> Load() const { return LoadAndSetUpModel(folder_.Path("inner/model")); }

  // The first output of the last call.
  absl::StatusOr<Tensor> Run(const std::vector<Tensor>& inputs, const Selection& selection = {},
                             int calls = 1) const {
    TRACEFUSE_ASSIGN_OR_RETURN(const Model model, Load());
    TRACEFUSE_ASSIGN_OR_RETURN(const Binding binding, Bind(model, selection));
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, Cut(model, binding));
    TRACEFUSE_ASSIGN_OR_RETURN(
        const auto callable,
        Callable::Create({.graph = graph, .read_variable = model.read_variable},
                         MakeReferenceCompiler(), {{.verify = true}}));
    for (; calls > 1; --calls) TRACEFUSE_RETURN_IF_ERROR(callable->Call(inputs).status());
    TRACEFUSE_ASSIGN_OR_RETURN(const auto results, callable->Call(inputs));
    return results[0];
  }

  // For the shapes that the inputs declare.
  GraphPtr Optimized() const {
    const Model model = Must(Load());
    const PureGraph pure = Must(Normalize(*Must(Cut(model, Must(Bind(model, {})))), nullptr, {}));
    std::vector<Argument> arguments;
    for (const Value& parameter : pure.graph->parameters) arguments.push_back({parameter.type()});
    return Must(Optimize(pure.graph, arguments, {}));
  }

 private:
  Scratch folder_;
};

inline void ExpectNear(const absl::StatusOr<Tensor>& found, const Tensor& expected) {
  ASSERT_TRUE(found.ok()) << found.status();
  ASSERT_EQ(found->dims(), expected.dims());
  ASSERT_EQ(found->dtype(), DType::kFloat32);
  EXPECT_THAT(found->elements<float>(),
              ::testing::Pointwise(::testing::FloatNear(1e-5), expected.elements<float>()));
}

inline std::string BytesOf(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(tensor.bytes())};
}

inline Tensor Int8s(Dims dims, const Dims& values) {
  return Tensor::FromInts(DType::kInt8, std::move(dims), values);
}

}  // namespace tracefuse::testing
