// ONNX's branches and loops, whose graphs may read any tensor round them.
#include "graph/io/foreign/control_flow.h"

#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {
namespace {

// The body's results, of which the first `states` are state and the others rows.
Trip TripOf(const Values& results, size_t first, size_t states) {
  Require(results.size() >= first + states, "its body gives too few results");
  const auto rows = results.begin() + first + states;
  return {{results.begin() + first, rows}, {rows, results.end()}};
}

// As in ONNX Runtime, the body's condition counts even if the node has none to start with.
Values Loop(Operator& op) {
  const Values first(op.inputs.begin() + std::min<size_t>(2, op.inputs.size()), op.inputs.end());
  Values last = Repeat(op[0], op[1], first, [&](const Value& i, const Values& state) {
    Values arguments = {i, Scalar(1, DType::kBool)};
    arguments.insert(arguments.end(), state.begin(), state.end());
    const Values results = op.Run("body", arguments);
    Trip trip = TripOf(results, 1, state.size());
    trip.goes_on = results[0];
    return trip;
  });
  for (size_t k = first.size(); k < last.size(); ++k) last[k] = Stacked(last[k]);
  return last;
}

// `inputs` are the first state, and then what is scanned.
Values Scanned(const Operator& op, const Values& inputs) {
  const int64_t count = op.Int("num_scan_inputs");
  Require(count > 0 && count <= inputs.size(), "it cannot scan ", count, " of its inputs");
  const auto option = [&](const char* name, size_t k) {
    const Dims list = op.Ints(name);
    return k < list.size() ? list[k] : 0;
  };
  const Values first(inputs.begin(), inputs.end() - count);
  const Values scanned(inputs.end() - count, inputs.end());
  const Value length = Dim(scanned[0], option("scan_input_axes", 0));
  Values last = Repeat(length, {}, first, [&](const Value& i, const Values& state) {
    Values arguments = state;
    for (size_t k = 0; k < scanned.size(); ++k) {
      const bool backwards = option(op.opset < 9 ? "directions" : "scan_input_directions", k) != 0;
      arguments.push_back(
          Gather(scanned[k], backwards ? length - 1 - i : i, option("scan_input_axes", k)));
    }
    return TripOf(op.Run("body", arguments), 0, state.size());
  });
  for (size_t k = 0; k < last.size() - first.size(); ++k) {
    Value& rows = last[first.size() + k];
    rows = option("scan_output_directions", k) != 0 ? Reverse(Stacked(rows), {0}) : Stacked(rows);
    rows = Moved(rows, 0, option("scan_output_axes", k));
  }
  return last;
}

// In opset 8, every tensor has a batch as its first axis.
Values Scan(Operator& op) {
  if (op.opset >= 9) return Scanned(op, op.inputs);
  Require(!op[0] && op[1], "sequence_lens is not supported");
  Values lists = Repeat(Dim(op[1], 0), {}, {}, [&](const Value& i, const Values&) {
    Values rows;
    for (size_t k = 1; k < op.inputs.size(); ++k) rows.push_back(Gather(op[k], i));
    return Trip{.rows = Scanned(op, rows)};
  });
  for (Value& list : lists) list = Stacked(list);
  return lists;
}

}  // namespace

void AddControlFlowOps(OpTable& ops) {
  ops.Add("If(cond) else_branch then_branch", [](Operator& op) {
    return Branch(
        op[0], [&] { return op.Run("then_branch", {}); },
        [&] { return op.Run("else_branch", {}); });
  });
  ops.Add("Loop(M? cond? v_initial?*) body", Loop);
  ops.Add(
      "Scan(inputs?*) body directions num_scan_inputs scan_input_axes scan_input_directions "
      "scan_output_axes scan_output_directions",
      Scan);
}

}  // namespace tracefuse::onnx
