#include "codegen/library.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <filesystem>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "codegen/any_size.h"
#include "codegen/aot/describe.h"
#include "codegen/aot/objects.h"
#include "codegen/aot/platforms/format.h"
#include "codegen/cpu_compiler.h"
#include "codegen/emit/headroom.h"
#include "codegen/plan/gpu_model.h"
#include "codegen/plan/planner.h"
#include "graph/base/status.h"
#include "graph/io/file.h"
#include "graph/io/staged_files.h"
#include "runtime/core/library.h"

namespace tracefuse {
namespace {

namespace fs = std::filesystem;
using aot::Platform;

// Powers of two up to this cover any batch in few calls, the largest of which use the cores well.
constexpr int64_t kLargestBatch = 64;
// Once a batch's temporaries are this large, a larger one gains nothing.
constexpr int64_t kAmpleArenaBytes = 8 << 20;
// Code reaches its data through 32-bit offsets.
constexpr int64_t kMostLinkedBytes = 2000'000'000;
// With 32-bit pointers, half of all addresses belong to the system, or are negative in JavaScript.
constexpr int64_t kMostNarrowBytes = 2000'000'000;
constexpr size_t kLongestName = 64;

absl::Status CheckName(const std::string& name) {
  if (!name.empty() && name.size() <= kLongestName && absl::ascii_isalpha(name[0]) &&
      std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; })) {
    return absl::OkStatus();
  }
  return InvalidArgument("the name '", name, "' is no C identifier: use a letter, and then up to ",
                         kLongestName - 1, " letters, digits and underscores");
}

// Without a choice, all levels that do the models any good. Newest first.
absl::StatusOr<std::vector<plan::Target>> FindTargets(absl::Span<const LibraryModel> models,
                                                      const Platform& platform,
                                                      const JitOptions& jit,
                                                      std::vector<std::string> levels) {
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target any, platform.TargetFor(""));
  if (levels.empty()) {
    for (const plan::Target& target : plan::AllTargets()) {
      const auto gains = [&](const LibraryModel& model) {
        return plan::GainsFrom(*model.whole.graph, target, jit);
      };
      if (target.architecture() == any.architecture() && std::ranges::any_of(models, gains))
        levels.emplace_back(target.level);
    }
    if (!platform.holds_many_levels) levels.resize(1);
  }
  std::vector<plan::Target> targets;
  for (const std::string& level : levels) {
    TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target target, platform.TargetFor(level));
    const auto is_same = [&](const plan::Target& other) { return other.level == target.level; };
    if (std::ranges::none_of(targets, is_same)) targets.push_back(target);
  }
  if (targets.size() > 1 && !platform.holds_many_levels) {
    return InvalidArgument("a library for ", platform.triple,
                           " holds one CPU level, since an engine refuses a module with any "
                           "instruction that it lacks; write one library for each");
  }
  std::ranges::sort(targets, std::greater(), &plan::Target::features);
  return targets;
}

// Turns a program's parallel launches into plain ones.
void KeepToOneThread(Tables& tables) {
  tables.sizes.is_parallel = 0;
  for (tracefuse_step& step : tables.steps) {
    if (step.kind == TRACEFUSE_LAUNCH) step.kind = TRACEFUSE_LAUNCH_HERE;
  }
}

bool FileStartsWith(const fs::path& path, absl::string_view start) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  return file.ok() && absl::StartsWith(file->bytes(), start);
}

// A GPU's runtime copies the host's inputs, and so must know how large each is in a call.
absl::Status DescribeGpuPorts(const WholeGraph& whole, const Dims& bounds, Tables& tables) {
  tables.state_count = std::ssize(whole.state);
  for (int64_t input = 0; input < std::ssize(whole.input_names); ++input) {
    for (const int64_t size : whole.graph->parameters[input].dims()) {
      if (!Varies(size)) continue;
      const int64_t dim = std::ranges::find(whole.dims, size) - whole.dims.begin();
      if (dim == std::ssize(whole.dims)) {
        return InvalidArgument("input '", whole.input_names[input], "' has the size ", Dim(size),
                               ", and a library for a GPU takes only plain dims");
      }
      tables.varying_dims.push_back({input, dim, bounds[dim]});
    }
  }
  return absl::OkStatus();
}

