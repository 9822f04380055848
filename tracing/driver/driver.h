// The one way from a graph to any stage of compilation. The JIT, libraries, `optimize`, `dump`,
// Python and C all go through here.
#pragma once

#include <string>
#include <vector>

#include "codegen/library.h"
#include "passes/pipeline.h"
#include "passes/sizes/ports.h"

namespace tracefuse {

enum class Stage : uint8_t {
  kLoaded,      // As a file or a trace has it, with its parameters and results set.
  kNormalized,  // Pure, with only known ops and functional control flow.
  kOptimized,   // Specialised to the inputs and simplified, still in TensorFlow's ops.
  // An optimised graph goes on to one of these:
  kClustered,  // Divided between the compiler and the host.
  kLowered,    // Primitives.
};

// A graph on its way. It takes the inputs and then the state, and gives the outputs and then the
// next state.
struct Module {
  Stage stage = Stage::kLoaded;
  GraphPtr graph;
  std::vector<Argument> inputs;  // What to specialise it to. Their dims may vary.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<StateValue> state;
  VariableReader read_variable;
};

// Takes a module on from its present stage. With options.ranges, a lowered graph is the whole
// model, so that whatever would need the host is refused.
absl::StatusOr<Module> CompileTo(Stage stage, Module module, const PipelineOptions& options);

// The whole model as primitives, with its ports as a library has them.
absl::StatusOr<WholeGraph> LowerWhole(Module module, PipelineOptions options,
                                      const CompileOptions& library = {},
                                      absl::Span<const Feedback> loops = {});

// What CompileOptions::state names, among these inputs and outputs.
absl::StatusOr<std::vector<Feedback>> FindFeedback(const Module& module,
                                                   const CompileOptions& library);

// One function of a library. Its module has the types that CompileOptions::shapes gives. If first
// dims are still unknown, the library takes any batch.
struct EntryPoint {
  Module module;
  std::vector<Feedback> loops;
  std::string name;  // Only needed where there are several.
};

// The entry points share their weights and their state.
absl::StatusOr<LibrarySummary> CompileLibrary(absl::Span<const EntryPoint> entries,
                                              const JitOptions& options,
                                              const CompileOptions& library,
                                              const LibraryExtras& extras = {});

}  // namespace tracefuse
