// The tracefuse program.
#include <atomic>
#include <csignal>
#include <iostream>

#include "graph/interrupt.h"
#include "tools/cli/subcommands.h"

namespace {

std::atomic<int> deferred_signal = 0;

// A signal ends the program at once, unless it must first remove a half-written file.
void HandleSignal(int number) {
  std::signal(number, SIG_DFL);
  deferred_signal = number;
  if (!tracefuse::PendingWrite::Exists()) std::raise(number);
}

void HandleSignals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, HandleSignal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, with a message.
  tracefuse::SetInterruptTest([] { return deferred_signal != 0; });
}

}  // namespace

int main(int argc, char** argv) {
  using namespace tracefuse::cli;
  HandleSignals();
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
  const int status = program.Main(argc, argv);
  if (deferred_signal != 0) std::raise(deferred_signal);
  return status;
}
