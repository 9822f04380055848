#include "codegen/aot/describe.h"

#include <map>

#include "codegen/aot/batch_proof.h"
#include "codegen/plan/index.h"

namespace tracefuse::aot {
namespace {

absl::StatusOr<Entry> DescribePorts(const LibraryModel& model) {
  const WholeGraph& whole = model.whole;
  const bool has_batch = model.for_batch != nullptr;
  std::vector<bool> is_batched(whole.graph->parameters.size());
  if (has_batch) {
    if (!whole.state.empty()) {
      return InvalidArgument("the batch cannot be dynamic, because the model has the state '",
                             whole.state[0].name, "'; give the batch a range with --dim");
    }
    if (!whole.dims.empty() || !whole.output_sizes.empty()) {
      return InvalidArgument(
          "the batch cannot be dynamic where other dims vary; give it a range with --dim");
    }
    TRACEFUSE_ASSIGN_OR_RETURN(is_batched, ProveRowsIndependent(model));
  }
  Entry entry{.name = model.name, .output_sizes = whole.output_sizes};
  for (size_t i = 0; i < whole.input_names.size(); ++i) {
    const Value value = whole.graph->parameters[i];
    entry.inputs.push_back({whole.input_names[i], "", value.dtype(), value.dims(), is_batched[i]});
  }
  for (size_t i = 0; i < whole.output_names.size(); ++i) {
    const Value value = whole.graph->results[i];
    entry.outputs.push_back({whole.output_names[i], "", value.dtype(), value.dims(), has_batch});
  }
  for (const int64_t dim : whole.dims) entry.dims.push_back({.name = Cat(Dim(dim)), .dims = {dim}});
  for (auto* ports : {&entry.inputs, &entry.outputs, &entry.dims}) NamePorts(*ports);
  return entry;
}

void AddState(const StateValue& state, Interface& library, std::string& first_state) {
  const Tensor& initial = state.initial;
  const int64_t offset = library.state_bytes;
  if (state.is_system_seed) library.seed_offset = offset;
  library.state.push_back({state.name, "", initial.dtype(), initial.dims(), false, offset});
  const absl::string_view bytes(reinterpret_cast<const char*>(initial.data()), initial.bytes());
  if (const size_t last = bytes.find_last_not_of('\0'); last != bytes.npos) {
    first_state.resize(offset);
    first_state.append(bytes.data(), last + 1);
  }
  library.state_bytes = plan::RoundUp(offset + initial.bytes(), alignof(std::max_align_t));
}

}  // namespace

absl::StatusOr<std::string> Describe(absl::Span<const LibraryModel> models, Interface& library) {
  std::string first_state;
  std::map<std::string, size_t> by_key;
  std::vector<Port> names;
  for (const LibraryModel& model : models) {
    TRACEFUSE_ASSIGN_OR_RETURN(Entry entry, DescribePorts(model));
    std::map<std::string, size_t> added;
    for (const StateValue& state : model.whole.state) {
      const auto known = by_key.find(state.key);
      if (known == by_key.end()) {
        if (!state.key.empty()) added[state.key] = library.state.size();
        AddState(state, library, first_state);
      }
      const Port& port =
          known == by_key.end() ? library.state.back() : library.state[known->second];
      if (port.dtype != state.initial.dtype() || port.dims != state.initial.dims()) {
        return InvalidArgument("the state '", state.name, "' takes ", Type{port.dtype, port.dims},
                               " in one signature, but ",
                               Type{state.initial.dtype(), state.initial.dims()}, " in '",
                               model.name, "'");
      }
      entry.state_offsets.push_back(port.state_offset);
    }
    by_key.merge(added);
    library.entries.push_back(std::move(entry));
    names.push_back({model.name});
  }
  NamePorts(library.state);
  NamePorts(names);
  for (size_t i = 0; i < names.size() && names.size() > 1; ++i) {
    const std::string& identifier = names[i].identifier;
    library.entries[i].identifier = (identifier[0] <= '9' ? "entry_" : "") + identifier;
  }
  return first_state;
}

}  // namespace tracefuse::aot
