// A function that has become a graph, by tracing or loading: calling, saving and compiling it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/base/options.h"
#include "tracing/eager/variable.h"
#include "tracing/functions/gpu_tensor.h"

namespace tracefuse {

// What functions get that are made without options of their own.
JitOptions DefaultJitOptions();
void SetDefaultJitOptions(JitOptions options);

namespace internal {
struct TracedParts;
}

// It never changes, and any number of threads may use it at once. If tracing or loading failed,
// status() says why, and calling or saving it gives that error.
class TracedFunction {
 public:
  explicit TracedFunction(internal::TracedParts parts);  // Internal.
  ~TracedFunction();

  const absl::Status& status() const;
  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names() const;
  const std::vector<Type>& input_types() const;
  // Those that it reads or writes.
  const std::vector<Variable>& variables() const;
  // Its parameters are the inputs, the variables and then what it captured from enclosing traces.
  // Its results are the outputs, and then the new values of the variables that it writes.
  const Graph& graph() const;

  // Eagerly it runs compiled, once for each of the last 32 sets of shapes. In a trace, or under a
  // tape, it applies its ops. It reads and writes its variables on every call. After a failure
  // there is at least one result, to carry the error. Calls that write the same variable take
  // turns. The inputs for which a model's signature has defaults may all be left out.
  Values Call(const Values& arguments) const;

  // Runs it on the arguments' GPU, whatever its options name, and leaves the results there. It
  // returns once it can no longer fail, which is often before they are computed. The whole function
  // must compile for these shapes, and may not write variables or keep the state of random ops.
  absl::StatusOr<std::vector<GpuTensor>> CallOnGpu(const std::vector<GpuTensor>& arguments) const;

  // Writes a GraphDef, as text if the path ends in ".pbtxt". Variables become constants, so it
  // refuses a function that writes one.
  absl::Status Save(const std::string& path) const;
  // Writes a SavedModel with the variables, and the signature "serving_default".
  absl::Status SaveModel(const std::string& folder) const;
  // Writes a library ahead of time. If the inputs leave only their first dims unknown, it takes any
  // batch. The device and the rest come from the function's JitOptions. The variables that the
  // function writes become its state, and the others weights.
  absl::Status Compile(const CompileOptions& options) const;

  const internal::TracedParts& parts() const { return *parts_; }  // Internal.

  // Internal: whether a call under an eager tape is one compiled step, and not a step for each op.
  bool StaysCompiledUnderTape(const Values& arguments) const;

 private:
  struct Compiled;
  Compiled& compiled() const;

  std::unique_ptr<const internal::TracedParts> parts_;
  std::unique_ptr<Compiled> compiled_;
};

// Never null.
using TracedFunctionPtr = std::shared_ptr<const TracedFunction>;

// A name is "node", "node:port" or a key of the signature.
struct LoadOptions {
  std::string signature;             // Empty for "serving_default", or the only one.
  std::vector<std::string> inputs;   // These come first, and then any others that it needs.
  std::vector<std::string> outputs;  // Empty for the signature's, or else the evident ones.
  JitOptions jit = DefaultJitOptions();
};

// A GraphDef, MetaGraphDef or SavedModel. The variables that it writes become its variables(), and
// the others constants. It can be differentiated like any other function.
TracedFunctionPtr Load(const std::string& path, const LoadOptions& options = {});

// The part of `graph` between `inputs` and `outputs`. Refuses an input listed twice, a value from
// another graph, and outputs that need a placeholder which is not among the inputs.
TracedFunctionPtr SubgraphToFunction(const Graph& graph, const Values& inputs,
                                     const Values& outputs);

// Makes a function known by name to the whole process. Refuses a name that is taken.
absl::Status RegisterFunction(const std::string& name, TracedFunctionPtr function);
absl::Status UnregisterFunction(const std::string& name);
// In a trace it is one call node, and the function goes into the saved graph's library.
Values CallRegistered(const std::string& name, const Values& arguments);

}  // namespace tracefuse
