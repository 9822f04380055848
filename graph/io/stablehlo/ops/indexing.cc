// Ops whose starts are data: dynamic slices, gathers and scatters.
//
// A gather or a scatter has a batch of index vectors, each the corner of a window. Here every axis
// of the operand that they move along gets a tensor of coordinates, which GatherNd and the
// TensorScatter ops take. Its axes are the batch's, and then those of the windows.
#include "graph/io/stablehlo/ops/indexing.h"

#include <algorithm>
#include <array>

namespace tracefuse::stablehlo {
namespace {

// The attributes that gathers and scatters share, under either's names.
struct Numbers {
  Dims window_axes;     // Of a gather's result, or of a scatter's updates.
  Dims collapsed;       // The operand's axes that those lack.
  Dims batching;        // The operand's axes that a batch index picks along,
  Dims index_batching;  // and which one does.
  Dims started;         // The operand's axis for each entry of an index vector.
  Value indices;        // [batch..., entries]

  int batch_rank() const { return indices.rank() - 1; }
};

Numbers ReadNumbers(const Site& op, const Value& x, const Value& indices, int windows_rank,
                    const std::array<const char*, 5>& names) {
  Numbers n{op.Axes(names[0], windows_rank), op.Axes(names[1], x.rank()),
            op.Axes(names[2], x.rank()), op.Axes(names[3], indices.rank()),
            op.Axes(names[4], x.rank())};
  const int vector_axis = op.Axis("index_vector_dim", indices.rank() + 1);
  n.indices =
      vector_axis == indices.rank()
          ? ExpandDims(indices, -1)
          : Transposed(indices, Joined(OtherAxes({vector_axis}, indices.rank()), {vector_axis}));
  if (indices.dtype() == DType::kUInt64) n.indices = Minimum(n.indices, INT64_MAX);
  const bool is_narrow = SizeOf(indices.dtype()) < 4 || indices.dtype() == DType::kInt32;
  n.indices = Cast(n.indices, is_narrow ? DType::kInt32 : DType::kInt64);
  RequireCount(n.index_batching.size(), n.batching.size(), "batching dimensions");
  for (int64_t& axis : n.index_batching)
    axis = PositionOf(OtherAxes({vector_axis}, indices.rank()), axis);
  n.collapsed = Joined(n.collapsed, n.batching);
  RequireCount(n.window_axes.size(), OtherAxes(n.collapsed, x.rank()).size(), "window dimensions");
  RequireCount(n.window_axes.size() + n.batch_rank(), windows_rank, "dimensions");
  MergeDims(n.indices.dim(-1), std::ssize(n.started),
            "the lengths of the index vectors and the map");
  return n;
}

// The axes of a gather's result or a scatter's updates, each as the operand's axis that it runs
// along, or as -1 - i for the batch's axis i.
Dims Labels(const Numbers& n, int operand_rank) {
  const Dims kept = OtherAxes(n.collapsed, operand_rank);
  Dims labels;
  int64_t batch = 0;
  for (int axis = 0; axis < n.batch_rank() + std::ssize(kept); ++axis)
    labels.push_back(Has(n.window_axes, axis) ? kept[PositionOf(n.window_axes, axis)]
                                              : -1 - batch++);
  return labels;
}

// `x`, whose axes have the labels `from`, with the labels `to`. Axes of size 1 come and go.
Value Relabelled(Value x, Dims from, const Dims& to) {
  Dims dropped;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (Has(to, from[axis])) continue;
    dropped.push_back(axis);
    from.erase(from.begin() + axis);
  }
  Dims order;
  for (const int64_t label : to) {
    if (Has(from, label)) order.push_back(PositionOf(from, label));
  }
  x = Transposed(Squeezed(x, dropped), order);
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    if (!Has(from, to[axis])) x = ExpandDims(x, axis);
  }
  return x;
}

struct Coordinates {
  Dims axes;       // Of the operand, ascending.
  Values tensors;  // One for each, which broadcast to `dims`.
  Dims labels;
  Integers dims;

  // [dims..., axes]
  Value Stacked() const {
    Values whole;
    for (const Value& tensor : tensors) whole.push_back(Broadcasted(tensor, dims));
    return Stack(whole, -1);
  }
};

