// Turns plans into what runtime/core runs: step tables, kernel objects and constants. The JIT loads
// these and a library links them, so both run the same code.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "codegen/emit/lower.h"
#include "codegen/plan/constants.h"
#include "runtime/core/gpu.h"

namespace tracefuse {

// A tracefuse_program, and the tables that it is to point to.
struct Tables {
  tracefuse_program sizes{};
  std::vector<tracefuse_step> steps;
  std::vector<tracefuse_operand> operands;
  std::string messages;
  std::vector<int64_t> port_bytes;  // Of each input, and then of each output.
  int64_t input_count = 0;
  std::vector<tracefuse_gpu_varying_dim> varying_dims;  // For a GPU's library.
  int64_t state_count = 0;                              // The same.
  std::vector<const plan::Step*> launched;  // For each step; null unless it is a launch.

  // It points into this, and has no kernels yet.
  tracefuse_program Program() const;
};

// Collects the distinct kernels and constants of one or more plans, which must outlive it.
class Assembler {
 public:
  // The kernels' symbols begin with `prefix`.
  explicit Assembler(std::string prefix) : prefix_(std::move(prefix)) {}

  // The launches' targets index symbols().
  Tables Add(const plan::Program& program, const plan::Target& target);

  const std::vector<std::string>& symbols() const { return symbols_; }
  int64_t constant_bytes() const { return constants_.bytes(); }

  // For each symbol: which of the objects defines it, and what a GPU's block needs to run it.
  struct Placement {
    size_t object;
    int64_t shared_bytes;
  };
  std::vector<Placement> Placements() const;

  // Told how many of how many jobs are done.
  using Progress = std::function<void(size_t, size_t)>;

  // Compiles the kernels, a few to an object, and writes the constants unless `constants` is null.
  // It uses every core, and the result does not depend on how many there are.
  absl::StatusOr<std::vector<std::string>> Build(ir::Output output, std::byte* constants,
                                                 const Progress& progress = {}) const;
  // For plans of one target.
  std::string MlirText() const;

 private:
  struct Source {
    const plan::Program* program;
    const plan::Step* step;  // A launch, or a native loop.
    plan::Target target;

    const plan::Kernel& kernel() const { return program->kernels[step->kernel]; }
  };

  void AddBlock(const plan::Program& program, const plan::Target& target, const plan::Block& block,
                Tables& tables);
  void AddNativeLoop(const Source& loop, Tables& tables);
  size_t AddStep(const plan::Program& program, tracefuse_step step,
                 const std::vector<plan::BufferId>& operands, Tables& tables);
  int64_t AddKernel(const Source& source);
  // The first kernel of each object, and then their number.
  std::vector<size_t> ObjectStarts() const;
  void Emit(size_t begin, size_t end) const;

  std::string prefix_;
  std::vector<Source> sources_;
  std::vector<std::string> symbols_;
  absl::flat_hash_map<std::string, int64_t> by_key_;
  plan::ConstantPool constants_;
};

}  // namespace tracefuse
