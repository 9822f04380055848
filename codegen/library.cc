#include "codegen/library.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "codegen/aot/batch_proof.h"
#include "codegen/aot/objects.h"
#include "codegen/cpu_compiler.h"
#include "codegen/plan/planner.h"
#include "graph/interrupt.h"
#include "graph/io/file.h"
#include "graph/status.h"
#include "runtime/core/library.h"

namespace tracefuse {
namespace {

namespace fs = std::filesystem;

// Powers of two up to this cover any batch in few calls, the largest of which use the cores well.
constexpr int64_t kLargestBatch = 64;
// Once a batch's temporaries are this large, a larger one gains nothing.
constexpr int64_t kAmpleArenaBytes = 8 << 20;
// Code reaches its data through 32-bit offsets.
constexpr int64_t kMostLinkedBytes = 2000'000'000;
constexpr size_t kLongestName = 64;

absl::Status CheckName(const std::string& name) {
  if (!name.empty() && name.size() <= kLongestName && absl::ascii_isalpha(name[0]) &&
      std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; })) {
    return absl::OkStatus();
  }
  return InvalidArgument("the name '", name, "' is no C identifier: use a letter, and then up to ",
                         kLongestName - 1, " letters, digits and underscores");
}

// Newest first.
absl::StatusOr<std::vector<plan::Target>> FindTargets(const LibraryOptions& options) {
  std::vector<plan::Target> targets;
  for (const std::string& level :
       options.levels.empty() ? std::vector<std::string>(1) : options.levels) {
    TRACEFUSE_ASSIGN_OR_RETURN(targets.emplace_back(), plan::FindTarget(options.triple, level));
  }
  std::ranges::sort(targets, std::greater(), &plan::Target::runtime_level);
  targets.erase(std::ranges::unique(targets, {}, &plan::Target::runtime_level).begin(),
                targets.end());
  return targets;
}

class LibraryWriter {
 public:
  LibraryWriter(const LibraryModel& model, const LibraryOptions& options,
                std::vector<plan::Target> targets)
      : model_(model),
        options_(options),
        targets_(std::move(targets)),
        // A dot keeps these symbols apart from any C name.
        assembler_(options.gpu ? "kernel" : options.name + ".kernel") {}

  absl::Status Prepare() {
    TRACEFUSE_RETURN_IF_ERROR(Describe());
    return Plan();
  }