class LibraryWriter {
 public:
  LibraryWriter(absl::Span<const LibraryModel> models, const JitOptions& jit,
                const CompileOptions& options, const LibraryExtras& extras,
                const Platform& platform, std::vector<plan::Target> targets)
      : models_(models),
        jit_(jit),
        options_(options),
        extras_(extras),
        platform_(platform),
        targets_(std::move(targets)),
        // A dot keeps these symbols apart from any C name.
        assembler_(jit.device == "cuda" ? "kernel" : options.name + ".kernel") {}

  // Does the slow work, in memory. Until Write, ending the process leaves nothing behind.
  absl::Status Build() {
    TRACEFUSE_RETURN_IF_ERROR(Describe());
    TRACEFUSE_RETURN_IF_ERROR(Plan());
    TRACEFUSE_RETURN_IF_ERROR(CheckPlatformSuffices());
    TRACEFUSE_RETURN_IF_ERROR(GenerateCode());
    return extras_.self_test_inputs ? RecordSelfTest() : absl::OkStatus();
  }

  absl::Status Write(StagedFiles& files) {
    const std::string& name = options_.name;
    Report("linking", 0);
    TRACEFUSE_ASSIGN_OR_RETURN(std::vector<std::string> objects, WriteObjects(files));
    // The linker maps the weights, and holds its output in memory.
    const size_t linked = options_.external_weights ? 0 : contents_.constant_bytes;
    TRACEFUSE_RETURN_IF_ERROR(CheckHeadroom(kLlvmHeadroomBytes + 2 * linked));
    const aot::LinkJob job{library_, targets_.back(), std::move(objects), files};
    const aot::Format& format = *platform_.format;
    TRACEFUSE_RETURN_IF_ERROR(Link(files, &Platform::static_library, aot::WriteStaticLibrary, job));
    TRACEFUSE_RETURN_IF_ERROR(
        Link(files, &Platform::shared_library, format.write_shared_library, job));
    TRACEFUSE_RETURN_IF_ERROR(
        Link(files, &Platform::import_library, format.write_import_library, job));
    if (!summary_.script.empty()) {
      TRACEFUSE_RETURN_IF_ERROR(Deliver(files, summary_.script, EsModule(library_)));
      TRACEFUSE_RETURN_IF_ERROR(
          Deliver(files, library_.File(&Platform::script_types), TypeScriptTypes(library_)));
    }
    TRACEFUSE_RETURN_IF_ERROR(Deliver(files, name + ".h", Header(library_)));
    TRACEFUSE_RETURN_IF_ERROR(Deliver(files, name + ".json", Manifest(library_)));
    TRACEFUSE_RETURN_IF_ERROR(Deliver(files, name + "Config.cmake", CMakeConfig(library_)));
    TRACEFUSE_RETURN_IF_ERROR(Deliver(files, name + ".pc", PkgConfig(library_)));
    const std::string self_test = name + "_self_test.c";
    if (self_test_) TRACEFUSE_RETURN_IF_ERROR(Deliver(files, self_test, *self_test_));

    // An earlier library's optional files go with it. The user's own files of those names stay.
    const auto remove_ours = [&](const std::string& file, absl::string_view start) {
      if (FileStartsWith(fs::path(options_.folder) / file, start)) files.Remove(file);
    };
    for (const Platform& other : aot::AllPlatforms()) RemoveFilesFor(other, files);
    if (!options_.external_weights) remove_ours(name + ".weights", TRACEFUSE_WEIGHTS_MAGIC);
    if (!self_test_) remove_ours(self_test, aot::SelfTestOpening(library_));
    return absl::OkStatus();
  }

  const LibrarySummary& summary() const { return summary_; }

 private:
  bool is_gpu() const { return jit_.device == "cuda"; }

  void Report(const char* activity, double done) const {
    if (extras_.progress) extras_.progress(activity, done);
  }

