// The model is lowered for a batch that is a prime which divides none of its own dims. A value then
// has rows exactly if that prime divides its size, and following the rows through a primitive is
// arithmetic on strides. A second prime shows up any constant that was made from the batch size.
#include "codegen/aot/batch_proof.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "codegen/plan/lower/fusion.h"
#include "graph/base/status.h"
#include "graph/ir/walk.h"

namespace tracefuse::aot {
namespace {

int64_t NextUnusedPrime(const Graph& graph, int64_t after) {
  absl::flat_hash_set<int64_t> dims;
  ForEachNestedNode(graph, [&](const Node& node) {
    for (Value output : node.outputs()) dims.insert(output.dims().begin(), output.dims().end());
  });
  for (int64_t n = after + 1;; ++n) {
    bool fits = std::ranges::none_of(dims, [&](int64_t dim) { return dim > 0 && dim % n == 0; });
    for (int64_t d = 2; d * d <= n; ++d) fits &= n % d != 0;
    if (fits) return n;
  }
}

// How a value depends on the batch.
struct Rows {
  // Element e belongs to row e / stride % batch, and depends on no other. 0 if it has no rows.
  int64_t stride = 0;
  // Whether it is the same all along its batch axis, so that it fits any rows along that.
  bool is_uniform = false;
  bool is_splat = false;        // Whether, besides, all its elements are alike.
  const Node* mixer = nullptr;  // If set, none of that holds, because of this node.
  bool operator==(const Rows&) const = default;
};

constexpr Rows kSplat{.is_uniform = true, .is_splat = true};

class RowTracer {
 public:
  explicit RowTracer(int64_t batch) : batch_(batch) {}

  std::vector<Rows> Trace(const Graph& graph, const std::vector<Rows>& parameters) {
    for (size_t i = 0; i < parameters.size(); ++i) rows_[graph.parameters[i]] = parameters[i];
    for (const Node* node : graph.nodes()) {
      if (node->primitive() == Primitive::kWhile || node->primitive() == Primitive::kCase) {
        TraceControlFlow(*node);
      } else if (node->primitive() != Primitive::kParameter && node->output_count() == 1) {
        const Rows rows = Of(*node);
        rows_[node->output()] = rows;
      }
    }
    return All(graph.results);
  }

  // The axis that the batch is a factor of, or -1.
  int BatchAxis(const Dims& dims) const {
    const auto found =
        std::ranges::find_if(dims, [&](int64_t d) { return d > 0 && d % batch_ == 0; });
    return found == dims.end() ? -1 : static_cast<int>(found - dims.begin());
  }

  // Rows that run along the batch axis of `value`, `inner` entries to a row.
  Rows Along(Value value, int64_t inner) const {
    return {RowMajorStrides(value.dims())[BatchAxis(value.dims())] * inner};
  }

  // Each row takes one stretch of the batch axis.
  Rows Leading(Value value) const {
    const int axis = BatchAxis(value.dims());
    return axis < 0 ? Rows{} : Along(value, value.dim(axis) / batch_);
  }

 private:
  std::vector<Rows> All(const Values& values) const {
    std::vector<Rows> all;
    for (Value value : values) all.push_back(rows_.at(value));
    return all;
  }

  static Rows Join(const Node& node, Rows a, Rows b) {
    if (a.mixer != nullptr || b.mixer != nullptr) return a.mixer != nullptr ? a : b;
    if (a.is_uniform && b.is_uniform) return a.is_splat ? b : a;
    if (a.is_uniform || b.is_uniform) return a.is_uniform ? b : a;
    return a == b ? a : Rows{.mixer = &node};
  }

