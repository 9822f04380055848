#include "codegen/assemble.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "codegen/cpu/emit.h"
#include "codegen/emit/headroom.h"
#include "codegen/gpu/emit.h"
#include "codegen/plan/print.h"
#include "graph/base/interrupt.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

// Setting MLIR and LLVM up for an object costs about as much as one small kernel.
constexpr size_t kMostKernelsPerObject = 8;
constexpr size_t kObjectsWanted = 8;
// Constants that are not worth a thread of their own.
constexpr int64_t kFewConstantBytes = 1 << 20;
// A thread also reserves addresses for its stack and, twice over at first, for a heap of 64 MiB.
constexpr size_t kThreadHeadroomBytes = kLlvmHeadroomBytes + (size_t{136} << 20);

}  // namespace

tracefuse_program Tables::Program() const {
  tracefuse_program program = sizes;
  program.steps = steps.data();
  program.operands = operands.data();
  program.messages = messages.data();
  return program;
}

Tables Assembler::Add(const plan::Program& program, const plan::Target& target) {
  Tables tables;
  AddBlock(program, target, program.steps, tables);
  tables.sizes.step_count = std::ssize(tables.steps);
  tables.sizes.arena_bytes = program.arena_bytes;
  tables.sizes.scratch_bytes = program.scratch_bytes;
  // A plan's first buffers are its inputs and outputs, in order.
  for (const plan::Buffer& buffer : program.buffers) {
    const bool is_input = buffer.space == plan::Buffer::Space::kInput;
    if (!is_input && buffer.space != plan::Buffer::Space::kOutput) break;
    tables.port_bytes.push_back(buffer.bytes());
    tables.input_count += is_input ? 1 : 0;
  }
  return tables;
}

int64_t Assembler::AddKernel(const Source& source) {
  const auto [place, is_new] = by_key_.try_emplace(
      source.target.level + (source.step->is_native ? CodeKey(*source.program, *source.step)
                                                    : CodeKey(*source.program, source.kernel())),
      sources_.size());
  if (is_new) {
    sources_.push_back(source);
    symbols_.push_back(Cat(prefix_, place->second));
  }
  return place->second;
}

size_t Assembler::AddStep(const plan::Program& program, tracefuse_step step,
                          const std::vector<plan::BufferId>& operands, Tables& tables) {
  using Space = plan::Buffer::Space;
  step.first_operand = std::ssize(tables.operands);
  step.operand_count = std::ssize(operands);
  for (plan::BufferId id : operands) {
    const plan::Buffer& buffer = program.buffers[id];
    tracefuse_operand operand{TRACEFUSE_ARENA, buffer.position};
    if (buffer.space == Space::kConstant) operand = {TRACEFUSE_CONSTANTS, constants_.Add(buffer)};
    if (buffer.space == Space::kInput) operand.space = TRACEFUSE_INPUT;
    if (buffer.space == Space::kOutput) operand.space = TRACEFUSE_OUTPUT;
    tables.operands.push_back(operand);
  }
  tables.sizes.most_operands = std::max(tables.sizes.most_operands, step.operand_count);
  tables.sizes.is_parallel |= static_cast<int64_t>(step.kind == TRACEFUSE_LAUNCH);
  tables.steps.push_back(step);
  tables.launched.push_back(nullptr);
  return tables.steps.size() - 1;
}

// A check that fails leaves the loop's condition false, and a step of the table then reports it.
void Assembler::AddNativeLoop(const Source& loop, Tables& tables) {
  const auto add = [&](tracefuse_step step, const std::vector<plan::BufferId>& operands) {
    return static_cast<int64_t>(AddStep(*loop.program, step, operands, tables));
  };
  const std::vector<plan::BufferId>& buffers = loop.step->buffers;
  const int64_t top =
      add({TRACEFUSE_LAUNCH_HERE, AddKernel(loop), 1}, OperandsOf(*loop.program, *loop.step));
  tables.launched.back() = loop.step;
  add({TRACEFUSE_JUMP_UNLESS, top + 3}, {buffers[0]});
  add({TRACEFUSE_JUMP, top}, {});
  int64_t number = 0;
  for (const plan::Step& check : loop.step->blocks[1]) {
    if (check.kind != plan::Step::Kind::kCheck) continue;
    add({TRACEFUSE_JUMP_UNLESS_EQUAL, std::ssize(tables.steps) + 2, ++number}, {buffers[1]});
    add({TRACEFUSE_CHECK, std::ssize(tables.messages)}, {buffers[0], buffers[2]});
    tables.messages += check.message + '\0';
  }
}