  // Another platform's library would not match the new header. Its net.json tells that it is ours.
  void RemoveFilesFor(const Platform& other, StagedFiles& files) const {
    const auto manifest = MappedFile::Open(fs::path(options_.folder) / (options_.name + ".json"));
    if (!manifest.ok() ||
        !absl::StrContains(manifest->bytes(), Cat("\"target\": \"", other.triple, "\"")))
      return;
    const aot::Interface earlier{.name = options_.name, .platform = &other};
    for (const auto kind :
         {&Platform::static_library, &Platform::shared_library, &Platform::import_library,
          &Platform::script, &Platform::script_types}) {
      if (*(other.*kind) != '\0' && earlier.File(kind) != library_.File(kind))
        files.Remove(earlier.File(kind));
    }
  }

  std::vector<plan::Target> KernelTargets() const {
    return is_gpu() ? std::vector{plan::GpuTarget()} : targets_;
  }

  // These two add a file that the user gets.
  absl::Status Deliver(StagedFiles& files, const std::string& file, absl::string_view bytes) {
    summary_.files.emplace_back(file, bytes.size());
    return files.Write(file, bytes);
  }
  absl::Status Link(StagedFiles& files, const char* Platform::* kind, aot::Linker link,
                    const aot::LinkJob& job) {
    const std::string file = library_.File(kind);
    if (file.empty()) return absl::OkStatus();
    const std::string path = files.Add(file);
    TRACEFUSE_RETURN_IF_ERROR(link(path, job));
    std::error_code ignored;
    summary_.files.emplace_back(file, fs::file_size(path, ignored));
    return absl::OkStatus();
  }

  absl::Status Describe() {
    library_ = {.name = options_.name,
                .platform = &platform_,
                .dynamic_batch = models_[0].for_batch != nullptr,
                .is_gpu = is_gpu(),
                .weights_file = options_.external_weights ? options_.name + ".weights" : ""};
    for (const plan::Target& target : KernelTargets()) library_.levels.emplace_back(target.level);
    if (library_.dynamic_batch) Report("checking the batch", 0);
    TRACEFUSE_ASSIGN_OR_RETURN(contents_.initial_state, aot::Describe(models_, library_));
    return absl::OkStatus();
  }

  absl::Status AddVariant(int64_t entry, const Graph& graph, int64_t batch, const Dims& bounds) {
    Report("planning", 0);
    plan::Options planning{.jit = jit_,
                           .batch_independent_weights =
                               library_.dynamic_batch || !bounds.empty() || models_.size() > 1};
    for (const StateValue& state : models_[entry].whole.state)
      planning.state.push_back(!state.only_grows);
    for (const plan::Target& target : KernelTargets()) {
      planning.target = target;
      TRACEFUSE_ASSIGN_OR_RETURN(programs_.emplace_back(), plan::MakePlan(graph, planning));
      contents_.variants.push_back(
          {assembler_.Add(programs_.back(), target), target.features, batch, bounds, entry});
      if (!platform_.has_threads) KeepToOneThread(contents_.variants.back().tables);
      summary_.arena_bytes = std::max(summary_.arena_bytes, programs_.back().arena_bytes);
    }
    return is_gpu()
               ? DescribeGpuPorts(models_[entry].whole, bounds, contents_.variants.back().tables)
               : absl::OkStatus();
  }

  // Whether code for this batch is worth having, after that for half of it.
  bool WantsBatch(int64_t batch) const {
    if (!is_gpu()) return batch <= kLargestBatch && summary_.arena_bytes < kAmpleArenaBytes;
    const std::vector<int64_t>& ports = contents_.variants.back().tables.port_bytes;
    return batch <= plan::kGpuLargestBatch &&
           std::reduce(ports.begin(), ports.end(), summary_.arena_bytes) <
               plan::kGpuAmpleBatchBytes;
  }