  // The rows of an operand, as they lie in the result, if `axis_in_result` maps its batch axis.
  Rows Carried(const Node& node, int operand, absl::FunctionRef<int(int)> axis_in_result) const {
    const Value x = node.input(operand);
    const Rows rows = rows_.at(x);
    const int axis = BatchAxis(x.dims());
    if (rows.mixer != nullptr) return rows;
    // What has no rows is the same for all of them.
    if (axis < 0) return {.is_uniform = true, .is_splat = rows.is_splat};
    const int target = axis_in_result(axis);
    const Dims& dims = node.output().dims();
    const int64_t unit = RowMajorStrides(x.dims())[axis];
    if (target < 0 || BatchAxis(dims) != target || dims[target] != x.dim(axis))
      return {.mixer = &node};
    if (rows.is_uniform) return rows;
    if (rows.stride % unit != 0 || x.dim(axis) % (rows.stride / unit * batch_) != 0)
      return {.mixer = &node};
    return Along(node.output(), rows.stride / unit);
  }

  Rows OfConstant(const Node& node) const {
    const Tensor& value = *node.output().constant();
    const Rows rows = Leading(node.output());
    const int64_t width = SizeOf(value.dtype());
    const auto repeats = [&](int64_t offset, int64_t period, int64_t length) {
      return std::memcmp(value.data() + offset * width, value.data() + (offset + period) * width,
                         (length - period) * width) == 0;
    };
    if (value.size() == 0 || repeats(0, 1, value.size())) return kSplat;
    if (rows.stride == 0) return rows;
    const int axis = BatchAxis(value.dims());
    const int64_t unit = RowMajorStrides(value.dims())[axis];
    bool is_uniform = true;
    for (int64_t at = 0; at < value.size(); at += rows.stride * batch_) {
      if (!repeats(at, rows.stride, rows.stride * batch_)) return {.mixer = &node};
      is_uniform &= repeats(at, unit, rows.stride * batch_);
    }
    return is_uniform ? Rows{.is_uniform = true} : rows;
  }

  Rows OfReshape(const Node& node) const {
    const Value x = node.input(0);
    const Rows rows = rows_.at(x);
    const int from = BatchAxis(x.dims());
    if (!rows.is_uniform || rows.is_splat || from < 0) return rows;
    // It stays uniform if the new batch axis is a part of the old one.
    const Value y = node.output();
    const int to = BatchAxis(y.dims());
    const int64_t old_unit = RowMajorStrides(x.dims())[from];
    const int64_t new_unit = RowMajorStrides(y.dims())[to];
    const bool is_part =
        new_unit % old_unit == 0 && old_unit * x.dim(from) % (new_unit * y.dim(to)) == 0;
    return is_part ? rows : Leading(x);
  }

  // The result's axis for an operand's, or -1 where the primitive reads across that axis.
  static int MapAxis(const Node& node, int operand, int axis) {
    const AttrMap& attrs = node.attrs();
    const auto own_axis = static_cast<int>(attrs.Int("axis"));
    const auto unless = [&](bool crosses) { return crosses ? -1 : axis; };
    const int rank = node.input(operand).rank();
    switch (node.primitive()) {
      case Primitive::kTranspose:
        return static_cast<int>(std::ranges::find(attrs.Ints("permutation"), axis) -
                                attrs.Ints("permutation").begin());
      case Primitive::kSlice:
        return unless(attrs.Ints("strides")[axis] != 1);
      case Primitive::kGather:
        if (operand == 1) return own_axis + axis;
        return axis > own_axis ? axis + node.input(1).rank() - 1 : unless(axis == own_axis);
      case Primitive::kScatter:
        return unless(axis == 0);
      case Primitive::kReduce: {
        const Dims& axes = attrs.Ints("axes");
        const auto before = std::ranges::lower_bound(axes, axis);
        return before != axes.end() && *before == axis
                   ? -1
                   : axis - static_cast<int>(before - axes.begin());
      }
      case Primitive::kReduceWindow:
        return unless(attrs.Ints("window")[axis] != 1 || attrs.Ints("strides")[axis] != 1);
      case Primitive::kScan:
      case Primitive::kConcat:
        return unless(axis == own_axis);
      case Primitive::kDot:
        return unless(axis == rank - 1 - operand);
      case Primitive::kConvolution:
      case Primitive::kArgSort:
        return unless(operand > 0 || axis > 0);
      default:
        return axis;
    }
  }

