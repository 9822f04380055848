// The subcommands. Each function is defined in the file of its name.
#pragma once

#include "tools/cli/command.h"

namespace tracefuse::cli {

void AddRun(Program& program);
void AddBench(Program& program);
void AddCompile(Program& program);
void AddDump(Program& program);
void AddInspect(Program& program);
void AddProfile(Program& program);
void AddDiff(Program& program);
void AddOptimize(Program& program);
void AddPasses(Program& program);
void AddOps(Program& program);

}  // namespace tracefuse::cli
