// Vmap: checking and moving the mapped axes, round the batching of a function's graph.
#include "graph/ops/rules.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/function.h"
#include "tracing/functions/traced_parts.h"
#include "tracing/transforms/batching.h"

namespace tracefuse {
namespace {

using internal::Failures;

Value Moved(const Value& x, int from, int to) {
  if (from == to) return x;
  Dims order = Sequence(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return Transpose(x, order);
}

absl::StatusOr<int> CheckAxis(int axis, const Value& x, const char* what, size_t position) {
  if (axis >= -x.rank() && axis < x.rank()) return axis < 0 ? axis + x.rank() : axis;
  return InvalidArgument("Vmap: ", what, " ", position, " is ", x.type(), ", which has no axis ",
                         axis);
}

// The arguments that have an axis, with that axis first, and their positions.
struct Rows {
  MappedValues values;
  std::vector<size_t> positions;
  std::vector<Type> types;
  int64_t size = kUnknownDim;
};

absl::StatusOr<Rows> RowsOf(const Values& arguments, const std::vector<std::optional<int>>& axes) {
  TRACEFUSE_RETURN_IF_ERROR(internal::FirstFailure(arguments));
  if (axes.size() != 1 && axes.size() != arguments.size())
    return InvalidArgument("Vmap: there are ", axes.size(), " axes for ", arguments.size(),
                           " arguments");
  Rows rows;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<int> given = axes[axes.size() == 1 ? 0 : i];
    if (!given) continue;
    const Value& x = arguments[i];
    TRACEFUSE_ASSIGN_OR_RETURN(const int axis, CheckAxis(*given, x, "argument", i));
    const Dims row = Joined(Part(x.dims(), 0, axis), Part(x.dims(), axis + 1));
    if (!Shape(row).is_static()) {
      return InvalidArgument("Vmap: but for the mapped axis, the shape of argument ", i,
                             " must be known, and is ", x.shape());
    }
    if (rows.size != kUnknownDim && x.dim(axis) != kUnknownDim && rows.size != x.dim(axis)) {
      return InvalidArgument("Vmap: argument ", rows.positions[0], " has ", rows.size,
                             " rows, but argument ", i, " has ", x.dim(axis));
    }
    rows.size = std::max(rows.size, x.dim(axis));
    rows.positions.push_back(i);
    rows.values.push_back({Moved(x, axis, 0), true});
    rows.types.push_back({x.dtype(), row});
  }
  if (rows.positions.empty()) return InvalidArgument("Vmap: no argument has an axis to map over");
  return rows;
}

// Makes the call fail if the arguments turn out to have different numbers of rows, which would
// otherwise broadcast where one has a single row.
BatchSize CommonSize(Rows& rows) {
  for (Mapped& x : rows.values) {
    if (x.value.dim(0) == rows.size) continue;
    x.value =
        Call("EnsureShape", {x.value}, {{"shape", Shape(With(x.value.dims(), 0, rows.size))}});
  }
  BatchSize size(rows.values[0].value);
  for (size_t i = 1; size.unknown && i < rows.values.size(); ++i) {
    AssertThat(Equal(BatchSize(rows.values[i].value).unknown, size.unknown),
               Cat("Vmap: arguments ", rows.positions[0], " and ", rows.positions[i],
                   " have different numbers of rows"));
  }
  return size;
}

Values CallBatched(const Function& function, const VmapAxes& axes, const Values& arguments) {
  absl::StatusOr<Rows> rows = RowsOf(arguments, axes.in);
  if (!rows.ok()) return Failures(axes.out.size(), rows.status());
  const Function of_rows = [&](const Values& mapped) {
    Values all = arguments;
    for (size_t i = 0; i < mapped.size(); ++i) all[rows->positions[i]] = mapped[i];
    return function.Call(all);
  };
  const TracedFunctionPtr traced = of_rows.Trace(rows->types);
  const internal::TracedParts& parts = traced->parts();
  const size_t count = parts.output_names.size();
  absl::Status status = parts.status;
  if (!parts.written.empty())
    status.Update(InvalidArgument("Vmap: the function cannot assign a variable"));
  if (axes.out.size() != 1 && axes.out.size() != count)
    status.Update(
        InvalidArgument("Vmap: there are ", axes.out.size(), " axes for ", count, " results"));
  if (!status.ok()) return Failures(count, status);

  const BatchSize size = CommonSize(*rows);
  for (const Value& shared : OperandsOf(parts, {})) rows->values.push_back({shared});
  const MappedValues mapped = internal::Batch(*parts.graph, rows->values, size);
  if (!Builder::Current().status().ok()) return Failures(count);
  Values results;
  for (size_t i = 0; i < count; ++i) {
    const Value all = AllRows(mapped[i], size);
    const int given = axes.out[axes.out.size() == 1 ? 0 : i];
    const absl::StatusOr<int> axis = given == 0 ? 0 : CheckAxis(given, all, "result", i);
    if (!axis.ok()) return Failures(count, axis.status());
    results.push_back(Moved(all, 0, *axis));
  }
  return results;
}

}  // namespace

Function Vmap(const Function& function, VmapAxes axes) {
  const auto call = [function, axes = std::move(axes)](const Values& arguments) {
    return CallBatched(function, axes, arguments);
  };
  return Function(call).Named(function.input_names(), function.output_names());
}

}  // namespace tracefuse
