#include "tools/cli/suggestions.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/base/size.h"
#include "graph/base/status.h"
#include "passes/sizes/data_sizes.h"
#include "tools/cli/stages.h"
#include "tools/cli/terminal.h"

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
constexpr Axis kSamples{"samples", "1..160000", 16000};  // Up to ten seconds of speech.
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

// A row of floats, alone or in a batch, of any length.
bool IsWaveform(const Type& type) {
  const Shape& shape = type.shape;
  return IsFloat(type.dtype) && shape.rank() > 0 && shape.dim(-1) == kUnknownDim &&
         (shape.rank() <= 2 || (shape.rank() == 3 && shape.dim(1) == 1));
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

// "IN=OUT" for each input whose next value an output seems to be. `outputs` has their types.
std::vector<std::string> SuggestState(const Binding& binding, const std::vector<Type>& outputs) {
  std::vector<std::string> pairs;
  for (const Endpoint& input : binding.inputs) {
    if (const auto next = NextValue(input, binding, outputs))
      pairs.push_back(Cat(input.name, "=", binding.outputs[*next].name));
  }
  // Some input must be left for a call to take.
  return pairs.size() < binding.inputs.size() ? pairs : std::vector<std::string>();
}

// Adds shapes and dims for what is unknown in `types`, which are the inputs'.
void SuggestSizes(const Binding& binding, const std::vector<Type>& types,
                  const std::vector<Type>& outputs, const Guess& guess, CompileOptions& flags) {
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
    bool needs_shape = shape != types[i].shape ||
                       (guess.spells_batch && shape.rank() > 0 && shape.dim(0) == kUnknownDim);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      // The only dim of the only input is no batch.
      const bool is_signal = shape.rank() == 1 && types.size() == 1;
      if (shape.dim(axis) != kUnknownDim || (axis == 0 && !is_signal)) {
        dims.push_back(Cat(Dim(shape.dim(axis) == kUnknownDim ? 1 : shape.dim(axis))));
        continue;
      }
      std::string name = axis < input.dim_names.size() ? input.dim_names[axis] : "";
      const bool is_batch = name.find("batch") != name.npos && !is_signal;
      const Axis& role = next && types.size() > 1         ? kPast
                         : is_batch                       ? kBatch
                         : i == 0 && IsWaveform(types[i]) ? kSamples
                         : is_signal                      ? kLength
                                                          : AxisAt(shape, axis);
      if (!IsIdentifier(name)) {
        needs_shape = true;
        // A name such as "past + 1" is another size than a dim without one.
        name = name.empty() || &role != &kLength ? role.name : "total";
        if (std::ranges::count(dims, name) > 0) name += Cat(axis);
      }
      dims.push_back(name);
      if (!has_range(name))
        flags.dims.push_back(Cat(name, "=", guess.varies ? role.range : Cat(role.usual)));
    }
    if (needs_shape) flags.shapes.push_back(Cat(input.name, "=", absl::StrJoin(dims, ",")));
  }
}

absl::StatusOr<WholeGraph> Lowered(const OpenModel& given, const ModelFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel model, OpenModel::Open(flags, given.shared_model()));
  // The first dims that nothing fixes are 1.
  std::vector<Type> types = model.KnownInputTypes();
  for (Type& type : types) {
    Dims dims = type.shape.dims();
    if (!dims.empty() && dims[0] == kUnknownDim) dims[0] = 1;
    if (!type.shape.has_rank() || !IsNumeric(type.dtype)) return model.InputTypes().status();
    type.shape = dims;
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const Module module, model.ToModule(types));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Feedback> loops,
                             FindFeedback(module, flags.library));
  return LowerWhole(module, {flags.jit}, flags.library, loops);
}

// Adds the range that each refusal asks for, of a size that depends on data.
absl::StatusOr<WholeGraph> LoweredWithBounds(const OpenModel& model, ModelFlags& flags) {
  // Each costs a run through the passes.
  constexpr int kMostBounds = 4;
  absl::StatusOr<WholeGraph> whole = Lowered(model, flags);
  for (int added = 0; added < kMostBounds; ++added) {
    const std::optional<std::string> range = RangeAskedFor(whole.status());
    if (!range) break;
    flags.library.dims.push_back(*range);
    whole = Lowered(model, flags);
  }
  return whole;
}

}  // namespace

Dims UsualDims(const Shape& shape) {
  Dims dims = shape.dims();
  for (int axis = 0; axis < shape.rank(); ++axis)
    dims[axis] = dims[axis] == kUnknownDim ? AxisAt(shape, axis).usual : Most(dims[axis]);
  return dims;
}

std::optional<Suggestion> SuggestFlags(const OpenModel& model, const ModelFlags& given,
                                       const std::vector<Guess>& guesses) {
  const Binding& binding = model.binding();
  const std::vector<Type> outputs = OutputTypes(model);
  std::set<std::string> tried;
  for (const Guess& guess : guesses) {
    ModelFlags flags = given;
    if (binding.signature != nullptr) flags.signatures = {binding.signature->key};
    if (guess.has_state) flags.library.state = SuggestState(binding, outputs);
    SuggestSizes(binding, model.KnownInputTypes(), outputs, guess, flags.library);
    if (!tried.insert(SizeFlags(flags.library)).second) continue;
    if (auto whole = LoweredWithBounds(model, flags); whole.ok())
      return Suggestion{flags, *std::move(whole)};
  }
  return std::nullopt;
}

std::string SizeFlags(const CompileOptions& flags) {
  return FlagsFor("--shape", flags.shapes) + FlagsFor("--dim", flags.dims) +
         FlagsFor("--state", flags.state);
}

}  // namespace tracefuse::cli
