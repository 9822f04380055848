// Dependencies between folders, and between the rooms of each, point one way, and only codegen/
// sees LLVM.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;

const std::map<std::string, std::set<std::string>> kMayUse = {
    {"tools", {"tracing", "codegen", "passes", "runtime", "graph", "proto"}},
    {"tracing", {"codegen", "passes", "runtime", "graph", "proto"}},
    {"codegen", {"passes", "runtime", "graph"}},
    {"passes", {"graph"}},
    {"runtime", {"graph"}},
    {"graph", {"proto"}},
    {"proto", {}},
};

// The order inside each folder, lowest first. Rooms on one line may use each other.
const std::vector<std::set<std::string>> kRooms = {
    {"graph/base"},
    {"graph/ir"},
    {"graph/primitives"},
    {"graph/ops", "graph/autodiff"},  // An op's gradient may differentiate its decomposition.
    {"graph/io"},
    {"graph/io/numpy"},
    {"graph/io/stablehlo", "graph/io/stablehlo/ops"},
    {"graph/io/tensorflow"},
    {"graph/io/foreign"},
    {"graph/io/onnx", "graph/io/onnx/ops"},
    {"graph/io/tflite", "graph/io/tflite/ops"},

    {"runtime/core"},
    {"runtime"},

    {"passes/rewriting"},
    {"passes/tensorflow"},
    {"passes/normalize"},
    {"passes/sizes"},
    {"passes/optimize"},
    {"passes/partition"},
    {"passes/primitives"},
    {"passes/quantized"},
    {"passes"},

    {"codegen/plan"},
    {"codegen/plan/lower"},
    {"codegen/plan/schedule"},
    {"codegen/plan/cpu"},
    {"codegen/plan/gpu"},
    {"codegen/emit"},
    {"codegen/cpu"},
    {"codegen/gpu"},
    {"codegen", "codegen/aot", "codegen/aot/platforms"},

    {"tracing/driver"},
    // An eager op is recorded on tapes, and a variable is read by traces.
    {"tracing/eager", "tracing/functions", "tracing/transforms"},
    {"tracing/parallel", "tracing/parallel/mpi"},
    {"tracing", "tracing/c"},

    {"tools/cli", "tools/cli/layers", "tools/cli/viewer"},
};

// The few files that call into a later room of their folder.
const std::map<std::string, std::string> kReachesUp = {
    {"graph/ir/builder.cc", "graph/primitives"},        // It folds constants as they are added.
    {"graph/io/model.cc", "graph/io/"},                 // It lists the importers.
    {"graph/ir/op_def.cc", "graph/ops"},                // It fills the registry on first use.
    {"codegen/plan/planner.cc", "codegen/plan/lower"},  // It runs the steps.
};

// A room's place in kRooms, or -1.
int RankOf(const fs::path& room) {
  const auto found =
      std::ranges::find_if(kRooms, [&](const auto& rooms) { return rooms.contains(room); });
  return found == kRooms.end() ? -1 : static_cast<int>(found - kRooms.begin());
}

// Both paths are from the top of the project.
bool MayInclude(const fs::path& file, const fs::path& header) {
  const std::string from = *file.begin();
  const std::string to = *header.begin();
  if (to == "llvm" || to == "mlir" || to == "lld")
    return from == "codegen" && file.extension() == ".cc";
  if (to == ".." || to == "test") return false;
  if (!kMayUse.contains(to)) return true;
  const fs::path room = header.parent_path();
  if (file.parent_path() == "runtime/core") return room == "runtime/core";
  if (from != to) return kMayUse.at(from).contains(to);
  if (room == file.parent_path()) return true;
  if (kReachesUp.contains(file) && room.string().starts_with(kReachesUp.at(file))) return true;
  return RankOf(room) >= 0 && RankOf(room) <= RankOf(file.parent_path());
}

TEST(Layers, TheRuleRefusesWhatPointsUpOrSideways) {
  EXPECT_TRUE(MayInclude("passes/normalize/prune.cc", "graph/ir/graph.h"));
  EXPECT_FALSE(MayInclude("graph/ir/graph.cc", "passes/normalize/prune.h"));
  EXPECT_FALSE(MayInclude("runtime/executor.cc", "passes/normalize/prune.h"));
  EXPECT_FALSE(MayInclude("runtime/core/pool.c", "graph/base/dtype.h"));
  EXPECT_FALSE(MayInclude("codegen/plan/cpu/loops.cc", "codegen/emit/ir.h"));
  EXPECT_TRUE(MayInclude("graph/ir/graph.h", "graph/base/tensor.h"));
  EXPECT_FALSE(MayInclude("graph/base/tensor.h", "graph/ir/graph.h"));
  EXPECT_FALSE(MayInclude("graph/ir/builder.h", "graph/primitives/evaluator.h"));
  EXPECT_FALSE(MayInclude("graph/unlisted/new.cc", "graph/base/tensor.h"));
  EXPECT_FALSE(MayInclude("codegen/library.h", "llvm/IR/Module.h"));
  EXPECT_FALSE(MayInclude("tools/cli/run.cc", "mlir/IR/Value.h"));
}

TEST(Layers, NoFolderIncludesAHeaderFromAboveIt) {
  const fs::path root = TRACEFUSE_SOURCE_FOLDER;
  const std::string directive = "#include ";
  int includes = 0;
  for (const auto& [folder, allowed] : kMayUse) {
    for (const fs::path& file : fs::recursive_directory_iterator(root / folder)) {
      std::ifstream text(file);
      for (std::string line; fs::is_regular_file(file) && std::getline(text, line);) {
        if (!line.starts_with(directive)) continue;
        const size_t start = directive.size() + 1;
        const std::string header = line.substr(start, line.find_first_of("\">", start) - start);
        EXPECT_TRUE(MayInclude(file.lexically_relative(root), header)) << file << ": " << line;
        ++includes;
      }
    }
  }
  EXPECT_GT(includes, 100);
}

}  // namespace