void Assembler::AddBlock(const plan::Program& program, const plan::Target& target,
                         const plan::Block& block, Tables& tables) {
  const auto add = [&](tracefuse_step step, const std::vector<plan::BufferId>& operands = {}) {
    return AddStep(program, step, operands, tables);
  };
  const auto land = [&](size_t jump) { tables.steps[jump].target = std::ssize(tables.steps); };
  for (const plan::Step& step : block) {
    switch (step.kind) {
      case plan::Step::Kind::kLaunch: {
        const plan::Kernel& kernel = program.kernels[step.kernel];
        add({kernel.parallel ? TRACEFUSE_LAUNCH : TRACEFUSE_LAUNCH_HERE,
             AddKernel({&program, &step, target}),
             kernel.tile_multiple > 0 ? int64_t{TRACEFUSE_COUNT_TASKS} : kernel.tasks()},
            OperandsOf(program, kernel));
        tables.launched.back() = &step;
        break;
      }
      case plan::Step::Kind::kCopy:
        add({TRACEFUSE_COPY, 0, program.buffers[step.buffers[0]].bytes()}, step.buffers);
        break;
      case plan::Step::Kind::kCheck:
        add({TRACEFUSE_CHECK, std::ssize(tables.messages)}, step.buffers);
        tables.messages += step.message + '\0';
        break;
      case plan::Step::Kind::kPrint:
        add({TRACEFUSE_PRINT, std::ssize(tables.messages),
             program.buffers[step.buffers[1]].bytes()},
            step.buffers);
        tables.messages += Cat(step.stream, step.message) + '\0';
        tables.sizes.print = tracefuse_print;
        break;
      case plan::Step::Kind::kLoop: {
        if (step.is_native) {
          AddNativeLoop({&program, &step, target}, tables);
          break;
        }
        const int64_t top = std::ssize(tables.steps);
        if (step.trips > 0) {
          AddBlock(program, target, step.blocks[1], tables);
          add({TRACEFUSE_JUMP, top, step.trips});
          break;
        }
        AddBlock(program, target, step.blocks[0], tables);
        const size_t exit = add({TRACEFUSE_JUMP_UNLESS}, step.buffers);
        AddBlock(program, target, step.blocks[1], tables);
        add({TRACEFUSE_JUMP, top});
        land(exit);
        break;
      }
      case plan::Step::Kind::kBranch: {
        std::vector<size_t> exits;
        for (int64_t index = 0; index + 1 < std::ssize(step.blocks); ++index) {
          const size_t skip = add({TRACEFUSE_JUMP_UNLESS_EQUAL, 0, index}, step.buffers);
          AddBlock(program, target, step.blocks[index], tables);
          exits.push_back(add({TRACEFUSE_JUMP}));
          land(skip);
        }
        AddBlock(program, target, step.blocks.back(), tables);
        std::ranges::for_each(exits, land);
      }
    }
  }
}

void Assembler::Emit(size_t begin, size_t end) const {
  for (size_t i = begin; i < end; ++i) {
    const auto& [program, step, target] = sources_[i];
    if (step->is_native) {
      cpu::EmitNativeLoop(*program, *step, symbols_[i]);
    } else {
      (target.IsGpu() ? gpu::EmitKernel : cpu::EmitKernel)(*program, sources_[i].kernel(),
                                                           symbols_[i]);
    }
  }
}

std::string Assembler::MlirText() const {
  if (sources_.empty()) return "";
  const ir::Module module(sources_[0].target);
  Emit(0, sources_.size());
  return module.Text();
}

std::vector<size_t> Assembler::ObjectStarts() const {
  const size_t per_object =
      std::clamp<size_t>(sources_.size() / kObjectsWanted, 2, kMostKernelsPerObject);
  std::vector<size_t> starts;
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (i == 0 || i - starts.back() == per_object ||
        absl::string_view(sources_[i].target.level) != sources_[i - 1].target.level) {
      starts.push_back(i);
    }
  }
  starts.push_back(sources_.size());
  return starts;
}

std::vector<Assembler::Placement> Assembler::Placements() const {
  const std::vector<size_t> starts = ObjectStarts();
  std::vector<Placement> placements;
  for (size_t object = 0; object + 1 < starts.size(); ++object) {
    for (size_t i = starts[object]; i < starts[object + 1]; ++i) {
      placements.push_back({object, sources_[i].kernel().scratch_bytes});
    }
  }
  return placements;
}

absl::StatusOr<std::vector<std::string>> Assembler::Build(ir::Output output, std::byte* constants,
                                                          const Progress& progress) const {
  const std::vector<size_t> starts = ObjectStarts();
  std::vector<absl::StatusOr<std::string>> objects(starts.size() - 1);

  const size_t jobs = objects.size() + (constants != nullptr ? constants_.count() : 0);
  std::atomic<size_t> next = 0;
  const auto work = [&](bool is_caller) -> absl::Status {
    const absl::Cleanup stop = [&] { next = jobs; };  // A thread that fails stops the others.
    for (size_t job = next++; job < jobs; job = next++) {
      if (is_caller && IsInterrupted()) return Interrupted();
      if (is_caller && progress) progress(job, jobs);
      if (job >= objects.size()) {
        constants_.Write(job - objects.size(), constants);
        continue;
      }
      TRACEFUSE_RETURN_IF_ERROR(CheckHeadroom());
      ir::Module module(sources_[starts[job]].target);
      Emit(starts[job], starts[job + 1]);
      objects[job] = Compile(module, output);
    }
    return absl::OkStatus();
  };
  const size_t useful = constants_.bytes() > kFewConstantBytes ? jobs : objects.size();
  size_t threads = useful > 1 ? std::min<size_t>(tracefuse_usable_cores(), useful) : 1;
  while (threads > 1 && !CheckHeadroom(threads * kThreadHeadroomBytes).ok()) --threads;
  std::vector<std::future<absl::Status>> helpers;
  // With both policies, a helper that can get no thread runs in get(), and finds nothing left.
  while (helpers.size() + 1 < threads)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work, false));
  absl::Status status = work(true);
  for (std::future<absl::Status>& helper : helpers) status.Update(helper.get());
  TRACEFUSE_RETURN_IF_ERROR(status);

  std::vector<std::string> results;
  for (absl::StatusOr<std::string>& object : objects) {
    TRACEFUSE_ASSIGN_OR_RETURN(results.emplace_back(), std::move(object));
  }
  return results;
}

}  // namespace tracefuse