  absl::Status Plan() {
    for (int64_t entry = 0; entry < std::ssize(models_); ++entry) {
      const WholeGraph& whole = models_[entry].whole;
      for (const Dims& bounds : VariantBounds(whole.dims)) {
        const GraphPtr graph = bounds == Bounds(whole.dims)
                                   ? whole.graph
                                   : WithBounds(*whole.graph, whole.dims, bounds);
        TRACEFUSE_RETURN_IF_ERROR(AddVariant(entry, *graph, 1, bounds));
      }
    }
    for (int64_t batch = 2; library_.dynamic_batch && WantsBatch(batch); batch *= 2) {
      TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, models_[0].for_batch(batch));
      TRACEFUSE_RETURN_IF_ERROR(AddVariant(0, *graph, batch, {}));
    }
    std::ranges::sort(contents_.variants, std::greater(), [](const aot::Variant& v) {
      return std::tuple(v.cpu_features, -v.entry, v.batch, v.bounds);
    });
    contents_.kernel_symbols = assembler_.symbols();
    contents_.constant_bytes = summary_.weight_bytes = assembler_.constant_bytes();
    summary_.levels = library_.levels;
    summary_.static_library = library_.File(&Platform::static_library);
    summary_.link_flags = library_.LinkFlags();
    summary_.script = library_.File(&Platform::script);
    size_t workspace = 0;
    for (const aot::Variant& variant : contents_.variants)
      workspace = std::max(workspace, tracefuse_workspace_bytes(&variant.tables.sizes, 1));
    library_.arena_bytes = static_cast<int64_t>(
        workspace + tracefuse_arena_head_bytes(platform_.has_system, TableWords(library_),
                                               library_.state_bytes));
    if (options_.external_weights || assembler_.constant_bytes() <= kMostLinkedBytes) {
      return absl::OkStatus();
    }
    return InvalidArgument("the weights take ", assembler_.constant_bytes() / 1000'000,
                           " MB, and a library's limit is ", kMostLinkedBytes / 1000'000,
                           " MB; use --external-weights");
  }

  absl::Status CheckPlatformSuffices() const {
    int64_t ports = 0;
    for (const aot::Variant& variant : contents_.variants) {
      if (!platform_.has_system && variant.tables.sizes.print != nullptr)
        return InvalidArgument("the model prints, but ", platform_.triple,
                               " has no operating system; export it without its Print ops");
      const std::vector<int64_t>& sizes = variant.tables.port_bytes;
      ports = std::max(ports, std::reduce(sizes.begin(), sizes.end()));
    }
    const int64_t bytes = summary_.weight_bytes + library_.arena_bytes + ports;
    if (platform_.pointer_bytes == 8 || bytes <= kMostNarrowBytes) return absl::OkStatus();
    return InvalidArgument("the weights, the arena and a call's buffers take ", bytes / 1000'000,
                           " MB, and the limit on ", platform_.triple, " is ",
                           kMostNarrowBytes / 1000'000, " MB");
  }

  absl::Status GenerateCode() {
    static_assert(sizeof(tracefuse_weights_header) == aot::kMostHeadBytes);
    const auto bytes = static_cast<int64_t>(contents_.constant_bytes);
    aot::DataObject wrapping;
    auto& [head, tail] = wrapping;
    if (!options_.external_weights) {
      contents_.constants_symbol = options_.name + ".constants";
      wrapping = platform_.format->wrap_data(contents_.constants_symbol, bytes, targets_[0]);
    }
    const int64_t tail_at = int64_t{aot::kMostHeadBytes} + bytes;
    TRACEFUSE_ASSIGN_OR_RETURN(weights_,
                               Tensor::Allocate(DType::kUInt8, {tail_at + std::ssize(tail)}));
    std::byte* constants = weights_.mutable_data() + aot::kMostHeadBytes;
    TRACEFUSE_ASSIGN_OR_RETURN(
        objects_, assembler_.Build(is_gpu() ? ir::Output::kAssembly : ir::Output::kObject,
                                   constants, [&](size_t done, size_t all) {
                                     Report("compiling",
                                            static_cast<double>(done) / static_cast<double>(all));
                                   }));
    if (is_gpu()) {
      contents_.ptx = std::exchange(objects_, {});
      contents_.placements = assembler_.Placements();
    }
    if (options_.external_weights) {
      contents_.checksum = tracefuse_checksum(constants, bytes);
      const tracefuse_weights_header header = {TRACEFUSE_WEIGHTS_MAGIC, TRACEFUSE_WEIGHTS_VERSION,
                                               contents_.constant_bytes, contents_.checksum};
      head.assign(reinterpret_cast<const char*>(&header), sizeof header);
    }
    weights_start_ = aot::kMostHeadBytes - head.size();
    std::memcpy(weights_.mutable_data() + weights_start_, head.data(), head.size());
    std::memcpy(weights_.mutable_data() + tail_at, tail.data(), tail.size());
    TRACEFUSE_ASSIGN_OR_RETURN(objects_.emplace_back(),
                               RuntimeObject(library_, contents_, targets_.back()));
    return absl::OkStatus();
  }

  // Also writes any external weights. Returns the objects' paths.
  absl::StatusOr<std::vector<std::string>> WriteObjects(StagedFiles& files) {
    const Tensor weights = std::exchange(weights_, {});  // The linker needs their memory.
    const absl::string_view weight_bytes(
        reinterpret_cast<const char*>(weights.data()) + weights_start_,
        weights.bytes() - weights_start_);
    std::vector<absl::string_view> objects(objects_.begin(), objects_.end());
    if (options_.external_weights) {
      TRACEFUSE_RETURN_IF_ERROR(Deliver(files, library_.weights_file, weight_bytes));
    } else {
      objects.push_back(weight_bytes);
    }
    std::vector<std::string> paths;
    for (const absl::string_view object : objects) {
      const std::string name = Cat(options_.name, ".", paths.size(), ".o");
      TRACEFUSE_ASSIGN_OR_RETURN(paths.emplace_back(), files.WriteScratch(name, object));
    }
    return paths;
  }

  // The results are recorded by running the model on this machine.
  absl::Status RecordSelfTest() {
    Report("recording the self-test", 0);
    const WholeGraph& whole = models_[0].whole;
    TRACEFUSE_ASSIGN_OR_RETURN(const auto compiler,
                               MakeCpuCompiler({.winograd = jit_.winograd, .fma = jit_.fma}));
    TRACEFUSE_ASSIGN_OR_RETURN(std::shared_ptr<Executable> executable,
                               compiler->Compile(whole.graph));
    const AnySizeProgram program(whole, std::move(executable));
    std::vector<Tensor> inputs = *extras_.self_test_inputs;
    for (const StateValue& state : whole.state) inputs.push_back(state.initial);
    const TensorsOr results = program.Run(inputs, nullptr);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(results.status(), "recording the self-test"));
    self_test_ = SelfTest(library_, inputs, program.SizesOf(inputs), *results);
    return absl::OkStatus();
  }

  absl::Span<const LibraryModel> models_;
  const JitOptions& jit_;
  const CompileOptions& options_;
  const LibraryExtras& extras_;
  const Platform& platform_;
  std::vector<plan::Target> targets_;
  Assembler assembler_;
  std::deque<plan::Program> programs_;
  aot::Interface library_;
  aot::Contents contents_;
  std::vector<std::string> objects_;
  Tensor weights_;  // From `weights_start_` on, the bytes of an object or of the external file.
  size_t weights_start_ = 0;
  std::optional<std::string> self_test_;
  LibrarySummary summary_;
};

}  // namespace

