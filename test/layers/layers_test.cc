// Dependencies between folders point one way, and only codegen/ sees LLVM.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>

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

// Both paths are from the top of the project.
bool MayInclude(const fs::path& file, const fs::path& header) {
  const std::string from = *file.begin();
  const std::string to = *header.begin();
  if (to == "llvm" || to == "mlir" || to == "lld")
    return from == "codegen" && file.extension() == ".cc";
  if (to == ".." || to == "test") return false;
  if (!kMayUse.contains(to)) return true;
  if (file.parent_path() == "runtime/core") return header.parent_path() == "runtime/core";
  if (file.parent_path() == "codegen/plan" && to == "codegen") {
    return header.parent_path() == "codegen/plan";
  }
  return from == to || kMayUse.at(from).contains(to);
}

TEST(Layers, TheRuleRefusesWhatPointsUpOrSideways) {
  EXPECT_TRUE(MayInclude("passes/prune.cc", "graph/graph.h"));
  EXPECT_FALSE(MayInclude("graph/graph.cc", "passes/prune.h"));
  EXPECT_FALSE(MayInclude("runtime/executor.cc", "passes/prune.h"));
  EXPECT_FALSE(MayInclude("runtime/core/pool.c", "graph/dtype.h"));
  EXPECT_FALSE(MayInclude("codegen/plan/loops.cc", "codegen/ir/ir.h"));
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
