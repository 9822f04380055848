// The flags with which every subcommand takes a model, and the steps from them to a runnable graph.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "codegen/devices.h"
#include "passes/pipeline.h"
#include "tools/cli/command.h"
#include "tracing/driver/binding.h"
#include "tracing/driver/callable.h"

namespace tracefuse::cli {

struct ModelFlags {
  std::string path;
  std::string signature;
  std::string inputs_file;
  std::vector<std::string> inputs;  // NAME=FILE
  std::vector<std::string> shapes;  // NAME=DIMS
  std::vector<std::string> outputs;
  std::string device = "cpu";
  int threads = 0;
  std::string cpu;
  bool no_winograd = false;
  bool fma = false;
  bool tf32 = false;
  int min_cluster_size = 1;
  bool no_constant_folding = false;
  std::vector<std::string> disabled_passes;
  bool verify = false;

  DeviceOptions device_options() const;
  PipelineOptions pipeline_options() const;
};

ModelFlags& AddModelFlags(Command& command, bool path_is_required = true);

absl::StatusOr<std::shared_ptr<Compiler>> MakeCompiler(const ModelFlags& flags);

struct Assignment {
  std::string name;
  std::string value;
};

// Splits NAME=VALUE. Either side may hold an equals sign itself, so the split is the first that
// `fits` or, if none does, the first.
std::optional<Assignment> SplitAssignment(const std::string& text,
                                          absl::FunctionRef<bool(const Assignment&)> fits);

// Dims by input name, which take the place of what the flags give.
using ShapeOverrides = std::map<std::string, Dims>;

// A model as one graph of primitives. The state follows the inputs among its parameters, and the
// outputs among its results.
struct WholeModel {
  GraphPtr primitives;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<StateValue> state;
};

// A loaded model with its inputs and outputs chosen.
class OpenModel {
 public:
  static absl::StatusOr<OpenModel> Open(const ModelFlags& flags);
  // The same for a model that is already loaded.
  static absl::StatusOr<OpenModel> Open(const ModelFlags& flags,
                                        std::shared_ptr<const Model> model);

  const Model& model() const { return *model_; }
  const std::shared_ptr<const Model>& shared_model() const { return model_; }
  const Binding& binding() const { return binding_; }

  // Unless some input's first dim is unknown already, makes it so for the first input that has
  // dims, and for those whose first dim is the same.
  void OpenBatch();

  // For each input: its declared type, with any dims that the flags give.
  std::vector<Type> KnownInputTypes() const;
  // Static types. An unknown leading dim is 1, with a note, and any other is an error.
  absl::StatusOr<std::vector<Type>> InputTypes(const ShapeOverrides& overrides = {}) const;
  // With `make_up`, an input without a value gets seeded data; otherwise it is an error.
  absl::StatusOr<std::vector<Tensor>> InputValues(bool make_up) const;

  // The pipeline up to and including its third step, for inputs of these types.
  absl::StatusOr<PureGraph> Optimized(const std::vector<Type>& inputs,
                                      const PipelineOptions& options) const;
  // Fails, naming the nodes, if any needs the host. `options` defaults to the flags'.
  absl::StatusOr<WholeModel> Whole(
      const ShapeOverrides& overrides = {},
      const std::optional<PipelineOptions>& options = std::nullopt) const;
  absl::StatusOr<std::unique_ptr<Callable>> MakeCallable() const;

 private:
  struct Given {
    std::optional<Tensor> value;
    std::optional<Dims> dims;
  };

  ModelFlags flags_;
  std::shared_ptr<const Model> model_;
  Binding binding_;
  std::vector<Given> given_;  // For each input.
};

}  // namespace tracefuse::cli
