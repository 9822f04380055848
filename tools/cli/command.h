// Declaring subcommands and their flags. Only command.cc sees CLI11, which is slow to compile.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace tracefuse::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitDifferent = 3;

// One subcommand. The variables that flags name must outlive it: see Keep().
class Command {
 public:
  explicit Command(CLI::App* app) : app_(app) {}

  // A default-made T that lives as long as the command.
  template <typename T>
  T& Keep() {
    return *std::static_pointer_cast<T>(kept_.emplace_back(std::make_shared<T>()));
  }

  // A name without dashes is a positional argument. `what` stands for the value in the help.
  Command& Option(const std::string& name, std::string& value, const std::string& what,
                  const std::string& help);
  // May be given several times.
  Command& Option(const std::string& name, std::vector<std::string>& values,
                  const std::string& what, const std::string& help);
  // These refuse a negative number.
  Command& Option(const std::string& name, int& value, const std::string& what,
                  const std::string& help);
  Command& Option(const std::string& name, double& value, const std::string& what,
                  const std::string& help);
  Command& Choice(const std::string& name, std::string& value,
                  const std::vector<std::string>& choices, const std::string& help,
                  const std::function<bool(const std::string&)>& is_other_choice = nullptr);
  Command& Flag(const std::string& name, bool& value, const std::string& help);
  // A flag that makes `value` false.
  Command& Disable(const std::string& name, bool& value, const std::string& help);
  // Applies to the last option declared.
  Command& Required();
  Command& Examples(const std::vector<std::string>& lines);
  // An error is printed, and ends the program with kExitFailure unless another status was set.
  void Run(std::function<absl::Status()> action) { action_ = std::move(action); }

  void set_exit_status(int status) { exit_status_ = status; }
  absl::Status UsageError(const std::string& message);

 private:
  friend class CommandLine;

  CLI::App* app_;
  std::vector<std::shared_ptr<void>> kept_;
  std::function<absl::Status()> action_;
  int exit_status_ = 0;
};

class CommandLine {
 public:
  CommandLine();
  ~CommandLine();

  Command& Add(const std::string& name, const std::string& summary);
  // Parses the arguments, runs the subcommand that they name, and returns the exit status.
  int Main(int argc, char** argv);
  std::string BashCompletion() const;

 private:
  int ReportUnexpected(const CLI::App& app, const std::string& argument) const;

  std::unique_ptr<CLI::App> app_;
  std::deque<Command> commands_;
  std::vector<std::string> plugins_;
};

}  // namespace tracefuse::cli