  // The operands of a gather that picks within each row, as GatherInRows spells that:
  // reshape(x[rows, n])[iota(rows) * n + columns], where the columns come from a sort.
  static std::optional<std::pair<Value, Value>> PicksInRows(const Node& gather) {
    const auto source = [](Value x) {
      while (x.node()->primitive() == Primitive::kBroadcast ||
             x.node()->primitive() == Primitive::kConvert)
        x = x.node()->input(0);
      return x.node();
    };
    const Node* sum = source(gather.input(1));
    if (sum->primitive() != Primitive::kAdd) return std::nullopt;
    const Node* start = source(sum->input(0));
    const Node* sort = source(sum->input(1));
    if (sort->primitive() != Primitive::kArgSort) return std::nullopt;
    const Dims& keys = sort->input(0).dims();
    bool fits = gather.input(0).dims() == Dims{ElementCount(keys)};
    if (const Tensor* folded = start->output().constant()) {
      fits &= folded->rank() == 2 && folded->dims()[0] == keys[0];
      for (int64_t i = 0; fits && i < folded->size(); ++i)
        fits = folded->IntAt(i) == i / folded->dims()[1] * keys[1];
    } else {
      if (start->primitive() != Primitive::kMul) return std::nullopt;
      const Node* row = source(start->input(0));
      const Tensor* width = source(start->input(1))->output().constant();
      fits &= row->primitive() == Primitive::kIota && row->attrs().Int("axis") == 0 &&
              width != nullptr && std::ranges::count(width->ToInts(), keys[1]) == width->size();
    }
    return fits ? std::optional(std::pair(gather.input(0), sort->output())) : std::nullopt;
  }

  Rows Of(const Node& node) const {
    const Value result = node.output();
    const int axis = BatchAxis(result.dims());
    if (node.primitive() == Primitive::kConstant) return OfConstant(node);
    if (node.primitive() == Primitive::kReshape) return OfReshape(node);
    if (const auto picks =
            node.primitive() == Primitive::kGather ? PicksInRows(node) : std::nullopt) {
      const auto [table, columns] = *picks;
      if (rows_.at(table) == Leading(table) && rows_.at(columns) == Leading(columns))
        return rows_.at(columns);
    }
    if (node.primitive() == Primitive::kIota) {
      return node.attrs().Int("axis") == axis ? Rows{.mixer = &node} : Rows{.is_uniform = true};
    }
    const auto batched =
        std::ranges::count_if(result.dims(), [&](int64_t d) { return d > 0 && d % batch_ == 0; });
    if (batched > 1) return {.mixer = &node};
    // Only a broadcast may make a batch axis: padding or slicing to its length tells rows apart.
    const auto has_rows = [&](Value x) { return BatchAxis(x.dims()) >= 0; };
    if (axis >= 0 && node.primitive() != Primitive::kBroadcast &&
        std::ranges::none_of(node.inputs(), has_rows)) {
      return {.mixer = &node};
    }

    Rows rows = kSplat;
    for (int i = 0; i < node.inputs().size(); ++i) {
      rows = Join(node, rows, Carried(node, i, [&](int from) { return MapAxis(node, i, from); }));
    }
    rows.is_splat &= IsElementwise(node.primitive()) || node.primitive() == Primitive::kBroadcast;
    return rows;
  }