// `place` gets the starts along one axis, as the indices give them, and the greatest that keeps a
// window inside. It gives the starts to use.
Coordinates CoordinatesOf(const Numbers& n, const Value& x, const Integers& sizes,
                          absl::FunctionRef<Value(const Value&, const Value&)> place) {
  Coordinates c{.axes = Joined(n.started, n.batching), .dims = DimsOf(n.indices)};
  std::ranges::sort(c.axes);
  c.dims.pop_back();
  for (int axis = 0; axis < n.batch_rank(); ++axis) c.labels.push_back(-1 - axis);
  for (const int64_t axis : c.axes) {
    if (sizes[axis] == 1 || Has(n.batching, axis)) continue;
    c.labels.push_back(axis);
    c.dims.push_back(sizes[axis]);
  }
  const int rank = static_cast<int>(c.labels.size());
  const DType dtype = n.indices.dtype();
  const auto counting = [&](int64_t label) {
    const int axis = PositionOf(c.labels, label);
    return Placed(Cast(Count(c.dims[axis]), dtype), {axis}, rank);
  };
  for (const int64_t axis : c.axes) {
    if (Has(n.batching, axis)) {
      c.tensors.push_back(counting(-1 - n.index_batching[PositionOf(n.batching, axis)]));
      continue;
    }
    const Value given = Index(n.indices, {kEllipsis, PositionOf(n.started, axis)});
    const Integer last = Integer::Dim(x, static_cast<int>(axis)) - sizes[axis];
    const Value starts =
        Placed(place(given, Cast(last.value(), dtype)), Sequence(0, n.batch_rank()), rank);
    c.tensors.push_back(Has(c.labels, axis) ? starts + counting(axis) : starts);
  }
  return c;
}

Integers Clamped(Integers starts, const Value& x, const Integers& sizes) {
  RequireCount(starts.size(), x.rank(), "starts");
  RequireCount(sizes.size(), x.rank(), "sizes");
  for (int axis = 0; axis < x.rank(); ++axis)
    starts[axis] = Greatest(Least(starts[axis], Integer::Dim(x, axis) - sizes[axis]), 0);
  return starts;
}

Integers ScalarOperands(const Site& op, size_t first) {
  Integers numbers;
  for (size_t i = first; i < op.inputs.size(); ++i) numbers.push_back(Integer::Element(op[i]));
  return numbers;
}