  // Writes every file into `folder`, along with some that are not listed in the summary.
  absl::StatusOr<LibrarySummary> Write(const std::string& folder) {
    folder_ = folder;
    const std::string& name = options_.name;
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<std::string> objects, WriteObjects());
    Report("linking", 0);
    TRACEFUSE_RETURN_IF_ERROR(aot::WriteStaticLibrary(Product("lib" + name + ".a"), objects));
    TRACEFUSE_RETURN_IF_ERROR(
        WriteSharedLibrary(Product("lib" + name + ".so"), objects, library_, targets_[0], folder));
    TRACEFUSE_RETURN_IF_ERROR(WriteFile(Product(name + ".h"), Header(library_)));
    TRACEFUSE_RETURN_IF_ERROR(WriteFile(Product(name + ".json"), Manifest(library_)));
    TRACEFUSE_RETURN_IF_ERROR(WriteFile(Product(name + "Config.cmake"), CMakeConfig(library_)));
    TRACEFUSE_RETURN_IF_ERROR(WriteFile(Product(name + ".pc"), PkgConfig(library_)));
    if (options_.self_test_inputs) TRACEFUSE_RETURN_IF_ERROR(WriteSelfTest());
    for (auto& [file, bytes] : summary_.files) {
      std::error_code ignored;
      bytes = static_cast<int64_t>(fs::file_size(folder_ + "/" + file, ignored));
    }
    summary_.levels = library_.levels;
    summary_.weight_bytes = assembler_.constant_bytes();
    return summary_;
  }

 private:
  void Report(const char* activity, double done) const {
    if (options_.progress) options_.progress(activity, done);
  }

  std::vector<plan::Target> KernelTargets() const {
    return options_.gpu ? std::vector{plan::GpuTarget()} : targets_;
  }

  // The path of a file that the user gets.
  std::string Product(const std::string& file) {
    summary_.files.emplace_back(file, 0);
    return folder_ + "/" + file;
  }

  absl::Status Describe() {
    const Graph& graph = *model_.primitives;
    library_ = {.name = options_.name,
                .triple = targets_[0].triple,
                .dynamic_batch = model_.for_batch != nullptr,
                .is_gpu = options_.gpu,
                .weights_file = options_.external_weights ? options_.name + ".weights" : ""};
    for (const plan::Target& target : KernelTargets()) library_.levels.emplace_back(target.level);
    std::vector<bool> is_batched(graph.parameters.size());
    if (library_.dynamic_batch) {
      if (!model_.state.empty()) {
        return InvalidArgument("the batch cannot be dynamic, because the model has the state '",
                               model_.state[0].name, "'");
      }
      Report("checking the batch", 0);
      TRACEFUSE_ASSIGN_OR_RETURN(is_batched, aot::ProveRowsIndependent(model_));
    }
    for (size_t i = 0; i < model_.input_names.size(); ++i) {
      const Value value = graph.parameters[i];
      library_.inputs.push_back(
          {model_.input_names[i], "", value.dtype(), value.dims(), is_batched[i]});
    }
    for (size_t i = 0; i < model_.output_names.size(); ++i) {
      const Value value = graph.results[i];
      library_.outputs.push_back(
          {model_.output_names[i], "", value.dtype(), value.dims(), library_.dynamic_batch});
    }
    std::string& bytes = contents_.initial_state;
    for (const auto& [name, initial] : model_.state) {
      library_.state.push_back(
          {name, "", initial.dtype(), initial.dims(), false, std::ssize(bytes)});
      bytes.append(reinterpret_cast<const char*>(initial.data()), initial.bytes());
      bytes.resize(plan::RoundUp(std::ssize(bytes), alignof(std::max_align_t)));
    }
    library_.state_bytes = std::ssize(bytes);
    for (auto* ports : {&library_.inputs, &library_.outputs, &library_.state}) NamePorts(*ports);
    return absl::OkStatus();
  }

  absl::Status Plan() {
    for (int64_t batch = 1; batch <= (library_.dynamic_batch ? kLargestBatch : 1); batch *= 2) {
      Report("planning", 0);
      TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph,
                                 batch == 1 ? model_.primitives : model_.for_batch(batch));
      for (const plan::Target& target : KernelTargets()) {
        TRACEFUSE_ASSIGN_OR_RETURN(
            programs_.emplace_back(),
            plan::MakePlan(*graph, {.target = target,
                                    .winograd = options_.winograd,
                                    .batch_independent_weights = library_.dynamic_batch,
                                    .tf32 = options_.tf32}));
        contents_.variants.push_back(
            {assembler_.Add(programs_.back(), target), target.runtime_level, batch});
        summary_.arena_bytes = std::max(summary_.arena_bytes, programs_.back().arena_bytes);
      }
      if (summary_.arena_bytes >= kAmpleArenaBytes) break;
    }
    std::ranges::sort(contents_.variants, std::greater(),
                      [](const aot::Variant& v) { return std::pair(v.cpu_level, v.batch); });
    contents_.kernel_symbols = assembler_.symbols();
    contents_.constant_bytes = assembler_.constant_bytes();
    if (options_.external_weights || assembler_.constant_bytes() <= kMostLinkedBytes) {
      return absl::OkStatus();
    }
    return InvalidArgument("the weights take ", assembler_.constant_bytes() / 1000'000,
                           " MB, and a library's limit is ", kMostLinkedBytes / 1000'000,
                           " MB; use --external-weights");
  }

  // Also writes any external weights. Returns the objects' paths.
  absl::StatusOr<std::vector<std::string>> WriteObjects() {
    static_assert(sizeof(tracefuse_weights_header) == aot::kDataObjectHeadBytes);
    const auto bytes = static_cast<int64_t>(contents_.constant_bytes);
    std::string head;
    std::string tail;
    if (!options_.external_weights) {
      contents_.constants_symbol = options_.name + ".constants";
      std::tie(head, tail) =
          aot::DataObjectHeadAndTail(contents_.constants_symbol, bytes, targets_[0]);
    }
    const int64_t tail_at = int64_t{aot::kDataObjectHeadBytes} + bytes;
    TRACEFUSE_ASSIGN_OR_RETURN(Tensor weights,
                               Tensor::Allocate(DType::kUInt8, {tail_at + std::ssize(tail)}));
    std::byte* constants = weights.mutable_data() + aot::kDataObjectHeadBytes;
    TRACEFUSE_ASSIGN_OR_RETURN(
        std::vector<std::string> objects,
        assembler_.Build(options_.gpu ? ir::Output::kAssembly : ir::Output::kObject, constants,
                         [&](size_t done, size_t all) {
                           Report("compiling",
                                  static_cast<double>(done) / static_cast<double>(all));
                         }));
    if (options_.gpu) {
      contents_.ptx = std::exchange(objects, {});
      contents_.placements = assembler_.Placements();
    }
    if (options_.external_weights) {
      contents_.checksum = tracefuse_checksum(constants, bytes);
      const tracefuse_weights_header header = {TRACEFUSE_WEIGHTS_MAGIC, TRACEFUSE_WEIGHTS_VERSION,
                                               contents_.constant_bytes, contents_.checksum};
      head.assign(reinterpret_cast<const char*>(&header), sizeof header);
    }
    std::memcpy(weights.mutable_data(), head.data(), head.size());
    std::memcpy(weights.mutable_data() + tail_at, tail.data(), tail.size());
    TRACEFUSE_ASSIGN_OR_RETURN(objects.emplace_back(),
                               RuntimeObject(library_, contents_, targets_.back()));

    std::vector<std::string> paths;
    const auto next_path = [&] {
      return paths.emplace_back(Cat(folder_, "/", options_.name, ".", paths.size(), ".o"));
    };
    for (const std::string& object : objects)
      TRACEFUSE_RETURN_IF_ERROR(WriteFile(next_path(), object));
    TRACEFUSE_RETURN_IF_ERROR(WriteFile(
        options_.external_weights ? Product(library_.weights_file) : next_path(),
        {reinterpret_cast<const char*>(weights.data()), static_cast<size_t>(weights.bytes())}));
    return paths;
  }

  // The results are recorded by running the model on this machine.
  absl::Status WriteSelfTest() {
    Report("recording the self-test", 0);
    TRACEFUSE_ASSIGN_OR_RETURN(const auto compiler,
                               MakeCpuCompiler({.winograd = options_.winograd}));
    TRACEFUSE_ASSIGN_OR_RETURN(const auto executable, compiler->Compile(model_.primitives));
    std::vector<const void*> inputs;
    for (const Tensor& input : *options_.self_test_inputs) inputs.push_back(input.data());
    for (const LibraryState& state : model_.state) inputs.push_back(state.initial.data());
    std::vector<Tensor> results;
    std::vector<void*> outputs;
    for (Value result : model_.primitives->results) {
      TRACEFUSE_ASSIGN_OR_RETURN(results.emplace_back(),
                                 Tensor::Allocate(result.dtype(), result.dims()));
      outputs.push_back(results.back().mutable_data());
    }
    TRACEFUSE_RETURN_IF_ERROR(
        WithContext(executable->Run(inputs, outputs), "recording the self-test"));
    return WriteFile(Product(options_.name + "_self_test.c"),
                     SelfTest(library_, *options_.self_test_inputs, results));
  }

  const LibraryModel& model_;
  const LibraryOptions& options_;
  std::vector<plan::Target> targets_;
  Assembler assembler_;
  std::deque<plan::Program> programs_;
  aot::Interface library_;
  aot::Contents contents_;
  std::string folder_;
  LibrarySummary summary_;
};

}  // namespace

