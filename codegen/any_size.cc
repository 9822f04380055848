#include "codegen/any_size.h"

#include <algorithm>
#include <bit>
#include <map>

#include "graph/base/size.h"
#include "runtime/buffers.h"

namespace tracefuse {
namespace {

// Ranges grow eightfold up to these sizes, and twofold from there, where memory begins to count.
constexpr int64_t kWideRangesOfOneDim = 512;
constexpr int64_t kWideRangesOfSeveral = 64;

std::pair<int64_t, int64_t> RangeFor(int64_t size, size_t dims) {
  std::pair<int64_t, int64_t> range = {1, 1};
  while (range.second < size) {
    const bool is_wide = range.second < (dims > 1 ? kWideRangesOfSeveral : kWideRangesOfOneDim);
    range = {range.second + 1, range.second * (is_wide ? 8 : 2)};
  }
  return size == 0 ? std::pair<int64_t, int64_t>() : range;
}

}  // namespace

std::optional<std::vector<Argument>> WithRanges(absl::Span<const Argument> declared,
                                                absl::Span<const Tensor> inputs) {
  Dims open;  // Equal sizes share a variable, which spares the code checks that they are equal.
  std::map<int64_t, int64_t> named;
  for (size_t i = 0; i < declared.size(); ++i) {
    const Shape& shape = declared[i].type.shape;
    if (!shape.has_rank() || !Refine(shape, inputs[i].dims())) return std::nullopt;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t size = inputs[i].dims()[axis];
      if (shape.dim(axis) == kUnknownDim && size > 1 && std::ranges::count(open, size) == 0)
        open.push_back(size);
      if (Varies(shape.dim(axis)) && named.emplace(shape.dim(axis), size).first->second != size)
        return std::nullopt;
    }
  }
  Dims dims;
  for (const auto& [dim, size] : named) dims.push_back(dim);
  Dims bounds;
  for (const Dims& variant : VariantBounds(dims)) {
    if (std::ranges::equal(dims, variant,
                           [&](int64_t dim, int64_t bound) { return named[dim] <= bound; }))
      bounds = variant;
  }

  std::vector<Argument> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Dims sizes = inputs[i].dims();
    for (int axis = 0; i < declared.size() && axis < sizes.size(); ++axis) {
      const int64_t dim = declared[i].type.shape.dim(axis);
      const size_t place = std::ranges::find(open, sizes[axis]) - open.begin();
      if (Varies(dim)) {
        sizes[axis] = VariableDim(Cat(Dim(dim)), Least(dim),
                                  bounds[std::ranges::find(dims, dim) - dims.begin()]);
      } else if (dim == kUnknownDim && place < open.size()) {
        const auto [least, most] = RangeFor(sizes[axis], open.size());
        sizes[axis] = VariableDim(Cat("size", place), least, most);
      }
    }
    arguments.push_back({{inputs[i].dtype(), sizes}});
  }
  return arguments;
}

Dims AnySizeProgram::SizesOf(absl::Span<const Tensor> inputs) const {
  Dims sizes(whole_.dims.size());
  for (size_t i = 0; i < whole_.input_names.size(); ++i) {
    for (int axis = 0; axis < inputs[i].rank(); ++axis) {
      const size_t place = std::ranges::find(whole_.dims, whole_.graph->parameters[i].dim(axis)) -
                           whole_.dims.begin();
      if (place < sizes.size()) sizes[place] = inputs[i].dims()[axis];
    }
  }
  return sizes;
}

TensorsOr AnySizeProgram::Run(absl::Span<const Tensor> arguments, Timeline* timeline) const {
  const Graph& graph = *whole_.graph;
  const Dims sizes = SizesOf(arguments);
  std::vector<const void*> inputs;
  for (const Tensor& argument : arguments) inputs.push_back(argument.data());
  std::vector<Tensor> roomy;
  for (size_t i = 0; needs_bounds_ && i < whole_.input_names.size(); ++i) {
    TRACEFUSE_ASSIGN_OR_RETURN(
        roomy.emplace_back(),
        Tensor::Allocate(arguments[i].dtype(), Bounds(graph.parameters[i].dims())));
    std::copy_n(arguments[i].data(), arguments[i].bytes(), roomy.back().mutable_data());
    inputs[i] = roomy.back().data();
  }
  if (!sizes.empty()) inputs.insert(inputs.begin() + std::ssize(whole_.input_names), sizes.data());

  // A result has room for what these sizes allow. The program says how much of it counts.
  const auto size_now = [&](int64_t variable) {
    const size_t place = std::ranges::find(whole_.dims, variable) - whole_.dims.begin();
    return place < sizes.size() && !needs_bounds_ ? sizes[place] : variable;
  };
  Dims room = whole_.output_sizes;
  for (int64_t& size : room) size = std::max<int64_t>(Most(Substitute(size, size_now)), 0);
  const auto with_sizes = [&](Dims dims, DimsView known) {
    for (int64_t& dim : dims) {
      const size_t place =
          std::ranges::find(whole_.output_sizes, dim) - whole_.output_sizes.begin();
      if (place < known.size()) dim = known[place];
    }
    return dims;
  };
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const Value& result : graph.results) {
    TRACEFUSE_ASSIGN_OR_RETURN(results.emplace_back(),
                               AllocateResult(result.dtype(), with_sizes(result.dims(), room)));
    outputs.push_back(results.back().mutable_data());
  }
  TRACEFUSE_RETURN_IF_ERROR(RunTimed(executable_, inputs, outputs, timeline));
  if (room.empty()) return results;
  const auto told = results.begin() + std::ssize(whole_.output_names);
  for (auto result = results.begin(); result != told; ++result)
    *result = result->Reshaped(
        with_sizes(graph.results[result - results.begin()].dims(), told->ToInts()));
  results.erase(told);
  return results;
}

}  // namespace tracefuse