Value GatherWindows(const Site& op, Integers sizes) {
  Value x = op[0];
  const Numbers n = ReadNumbers(op, x, op[1], static_cast<int>(op.dims().size()),
                                {"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                                 "start_indices_batching_dims", "start_index_map"});
  RequireCount(sizes.size(), x.rank(), "slice sizes");
  const Dims labels = Labels(n, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t declared = Has(labels, axis) ? op.dims()[PositionOf(labels, axis)] : 1;
    if (declared != kUnknownDim) sizes[axis] = declared;
  }
  if ((n.batch_rank() == 0 || n.started.empty()) && n.batching.empty()) {
    Integers starts(x.rank(), 0);
    for (size_t i = 0; i < n.started.size(); ++i)
      starts[n.started[i]] = Integer::Element(op[1], static_cast<int64_t>(i));
    const Value window = Window(x, Clamped(starts, x, sizes), sizes);
    Integers dims;
    for (const int64_t label : labels)
      dims.push_back(label < 0 ? Integer::Dim(n.indices, static_cast<int>(-1 - label))
                               : sizes[label]);
    const Value y = Relabelled(window, Sequence(0, x.rank()), labels);
    return n.batch_rank() == 0 ? y : Broadcasted(y, dims);
  }

  const Coordinates c = CoordinatesOf(
      n, x, sizes, [](const Value& starts, const Value& last) { return Clip(starts, 0, last); });
  Integers corner = sizes;
  for (const int64_t axis : c.axes) corner[axis] = Integer::Dim(x, static_cast<int>(axis));
  x = Sliced(x, Integers(x.rank(), 0), corner);
  if (c.axes.size() == 1) {
    const int64_t axis = c.axes[0];
    return Relabelled(Gather(x, Broadcasted(c.tensors[0], c.dims), axis),
                      Joined(Sequence(0, axis), c.labels, Sequence(axis + 1, x.rank())), labels);
  }
  const Dims rest = OtherAxes(c.axes, x.rank());
  return Relabelled(GatherNd(Transposed(x, Joined(c.axes, rest)), c.Stacked()),
                    Joined(c.labels, rest), labels);
}

// Changes the part of each tensor that has these sizes along the axes from `axis` on.
Values InCorner(const Values& tensors, int axis, const Integers& sizes, Transition change) {
  if (axis == tensors[0].rank()) return change(tensors);
  const Integer rest = Integer::Dim(tensors[0], axis) - sizes[axis];
  if (rest == 0) return InCorner(tensors, axis + 1, sizes, change);
  Values parts;
  for (const Value& x : tensors) parts.push_back(Sliced(x, axis, 0, sizes[axis]));
  parts = InCorner(parts, axis + 1, sizes, change);
  for (size_t i = 0; i < parts.size(); ++i) {
    const Value joined = Concat({parts[i], Sliced(tensors[i], axis, sizes[axis], rest)}, axis);
    parts[i] = AsDeclared(joined, tensors[i].type());
  }
  return parts;
}

Value UpdateSlice(const Site& op) {
  const Value& update = op[1];
  const Integers sizes = DimsOf(update);
  const Integers starts = Clamped(ScalarOperands(op, 2), op[0], sizes);
  // The update's rows along the axes up to the last that it surely does not fill.
  int leading = update.rank();
  const auto may_fill = [&](int axis) {
    return starts[axis] == 0 && Refine(Dims{update.dim(axis)}, Dims{op[0].dim(axis)});
  };
  while (leading > 0 && may_fill(leading - 1)) --leading;
  Coordinates c{.dims = {sizes.begin(), sizes.begin() + leading}};
  for (int axis = 0; axis < leading; ++axis) {
    const Value start = starts[axis].value();
    c.tensors.push_back(sizes[axis] == 1 ? start
                                         : Placed(start + Count(sizes[axis]), {axis}, leading));
  }
  return InCorner({op[0]}, leading, sizes, [&](const Values& x) {
    return Values{leading == 0 ? update : Call("TensorScatterUpdate", {x[0], c.Stacked(), update})};
  })[0];
}

Values ScatterWindows(const Site& op) {
  const size_t count = op.types.size();
  RequireCount(op.inputs.size(), 2 * count + 1, "operands");
  const int rank = op[0].rank();
  const Value& first_update = op[count + 1];
  const Numbers n =
      ReadNumbers(op, op[0], op[count], first_update.rank(),
                  {"update_window_dims", "inserted_window_dims", "input_batching_dims",
                   "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"});
  const Dims labels = Labels(n, rank);
  Integers sizes(rank, 1);
  for (const int64_t axis : n.window_axes)
    sizes[labels[axis]] = Integer::Dim(first_update, static_cast<int>(axis));
  // As in XLA, a window that is partly outside is dropped whole. It starts too low to get back in.
  Coordinates c = CoordinatesOf(n, op[0], sizes, [](const Value& starts, const Value& last) {
    return Select((starts >= 0) & (starts <= last), starts, INT32_MIN);
  });
  const Dims rest = OtherAxes(c.axes, rank);
  // An operand with nothing to index gets an axis for that.
  const Dims order = Joined(c.axes.empty() ? Dims{rank} : c.axes, rest);
  if (c.axes.empty()) c.tensors = {Scalar(0, DType::kInt32)};

  const ScalarFunction function(op, op.region(0));
  Values targets;
  Values updates;
  for (size_t i = 0; i < count; ++i) {
    WithRank(op[i], rank);
    WithRank(op[count + 1 + i], first_update.rank());
    targets.push_back(Relabelled(Cast(op[i], op.types[i].dtype), Sequence(0, rank), order));
    updates.push_back(
        Relabelled(Cast(op[count + 1 + i], op.types[i].dtype), labels, Joined(c.labels, rest)));
  }
  Integers corner(c.tensors.size());
  for (const int64_t axis : rest) corner.push_back(sizes[axis]);
  targets = InCorner(targets, static_cast<int>(c.tensors.size()), corner, [&](const Values& parts) {
    return Scatter(function, parts, c.Stacked(), updates, op.Int("unique_indices") != 0);
  });
  for (Value& target : targets) target = Relabelled(target, order, Sequence(0, rank));
  return targets;
}

}  // namespace

Values Scatter(const ScalarFunction& function, const Values& targets, const Value& indices,
               const Values& updates, bool are_unique) {
  const AttrMap lenient = {{"bad_indices_policy", std::string("IGNORE")}};
  const auto scatter = [&](const std::string& how, const Value& x, const Value& at,
                           const Value& y) {
    if (at.rank() > 1) return Call("TensorScatter" + how, {x, at, y}, lenient);
    return Call("TensorScatter" + how, {x, ExpandDims(at, 0), ExpandDims(y, 0)}, lenient);
  };
  RequireCount(function.results().size(), targets.size(), "results in its region");
  if (targets.size() == 1) {
    const std::string combiner = function.Combiner();
    const std::string formula = function.Formula(function.results()[0]);
    for (const auto& [pattern, how] : {std::pair("AddV2", "Add"),
                                       {"Maximum", "Max"},
                                       {"Minimum", "Min"},
                                       {"Sub($0,$1)", "Sub"},
                                       {"$1", "Update"}}) {
      if (combiner == pattern || formula == pattern)
        return {scatter(how, targets[0], indices, updates[0])};
    }
  }
  const auto combine = [&](Values state, const Value& at, const Values& news) {
    Values pairs;
    for (const Value& x : state) pairs.push_back(Call("GatherNd", {x, at}, lenient));
    pairs.insert(pairs.end(), news.begin(), news.end());
    const Values combined = function(pairs);
    for (size_t i = 0; i < state.size(); ++i)
      state[i] = scatter("Update", state[i], at, combined[i]);
    return state;
  };
  if (are_unique || indices.rank() == 1) return combine(targets, indices, updates);

  // Each update may read what an earlier one wrote.
  const auto rows = [&](const Value& x) {
    Integers dims = DimsOf(x);
    const auto end = dims.begin() + indices.rank() - 1;
    *(end - 1) = Product({dims.begin(), end});
    return Reshaped(x, {end - 1, dims.end()});
  };
  const Value places = rows(indices);
  Values lists;
  for (const Value& update : updates) lists.push_back(rows(update));
  return CountedLoop(Extent(places, 0), targets, [&](const Value& i, const Values& state) {
    Values news;
    for (const Value& list : lists) news.push_back(Gather(list, i));
    return combine(state, Gather(places, i), news);
  });
}

void AddIndexingOps(OpTable& table) {
  table.Add("dynamic_slice_v1", "slice_sizes", [](const Site& op) {
    const Integers sizes = IntegersOf(op.Ints("slice_sizes"));
    return Window(op[0], Clamped(ScalarOperands(op, 1), op[0], sizes), sizes);
  });
  table.Add("dynamic_update_slice_v1", "", UpdateSlice);

  // That the indices are sorted is a promise, which changes no result.
  const auto gather = [](const Site& op) {
    return GatherWindows(op, IntegersOf(op.Ints("slice_sizes")));
  };
  table.Add("gather_v1",
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes "
            "start_index_map",
            gather);
  table.Add("gather_v2",
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims "
            "operand_batching_dims slice_sizes start_index_map start_indices_batching_dims",
            gather);
  const auto dynamic_gather = [](const Site& op) { return GatherWindows(op, ElementsOf(op[2])); };
  table.Add("dynamic_gather_v1",
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map",
            dynamic_gather);
  table.Add("dynamic_gather_v2",
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims "
            "operand_batching_dims start_index_map start_indices_batching_dims",
            dynamic_gather);
  table.Add("torch_index_select_v1", "batch_dims dim", [](const Site& op) {
    const int axis = op.Axis("dim", op[0].rank());
    const Value last = Cast(Extent(op[0], axis) - 1, op[1].dtype());
    return Gather(op[0], Clip(op[1], 0, last), axis, op.Int("batch_dims"));
  });

  table.Add("scatter_v1",
            "index_vector_dim indices_are_sorted inserted_window_dims "
            "scatter_dims_to_operand_dims unique_indices update_window_dims",
            ScatterWindows);
  table.Add("scatter_v2",
            "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims "
            "scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices "
            "update_window_dims",
            ScatterWindows);
}

}  // namespace tracefuse::stablehlo
