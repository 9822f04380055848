// Guesses the flags that a model needs, from its inputs' and outputs' names and shapes.
#pragma once

#include <optional>
#include <vector>

#include "tools/cli/model_flags.h"

namespace tracefuse::cli {

// Likely sizes for the unknown dims of `shape`, such as 1,224,224,3 for an image.
Dims UsualDims(const Shape& shape);

struct Guess {
  bool has_state = false;     // Whether to feed back each output that seems an input's next value.
  bool varies = true;         // Whether unknown dims get ranges, or else their usual sizes.
  bool spells_batch = false;  // Whether a shape says that an unknown first dim is 1.
};

struct Suggestion {
  ModelFlags flags;
  WholeGraph whole;
};

// `given`, with what the first of `guesses` adds that gets the model through the passes.
std::optional<Suggestion> SuggestFlags(const OpenModel& model, const ModelFlags& given,
                                       const std::vector<Guess>& guesses);

// Its shapes, dims and state, quoted for a shell, each after a space.
std::string SizeFlags(const CompileOptions& flags);

}  // namespace tracefuse::cli