absl::StatusOr<LibrarySummary> WriteLibrary(absl::Span<const LibraryModel> models,
                                            const JitOptions& jit, const CompileOptions& options,
                                            const LibraryExtras& extras) try {
  TRACEFUSE_RETURN_IF_ERROR(CheckName(options.name));
  if (jit.device.starts_with("cuda:")) {
    return InvalidArgument("a library is compiled for the device cuda, and ", options.name,
                           "_create_on then takes the GPU's index");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const Platform* platform, aot::FindPlatform(options.target));
  if (jit.device == "cuda" && !platform->has_cuda)
    return InvalidArgument("a library for a GPU needs 64-bit Linux with glibc, not ",
                           platform->triple);
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<plan::Target> targets,
                             FindTargets(models, *platform, jit, options.cpu));
  LibraryWriter writer(models, jit, options, extras, *platform, std::move(targets));
  TRACEFUSE_RETURN_IF_ERROR(writer.Build());
  std::error_code error;
  fs::create_directories(options.folder, error);
  if (error) {
    return absl::UnavailableError(
        Cat("cannot write into '", options.folder, "': ", error.message()));
  }
  TRACEFUSE_RETURN_IF_ERROR(
      StagedFiles::Replace(options.folder, options.name + ".h",
                           [&](StagedFiles& files) { return writer.Write(files); }));
  return writer.summary();
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("there is not enough memory to compile the library");
}

}  // namespace tracefuse
