// The tracefuse program.
#include <atomic>
#include <csignal>
#include <iostream>

#include "graph/base/interrupt.h"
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
  CommandLine cli;
  AddRun(cli);
  AddBench(cli);
  AddCompile(cli);
  AddProfile(cli);
  AddInspect(cli);
  AddDump(cli);
  AddDiff(cli);
  AddOptimize(cli);
  AddPasses(cli);
  AddOps(cli);
  cli.Add("completion", "Print a script for bash: source <(tracefuse completion)").Run([&] {
    std::cout << cli.BashCompletion();
    return absl::OkStatus();
  });
  const int status = cli.Main(argc, argv);
  if (deferred_signal != 0) std::raise(deferred_signal);
  return status;
}
