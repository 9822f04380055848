#include "tools/cli/suggestions.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/base/size.h"
#include "graph/base/status.h"

namespace tracefuse::cli {
namespace {

struct Axis {
  const char* name;
  const char* range;
  int64_t usual;
};

constexpr Axis kBatch{"batch", "1..8", 1};
constexpr Axis kHeight{"height", "32..1024", 224};
constexpr Axis kWidth{"width", "32..1024", 224};
constexpr Axis kLength{"length", "1..512", 128};
constexpr Axis kPast{"past", "0..511", 0};

const Axis& AxisAt(const Shape& shape, int axis) {
  const auto has_colours = [&](int at) {
    return shape.dim(at) == 1 || shape.dim(at) == 3 || shape.dim(at) == 4;
  };
  if (axis == 0) return kBatch;
  if (shape.rank() != 4) return kLength;
  if (has_colours(3) && axis < 3) return axis == 1 ? kHeight : kWidth;
  if (shape.dim(2) == kUnknownDim && shape.dim(3) == kUnknownDim)
    return axis == 2 ? kHeight : kWidth;
  return kLength;
}

bool IsIdentifier(const std::string& name) {
  return !name.empty() && !absl::ascii_isdigit(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// "past_key_values.0.key" and "present.0.key" both give "0key".
std::string Timeless(const std::string& name) {
  const std::vector<std::string> tenses = {"past",  "present", "prev",    "previous", "next",
                                           "new",   "updated", "initial", "final",    "in",
                                           "input", "out",     "output"};
  std::string text = absl::AsciiStrToLower(name);
  if (text.starts_with("past_key_values")) text.erase(0, sizeof "past_key_values" - 1);
  std::vector<std::string> words = absl::StrSplit(text, absl::ByAnyChar("_./"), absl::SkipEmpty());
  std::erase_if(words,
                [&](const std::string& word) { return std::ranges::count(tenses, word) > 0; });
  return absl::StrJoin(words, "");
}

// "h0" and "hn", or "state" and "stateN", as recurrent layers' ports are called.
bool AreOneState(const std::string& input, const std::string& output) {
  std::string before = Timeless(input);
  const std::string after = Timeless(output);
  if (std::ranges::none_of(before, absl::ascii_isalpha)) return false;
  if (before == after) return true;
  if (before.ends_with('0')) before.pop_back();
  return before + "n" == after;
}

// The position of the output that seems to be the input's next value.
std::optional<size_t> NextValue(const Endpoint& input, const Binding& binding,
                                const std::vector<Type>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dtype == input.type.dtype && Refine(outputs[i].shape, input.type.shape) &&
        AreOneState(input.name, binding.outputs[i].name))
      return i;
  }
  return std::nullopt;
}

}  // namespace

Dims UsualDims(const Shape& shape) {
  Dims dims = shape.dims();
  for (int axis = 0; axis < shape.rank(); ++axis)
    dims[axis] = dims[axis] == kUnknownDim ? AxisAt(shape, axis).usual : Most(dims[axis]);
  return dims;
}

std::vector<std::string> SuggestState(const Binding& binding, const std::vector<Type>& outputs) {
  std::vector<std::string> pairs;
  for (const Endpoint& input : binding.inputs) {
    if (const auto next = NextValue(input, binding, outputs))
      pairs.push_back(Cat(input.name, "=", binding.outputs[*next].name));
  }
  // Some input must be left for a call to take.
  return pairs.size() < binding.inputs.size() ? pairs : std::vector<std::string>();
}

void SuggestSizes(const Binding& binding, const std::vector<Type>& types,
                  const std::vector<Type>& outputs, bool varies, CompileOptions& flags) {
  const auto has_range = [&](const std::string& name) {
    return std::ranges::any_of(
        flags.dims, [&](const std::string& text) { return text.starts_with(name + "="); });
  };
  for (size_t i = 0; i < types.size(); ++i) {
    const Endpoint& input = binding.inputs[i];
    // The next value of state may have dims that the input leaves open.
    const std::optional<size_t> next = NextValue(input, binding, outputs);
    const Shape shape = next ? Refine(types[i].shape, outputs[*next].shape).value_or(types[i].shape)
                             : types[i].shape;
    std::vector<std::string> dims;
    bool needs_shape = shape != types[i].shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      // The only dim of the only input is no batch.
      const bool is_signal = shape.rank() == 1 && types.size() == 1;
      if (shape.dim(axis) != kUnknownDim || (axis == 0 && !is_signal)) {
        dims.push_back(Cat(Dim(shape.dim(axis) == kUnknownDim ? 1 : shape.dim(axis))));
        continue;
      }
      std::string name = axis < input.dim_names.size() ? input.dim_names[axis] : "";
      const Axis& role = next && types.size() > 1          ? kPast
                         : is_signal                       ? kLength
                         : name.find("batch") != name.npos ? kBatch
                                                           : AxisAt(shape, axis);
      if (!IsIdentifier(name)) {
        needs_shape = true;
        // A name such as "past + 1" is another size than a dim without one.
        name = name.empty() || &role != &kLength ? role.name : "total";
        if (std::ranges::count(dims, name) > 0) name += Cat(axis);
      }
      dims.push_back(name);
      if (!has_range(name))
        flags.dims.push_back(Cat(name, "=", varies ? role.range : Cat(role.usual)));
    }
    if (needs_shape) flags.shapes.push_back(Cat(input.name, "=", absl::StrJoin(dims, ",")));
  }
}

}  // namespace tracefuse::cli