  void TraceControlFlow(const Node& node) {
    const std::vector<const Graph*> graphs = plan::InnerGraphs(node);
    std::vector<Rows> operands = All(node.inputs());
    std::vector<Rows> results(node.output_count(), kSplat);
    const auto absorb = [&](const std::vector<Rows>& more) {
      for (size_t i = 0; i < results.size(); ++i) results[i] = Join(node, results[i], more[i]);
    };
    Rows decision = operands.empty() ? Rows{} : operands[0];
    if (node.primitive() == Primitive::kCase) {
      operands.erase(operands.begin());
      for (const Graph* branch : graphs) absorb(Trace(*branch, operands));
    } else {
      absorb(operands);
      for (std::vector<Rows> before; before != results; absorb(Trace(*graphs[1], operands))) {
        before = results;
        std::ranges::copy(results, operands.begin());
      }
      decision = Trace(*graphs[0], operands)[0];
    }
    for (int i = 0; i < node.output_count(); ++i) {
      rows_[node.output(i)] = decision.mixer != nullptr ? decision : results[i];
    }
  }

  int64_t batch_;
  absl::flat_hash_map<Value, Rows> rows_;
};

// What a node says that does not change with the batch if the model is what it seems.
std::string Signature(const Node& node, const RowTracer& tracer) {
  std::string text = node.op();
  if (node.primitive() == Primitive::kSlice)
    text += ToString(DimsView(node.attrs().Ints("starts")));
  const Tensor* value = node.output_count() == 1 ? node.output().constant() : nullptr;
  if (value != nullptr) {
    const int64_t stride = tracer.Leading(node.output()).stride;
    const absl::string_view bytes(reinterpret_cast<const char*>(value->data()),
                                  stride > 0 ? stride * SizeOf(value->dtype()) : value->bytes());
    text += Cat(absl::HashOf(bytes));
  }
  return text;
}

absl::Status Refusal(const Node& node, const char* reason) {
  return InvalidArgument("the batch cannot be dynamic: node '", node.origin(), "' ", reason,
                         "; give the batch a range with --dim, or one size with --shape");
}

}  // namespace

absl::StatusOr<std::vector<bool>> ProveRowsIndependent(const LibraryModel& model) {
  // Below this, small shape constants would be mistaken for rows too often.
  constexpr int64_t kLeastProbe = 12;
  const int64_t batch = NextUnusedPrime(*model.whole.graph, kLeastProbe);
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, model.for_batch(batch));
  RowTracer tracer(batch);
  std::vector<Rows> parameters;
  std::vector<bool> is_batched;
  for (Value parameter : graph->parameters) {
    parameters.push_back(tracer.Leading(parameter));
    is_batched.push_back(parameter.dim(0) == batch);
  }
  const std::vector<Rows> results = tracer.Trace(*graph, parameters);
  for (size_t i = 0; i < results.size(); ++i) {
    const Value result = graph->results[i];
    if (results[i].mixer != nullptr) {
      return Refusal(*results[i].mixer, "mixes the rows of the batch, or tells them apart");
    }
    if (result.dim(0) != batch ||
        (!results[i].is_uniform && results[i] != tracer.Leading(result))) {
      return InvalidArgument("the batch cannot be dynamic: it is not the first dim of output '",
                             model.whole.output_names[i], "'");
    }
  }

  const int64_t other_batch = NextUnusedPrime(*model.whole.graph, batch);
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr other, model.for_batch(other_batch));
  const RowTracer other_tracer(other_batch);
  absl::flat_hash_map<std::string, int> unmatched;
  ForEachNestedNode(*other, [&](const Node& node) { ++unmatched[Signature(node, other_tracer)]; });
  const Node* differing = nullptr;
  ForEachNestedNode(*graph, [&](const Node& node) {
    const bool carries_values =
        node.primitive() == Primitive::kConstant || node.primitive() == Primitive::kSlice;
    if (carries_values && !node.uses().empty() && --unmatched[Signature(node, tracer)] < 0)
      differing = node.uses()[0].user;
  });
  if (differing != nullptr) return Refusal(*differing, "computes with the size of the batch");
  return is_batched;
}

}  // namespace tracefuse::aot
