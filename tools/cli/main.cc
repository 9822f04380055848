// The tracefuse program.
#include <iostream>

#include "tools/cli/subcommands.h"

int main(int argc, char** argv) {
  using namespace tracefuse::cli;
  Program program;
  AddRun(program);
  AddBench(program);
  AddCompile(program);
  AddProfile(program);
  AddInspect(program);
  AddDump(program);
  AddDiff(program);
  AddOptimize(program);
  AddPasses(program);
  AddOps(program);
  program.Add("completion", "Print a script for bash: source <(tracefuse completion)").Run([&] {
    std::cout << program.BashCompletion();
    return absl::OkStatus();
  });
  return program.Main(argc, argv);
}
