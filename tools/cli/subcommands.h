// The subcommands. Each function is defined in the file of its name.
#pragma once

#include "tools/cli/command.h"

namespace tracefuse::cli {

void AddRun(CommandLine& cli);
void AddBench(CommandLine& cli);
void AddCompile(CommandLine& cli);
void AddDump(CommandLine& cli);
void AddInspect(CommandLine& cli);
void AddProfile(CommandLine& cli);
void AddDiff(CommandLine& cli);
void AddOptimize(CommandLine& cli);
void AddPasses(CommandLine& cli);
void AddOps(CommandLine& cli);

}  // namespace tracefuse::cli
