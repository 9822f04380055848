// Writing for people: messages, tables and sizes. Users' text never reaches a terminal raw.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "graph/base/tensor.h"

namespace tracefuse::cli {

// With control characters and bytes that are not UTF-8 spelt as \xNN.
std::string Printable(absl::string_view text);
// As one word of a shell command.
std::string ShellQuoted(absl::string_view text);
// " FLAG VALUE" for each value, for a shell.
std::string FlagsFor(const char* flag, const std::vector<std::string>& values);

// To standard error.
void PrintError(absl::string_view message);
void PrintNote(absl::string_view message);

// To standard output, or to a file if `path` is neither empty nor "-".
absl::Status WriteOutput(const std::string& path, absl::string_view bytes);
absl::Status FlushOutput();
bool OutputIsTerminal();

// While this lives, only what is written to std::cout reaches standard output. Whatever a model or
// a plugin prints goes to standard error, so that it cannot spoil a result that a program will
// parse.
class ReservedOutput {
 public:
  ReservedOutput();
  ReservedOutput(const ReservedOutput&) = delete;
  ReservedOutput& operator=(const ReservedOutput&) = delete;
  ~ReservedOutput();

 private:
  int output_;
  std::stringbuf held_;
  std::streambuf* stream_;
};

// Bold on a terminal, unless NO_COLOR is set.
std::string Heading(absl::string_view text);

// Such as "25.6 M", with `unit` after the prefix.
std::string Scaled(double value, absl::string_view unit = "");
std::string Duration(double seconds);
// An element of a numeric tensor: an integer whole, and a float or a complex number to six digits.
std::string ElementText(const Tensor& tensor, int64_t index);

class Table {
 public:
  // A title that starts with '>' aligns its column to the right. Empty titles are not shown.
  explicit Table(const std::vector<std::string>& titles);
  void Add(const std::vector<std::string>& cells);
  void Print(absl::string_view indent = "") const;

 private:
  std::vector<bool> aligns_right_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tracefuse::cli
