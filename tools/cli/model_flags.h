// The flags with which every subcommand takes a model, and the steps from them to a runnable graph.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codegen/devices.h"
#include "tools/cli/command.h"
#include "tracing/driver/binding.h"
#include "tracing/driver/callable.h"

namespace tracefuse::cli {

struct ModelFlags {
  std::string path;
  std::vector<std::string> signatures;  // Only `compile` takes several.
  std::string inputs_file;
  std::vector<std::string> inputs;  // NAME=FILE
  std::vector<std::string> outputs;
  JitOptions jit;
  CompileOptions library;  // Every subcommand takes its shapes and dims.
};

ModelFlags& AddModelFlags(Command& command, bool path_is_required = true);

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

  // Leaves the first dim open in the inputs that have it unknown. If none has, it is that of the
  // first input with dims, and of those whose first dim is the same.
  absl::Status OpenBatch();

  // For each input: its declared type, with any dims that the flags give.
  std::vector<Type> KnownInputTypes() const;
  // An unknown leading dim is 1, with a note, unless it is the open batch. Any other is an error.
  absl::StatusOr<std::vector<Type>> InputTypes() const;
  // With `make_up`, an input without a value gets seeded data; otherwise it is an error.
  absl::StatusOr<std::vector<Tensor>> InputValues(bool make_up) const;

  // What the driver takes, for inputs of these types.
  absl::StatusOr<Module> ToModule(const std::vector<Type>& inputs) const;
  // Fails, naming the nodes, if any needs the host.
  absl::StatusOr<WholeGraph> Whole(const PipelineOptions& options) const;
  absl::StatusOr<std::unique_ptr<Callable>> MakeCallable() const;

 private:
  struct Given {
    std::optional<Tensor> value;
    std::optional<Dims> dims;  // They may vary.
  };

  ModelFlags flags_;
  std::shared_ptr<const Model> model_;
  Binding binding_;
  bool has_open_batch_ = false;
  std::vector<Given> given_;  // For each input.
};

}  // namespace tracefuse::cli
