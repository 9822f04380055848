#include "tools/cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cmath>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <cwctype>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/status.h"
#include "graph/io/staged_files.h"

namespace tracefuse::cli {
namespace {

std::string Styled(int descriptor, const char* style, absl::string_view text) {
  const char* no_color = std::getenv("NO_COLOR");  // NOLINT(concurrency-mt-unsafe)
  if (isatty(descriptor) == 0 || (no_color != nullptr && *no_color != '\0'))
    return std::string(text);
  return absl::StrCat("\033[", style, "m", text, "\033[0m");
}

void PrintMessage(const char* style, const char* label, absl::string_view message) {
  std::cerr << Styled(STDERR_FILENO, style, label) << ' ';
  for (absl::string_view line : absl::StrSplit(message, '\n')) std::cerr << Printable(line) << '\n';
}

size_t Width(absl::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string Printable(absl::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isprint)) return std::string(text);
  static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(kUtf8);
  std::string out;
  while (!text.empty()) {
    wchar_t letter = 0;
    std::mbstate_t state{};
    const size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const bool is_plain = length > 0 && length <= text.size() && std::iswprint(letter) != 0;
    out += is_plain ? std::string(text.substr(0, length))
                    : absl::StrFormat("\\x%02x", static_cast<uint8_t>(text[0]));
    text.remove_prefix(is_plain ? length : 1);
  }
  uselocale(before);
  return out;
}

std::string FlagsFor(const char* flag, const std::vector<std::string>& values) {
  std::string text;
  for (const std::string& value : values) text += Cat(" ", flag, " ", ShellQuoted(value));
  return text;
}

std::string ShellQuoted(absl::string_view text) {
  const auto is_safe = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-+=:,./", c);
  };
  if (!text.empty() && std::ranges::all_of(text, is_safe)) return std::string(text);
  if (Printable(text) == text)
    return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "'\\''"}}), "'");
  return absl::StrCat("$'", Printable(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"'", "\\'"}})),
                      "'");
}

void PrintError(absl::string_view message) { PrintMessage("1;31", "error:", message); }
void PrintNote(absl::string_view message) { PrintMessage("1;36", "note:", message); }

absl::Status WriteOutput(const std::string& path, absl::string_view bytes) {
  if (!path.empty() && path != "-") return WriteFile(path, bytes);
  std::cout << bytes;
  return FlushOutput();
}

absl::Status FlushOutput() {
  return std::cout.flush() ? absl::OkStatus()
                           : absl::DataLossError("cannot write to standard output");
}

bool OutputIsTerminal() { return isatty(STDOUT_FILENO) != 0; }

ReservedOutput::ReservedOutput() : output_(dup(STDOUT_FILENO)), stream_(std::cout.rdbuf(&held_)) {
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

ReservedOutput::~ReservedOutput() {
  std::fflush(stdout);
  dup2(output_, STDOUT_FILENO);
  close(output_);
  std::cout.rdbuf(stream_);
  std::cout << held_.view();
}

std::string Heading(absl::string_view text) { return Styled(STDOUT_FILENO, "1", text); }

std::string Scaled(double value, absl::string_view unit) {
  constexpr const char* kPrefixes[] = {"", "k", "M", "G", "T", "P"};
  size_t step = 0;
  for (; value >= 999.5 && step + 1 < std::size(kPrefixes); ++step) value /= 1000;
  return std::string(absl::StripTrailingAsciiWhitespace(
      absl::StrFormat("%.3g %s%s", value, kPrefixes[step], unit)));
}

std::string Duration(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  if (seconds >= 1e-3) return absl::StrFormat("%.2f ms", seconds * 1e3);
  return absl::StrFormat("%.2f us", seconds * 1e6);
}

std::string ElementText(const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kUInt64) return absl::StrCat(tensor.elements<uint64_t>()[index]);
  if (IsInteger(dtype)) return absl::StrCat(tensor.IntAt(index));
  if (!IsComplex(dtype)) return absl::StrCat(tensor.DoubleAt(index));
  const double imaginary = dtype == DType::kComplex64
                               ? tensor.elements<std::complex<float>>()[index].imag()
                               : tensor.elements<std::complex<double>>()[index].imag();
  return absl::StrFormat("%g%+gj", tensor.DoubleAt(index), imaginary);
}

Table::Table(const std::vector<std::string>& titles) : rows_(1) {
  for (absl::string_view title : titles) {
    aligns_right_.push_back(absl::ConsumePrefix(&title, ">"));
    rows_[0].emplace_back(title);
  }
}

void Table::Add(const std::vector<std::string>& cells) {
  std::ranges::transform(cells, std::back_inserter(rows_.emplace_back()), Printable);
}

void Table::Print(absl::string_view indent) const {
  std::vector<size_t> widths(aligns_right_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - Width(row[i]), ' ');
      line += (aligns_right_[i] ? gap + row[i] : row[i] + gap) + "  ";
    }
    absl::StripTrailingAsciiWhitespace(&line);
    if (!line.empty()) std::cout << indent << (&row == rows_.data() ? Heading(line) : line) << '\n';
  }
}

}  // namespace tracefuse::cli