absl::StatusOr<LibrarySummary> WriteLibrary(const LibraryModel& model,
                                            const LibraryOptions& options) {
  TRACEFUSE_RETURN_IF_ERROR(CheckName(options.name));
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<plan::Target> targets, FindTargets(options));
  LibraryWriter writer(model, options, std::move(targets));
  TRACEFUSE_RETURN_IF_ERROR(writer.Prepare());

  // Nothing in the folder changes until every file is complete. The path is made absolute so that
  // the linker cannot take it for an option.
  const auto unwritable = [&](const std::error_code& error) {
    return absl::UnavailableError(
        Cat("cannot write into '", options.folder, "': ", error.message()));
  };
  std::error_code error;
  const fs::path folder = fs::absolute(options.folder, error);
  if (!error) fs::create_directories(folder, error);
  if (error) return unwritable(error);
  const PendingWrite pending;
  std::string staging = folder / ("." + options.name + ".XXXXXX");
  if (mkdtemp(staging.data()) == nullptr) return unwritable({errno, std::generic_category()});
  const absl::Cleanup remove_staging = [&] { fs::remove_all(staging, error); };

  TRACEFUSE_ASSIGN_OR_RETURN(LibrarySummary summary, writer.Write(staging));
  for (const auto& [file, bytes] : summary.files) {
    fs::rename(fs::path(staging) / file, folder / file, error);
    if (error) return unwritable(error);
  }
  return summary;
}

}  // namespace tracefuse
