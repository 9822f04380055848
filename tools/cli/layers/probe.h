// Runs a model for any of its values, and gives quantised ones as the real numbers that they stand
// for.
#pragma once

#include <vector>

#include "tools/cli/layers/outline.h"

namespace tracefuse::cli {

// A model with its calls inlined, so that any value outside its loops and branches can be fetched.
class Probe {
 public:
  // It takes the inputs that the flags give, and makes up any others. With a `twin`, it takes that
  // one's instead, by name or else in order, in its own layout and quantisation.
  static absl::StatusOr<Probe> Create(const OpenModel& model, const ModelFlags& flags,
                                      const Probe* twin = nullptr);

  const Outline& outline() const { return outline_; }
  const Values& results() const { return outline_.graph->results; }
  TensorsOr Fetch(const Values& values) const;

 private:
  TensorsOr InputsFor(const Probe& other, const Binding& binding) const;

  JitOptions options_;
  Outline outline_;
  std::vector<std::string> input_names_;
  std::vector<Tensor> inputs_;  // Then the state.
};

// `tensor` is what `value` holds. It stays as it is unless the graph shows a scale for it.
Tensor Dequantized(const Tensor& tensor, const Value& value);

// Where the channels are moved to: from after the batch to the end, or back.
enum class Channels : uint8_t { kKept, kLast, kFirst };
inline constexpr Channels kChannelMoves[] = {Channels::kKept, Channels::kLast, Channels::kFirst};

Dims MovedDims(Dims dims, Channels to);
// Where the element at a place of the moved tensor comes from.
int64_t PlaceBeforeMove(const Dims& dims, Channels to, int64_t place);
Tensor Moved(const Tensor& tensor, Channels to);
// `tensor` with its channels moved first or last, if that gives it `shape`, and else as it is.
Tensor InLayout(const Tensor& tensor, const Shape& shape);

// For each of the names `wanted`, its position in `names`. Those that are not there take the
// others' places, in order. The lists are equally long.
std::vector<size_t> Counterparts(const std::vector<std::string>& wanted,
                                 const std::vector<std::string>& names);

}  // namespace tracefuse::cli
