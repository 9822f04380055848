#include "tools/cli/command.h"

#include <CLI/CLI.hpp>
#include <new>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "codegen/emit/headroom.h"
#include "graph/base/suggest.h"
#include "tools/cli/terminal.h"
#include "tracing/extension.h"

namespace tracefuse::cli {
namespace {

// For the tables that are made on first use, in code that cannot report a lack of memory.
constexpr size_t kStartingBytes = size_t{8} << 20;

std::vector<std::string> FlagsOf(const CLI::App& app) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  return flags;
}

std::vector<std::string> SubcommandsOf(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* each : app.get_subcommands(nullptr)) names.push_back(each->get_name());
  return names;
}

}  // namespace

Command& Command::Option(const std::string& name, std::string& value, const std::string& what,
                         const std::string& help) {
  app_->add_option(name, value, help)->type_name(what);
  return *this;
}

Command& Command::Option(const std::string& name, std::vector<std::string>& values,
                         const std::string& what, const std::string& help) {
  app_->add_option(name, values, help)->type_name(what)->allow_extra_args(false);
  return *this;
}

Command& Command::Option(const std::string& name, int& value, const std::string& what,
                         const std::string& help) {
  app_->add_option(name, value, help)
      ->type_name(what)
      ->check(CLI::Range(0, INT_MAX).description(""));
  return *this;
}

Command& Command::Option(const std::string& name, double& value, const std::string& what,
                         const std::string& help) {
  app_->add_option(name, value, help)->type_name(what)->check(CLI::Range(0.0, 1e9).description(""));
  return *this;
}

Command& Command::Choice(const std::string& name, std::string& value,
                         const std::vector<std::string>& choices, const std::string& help,
                         const std::function<bool(const std::string&)>& is_other_choice) {
  const auto check = [=](const std::string& given) -> std::string {
    if (std::ranges::count(choices, given) > 0 || (is_other_choice && is_other_choice(given)))
      return "";
    return absl::StrCat(
        "'", given, "' is not one of ", absl::StrJoin(choices, ", "),
        DidYouMean(given, std::vector<absl::string_view>(choices.begin(), choices.end())));
  };
  app_->add_option(name, value, help)->type_name("NAME")->check(check);
  return *this;
}

Command& Command::Flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
  return *this;
}

Command& Command::Disable(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag_callback(name, [&value] { value = false; }, help);
  return *this;
}

Command& Command::Required() {
  app_->get_options().back()->required();
  return *this;
}

Command& Command::Examples(const std::vector<std::string>& lines) {
  app_->footer("Examples:\n  tracefuse " + absl::StrJoin(lines, "\n  tracefuse "));
  return *this;
}

absl::Status Command::UsageError(const std::string& message) {
  exit_status_ = kExitUsage;
  return absl::InvalidArgumentError(message);
}

CommandLine::CommandLine()
    : app_(std::make_unique<CLI::App>("Compiles TensorFlow graphs into fused native code.",
                                      "tracefuse")) {
  app_->set_version_flag("--version", "tracefuse " TRACEFUSE_VERSION);
  app_->require_subcommand(0, 1);
  app_->allow_extras();  // So that we can suggest what was meant.
  app_->get_formatter()->column_width(34);
  app_->footer(
      "Examples:\n  tracefuse inspect saved_model\n  tracefuse run model.pb --input image=cat.npy\n"
      "  tracefuse run --help");
}

CommandLine::~CommandLine() = default;

Command& CommandLine::Add(const std::string& name, const std::string& summary) {
  return commands_.emplace_back(app_->add_subcommand(name, summary)->footer(""))
      .Option("--plugin", plugins_, "FILE.so", "Load custom ops and passes first");
}

int CommandLine::ReportUnexpected(const CLI::App& app, const std::string& argument) const {
  const std::vector<std::string> known =
      argument.starts_with("-") ? FlagsOf(app) : SubcommandsOf(app);
  const std::string hint = DidYouMean(argument.substr(0, argument.find('=')),
                                      std::vector<absl::string_view>(known.begin(), known.end()));
  PrintError(
      absl::StrCat("unexpected argument '", argument, "'", hint.empty() ? "; see --help" : hint));
  return kExitUsage;
}

int CommandLine::Main(int argc, char** argv) {
  try {
    app_->parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app_->exit(error);
    PrintError(absl::StrCat(error.what(), "; see --help"));
    return kExitUsage;
  }
  if (const auto extras = app_->remaining(); !extras.empty())
    return ReportUnexpected(*app_, extras[0]);
  for (Command& command : commands_) {
    if (!command.app_->parsed()) continue;
    if (const auto extras = command.app_->remaining(); !extras.empty())
      return ReportUnexpected(*command.app_, extras[0]);
    absl::Status status = CheckHeadroom(kStartingBytes);
    try {
      const CLI::Option* json = command.app_->get_option_no_throw("--json");
      std::optional<ReservedOutput> reserved;
      if (json != nullptr && json->count() > 0) reserved.emplace();
      for (const std::string& plugin : plugins_) status.Update(LoadPlugin(plugin));
      if (status.ok()) status = command.action_();
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError("there is not enough memory");
    }
    status.Update(FlushOutput());
    if (status.ok()) return command.exit_status_;
    PrintError(status.message());
    return command.exit_status_ == kExitUsage ? kExitUsage : kExitFailure;
  }
  std::cerr << app_->help();
  return kExitUsage;
}

std::string CommandLine::BashCompletion() const {
  std::string script = "_tracefuse() {\n  local words\n  case \"${COMP_WORDS[1]}\" in\n";
  for (const Command& command : commands_) {
    absl::StrAppend(&script, "    ", command.app_->get_name(), ") words=\"",
                    absl::StrJoin(FlagsOf(*command.app_), " "), "\" ;;\n");
  }
  absl::StrAppend(
      &script, "  esac\n  if (( COMP_CWORD == 1 )); then\n    words=\"",
      absl::StrJoin(SubcommandsOf(*app_), " "),
      " --help --version\"\n  elif [[ ${COMP_WORDS[COMP_CWORD]} != -* ]]; then\n    return\n  fi\n"
      "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"${COMP_WORDS[COMP_CWORD]}\")\n}\n"
      "complete -o default -F _tracefuse tracefuse\n");
  return script;
}

}  // namespace tracefuse::cli
