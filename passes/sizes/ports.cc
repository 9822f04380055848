#include "passes/sizes/ports.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "graph/ops/rules.h"
#include "graph/ops/update_slice.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// From one variant to the next, a call's work falls by about this factor or more.
constexpr int64_t kVariantRatio = 8;
// A dim as short as this runs about as well at any size.
constexpr int64_t kLeastVariantBound = 8;

Dims DimsOf(absl::Span<const Value> values) {
  Dims all;
  for (const Value& value : values) all = Joined(all, value.dims());
  return all;
}

Value Cut(const Value& x, const Dims& dims) {
  return prim::Slice(x, Dims(x.rank(), 0), Dims(x.rank(), 1), dims);
}

// One input that becomes state, which is laid out for the largest sizes.
struct Cache {
  Value before;  // These two are of the old graph.
  Value after;
  int own_axis = -1;  // The axis whose size the state itself holds, if any.
  Value stored;
  Value next;

  // Whether the rows that it has stay as they are.
  bool appends() const {
    const Node& node = *after.node();
    return own_axis >= 0 && node.primitive() == Primitive::kConcat && node.input(0) == before &&
           node.attrs().Int("axis") == own_axis;
  }
  Dims capacity() const {
    Dims dims = Bounds(before.dims());
    std::ranges::transform(dims, Bounds(after.dims()), dims.begin(), std::ranges::max);
    return dims;
  }
  void Write(const Value& block, int64_t offset) {
    Values starts(block.rank(), prim::Size(0));
    if (own_axis >= 0) starts[own_axis] = prim::Size(offset);
    next = UpdateSlice(stored, block, starts);
  }
};

absl::StatusOr<Cache> MakeCache(const WholeGraph& whole, const Feedback& loop, DimsView callers) {
  Cache cache{whole.graph->parameters[loop.input], whole.graph->results[loop.output]};
  const auto misfit = [&](const char* more) {
    return InvalidArgument("output '", whole.output_names[loop.output], "' is ", cache.after.type(),
                           ", so it cannot be fed back into '", whole.input_names[loop.input],
                           "', which is ", cache.before.type(), more);
  };
  if (cache.before.dtype() != cache.after.dtype() || cache.before.rank() != cache.after.rank())
    return misfit("");
  for (int axis = 0; axis < cache.before.rank(); ++axis) {
    const int64_t dim = cache.before.dim(axis);
    if (!Varies(dim) && dim != cache.after.dim(axis))
      return misfit("; to let it grow, name that dim and give it a range with --dim");
    if (!Varies(dim) || std::ranges::count(callers, dim) > 0) continue;
    if (dim == cache.after.dim(axis) || cache.own_axis >= 0)
      return misfit(
          "; only one of its dims may be missing from the other inputs, and that must grow");
    if (Least(dim) != 0)
      return misfit("; state starts empty, so the range of its dim must start at 0");
    cache.own_axis = axis;
  }
  return cache;
}

// Drops a check of the sizes alone that an earlier one has made.
Values InlineCheckingOnce(const Graph& graph, const Values& arguments) {
  absl::flat_hash_set<int64_t> made;
  return Transform(graph, arguments, [&](const Node& node, const Values& inputs) {
    const bool checks_sizes =
        node.primitive() == Primitive::kCheck && inputs[0].node()->primitive() == Primitive::kSizes;
    if (checks_sizes && !made.insert(Ints(inputs[0])[0]).second) return Values();
    return Builder::Current().Emit(WithInputs(node, inputs));
  });
}

}  // namespace

absl::StatusOr<WholeGraph> FeedBack(const WholeGraph& whole, absl::Span<const Feedback> loops) {
  const Graph& graph = *whole.graph;
  WholeGraph fed{.state = whole.state};
  Builder builder(Builder::Mode::kLower);
  Values arguments(graph.parameters.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (std::ranges::count(loops, i, &Feedback::input) > 0) continue;
    arguments[i] =
        builder.Parameter(graph.parameters[i].type(), graph.parameters[i].node()->name());
    if (i < whole.input_names.size()) fed.input_names.push_back(whole.input_names[i]);
  }
  const Dims callers = DimsOf(builder.graph().parameters);

  std::vector<Cache> caches;
  std::map<int64_t, int64_t> next_sizes;  // Of the state's own dims.
  for (const Feedback& loop : loops) {
    TRACEFUSE_ASSIGN_OR_RETURN(Cache cache, MakeCache(whole, loop, callers));
    TRACEFUSE_ASSIGN_OR_RETURN(Tensor zeros,
                               Tensor::Allocate(cache.before.dtype(), cache.capacity()));
    cache.stored = builder.Parameter({zeros.dtype(), zeros.dims()}, whole.input_names[loop.input]);
    fed.state.push_back({.name = whole.input_names[loop.input],
                         .initial = std::move(zeros),
                         .only_grows = cache.appends(),
                         .key = "input " + whole.input_names[loop.input]});
    caches.push_back(cache);
    if (cache.own_axis < 0) continue;
    const int64_t size = cache.after.dim(cache.own_axis);
    if (const auto [known, is_new] = next_sizes.emplace(cache.before.dim(cache.own_axis), size);
        known->second != size)
      return InvalidArgument("the dim ", Dim(known->first), " would become both ",
                             Dim(known->second), " and ", Dim(size));
  }

  Values results;
  builder.Guard([&] {
    for (const auto& [dim, size] : next_sizes) {
      fed.state.push_back({.name = Cat(Dim(dim)),
                           .initial = Tensor::Scalar(int64_t{0}),
                           .key = Cat("dim ", Dim(dim))});
      prim::SetSize(dim,
                    builder.Parameter({DType::kInt64, Shape::Scalar()}, fed.state.back().name));
    }
    const auto check_room = [&](bool is_known_early) {
      for (const auto& [dim, size] : next_sizes) {
        const auto is_early = [&](int64_t v) {
          return next_sizes.contains(v) || std::ranges::count(callers, v) > 0;
        };
        if (std::ranges::all_of(VariablesOf({size}), is_early) == is_known_early)
          prim::CheckAtMost(size, Most(dim), "the state is full");
      }
    };
    check_room(true);
    for (size_t i = 0; i < loops.size(); ++i)
      arguments[loops[i].input] = Cut(caches[i].stored, caches[i].before.dims());
    const Values all = Transform(graph, arguments, [&](const Node& node, const Values& inputs) {
      const auto cache = std::ranges::find_if(
          caches, [&](const Cache& each) { return each.after.node() == &node && each.appends(); });
      if (cache == caches.end()) return builder.Emit(WithInputs(node, inputs));
      cache->Write(prim::Concat({inputs.begin() + 1, inputs.end()}, cache->own_axis),
                   cache->before.dim(cache->own_axis));
      return Values{Cut(cache->next, cache->after.dims())};
    });
    check_room(false);

    for (size_t i = 0; i < whole.output_names.size(); ++i) {
      const size_t loop = std::ranges::find(loops, i, &Feedback::output) - loops.begin();
      const Feedback::Keep keep = loop < loops.size() ? loops[loop].keep : Feedback::Keep::kAlways;
      if (keep == Feedback::Keep::kNever ||
          (keep == Feedback::Keep::kUnlessGrowing && caches[loop].own_axis >= 0))
        continue;
      results.push_back(all[i]);
      fed.output_names.push_back(whole.output_names[i]);
    }
    results.insert(results.end(), all.begin() + std::ssize(whole.output_names), all.end());
    for (size_t i = 0; i < loops.size(); ++i) {
      if (!caches[i].next) caches[i].Write(all[loops[i].output], 0);
      results.push_back(caches[i].next);
    }
    for (const auto& [dim, size] : next_sizes) results.push_back(prim::Size(size));
  });
  TRACEFUSE_ASSIGN_OR_RETURN(fed.graph, builder.Finish(results));
  return fed;
}

absl::StatusOr<WholeGraph> PassSizes(const WholeGraph& whole, DimsView order) {
  const Graph& graph = *whole.graph;
  WholeGraph sized = whole;
  const Dims given = DimsOf(graph.parameters);
  for (const int64_t dim : Joined(order, VariablesOf(given))) {
    if (std::ranges::count(given, dim) > 0 && std::ranges::count(sized.dims, dim) == 0)
      sized.dims.push_back(dim);
  }
  for (const int64_t dim : DimsOf(graph.results)) {
    if (Varies(dim) && std::ranges::count(sized.output_sizes, dim) == 0)
      sized.output_sizes.push_back(dim);
  }
  if (sized.dims.empty() &&
      !Contains(graph, [](const Node& node) { return node.primitive() == Primitive::kSetSize; }))
    return whole;

  Builder builder(Builder::Mode::kLower);
  Values results;
  builder.Guard([&] {
    Values arguments;
    Value sizes;
    for (size_t i = 0; i <= graph.parameters.size(); ++i) {
      if (i == whole.input_names.size() && !sized.dims.empty())
        sizes = builder.Parameter({DType::kInt64, Dims{std::ssize(sized.dims)}}, "dims");
      if (i < graph.parameters.size())
        arguments.push_back(
            builder.Parameter(graph.parameters[i].type(), graph.parameters[i].node()->name()));
    }
    for (int64_t i = 0; i < std::ssize(sized.dims); ++i)
      prim::SetSize(sized.dims[i], SliceAxis(sizes, 0, i, 1));
    results = InlineCheckingOnce(graph, arguments);
    if (sized.output_sizes.empty()) return;
    results.insert(
        results.begin() + std::ssize(whole.output_names),
        prim::Sizes(DType::kInt64, {std::ssize(sized.output_sizes)}, sized.output_sizes));
  });
  TRACEFUSE_ASSIGN_OR_RETURN(sized.graph, builder.Finish(results));
  return sized;
}

GraphPtr WithBounds(const Graph& graph, DimsView dims, DimsView bounds) {
  const auto narrowed = [&](Dims sizes) {
    for (int64_t& size : sizes) {
      size = Substitute(size, [&](int64_t variable) {
        const size_t i = std::ranges::find(dims, variable) - dims.begin();
        return i < dims.size() ? VariableDim(Cat(Dim(variable)), Least(variable), bounds[i])
                               : variable;
      });
    }
    return sizes;
  };
  Rewriter rewriter;
  Values parameters;
  for (const Value& old : graph.parameters)
    parameters.push_back(
        rewriter.Parameter({old.dtype(), narrowed(old.dims())}, old.node()->name()));
  const Values results =
      rewriter.Walk(graph, parameters, [&](const Node& node, const Values& inputs) {
        NodeSpec spec = WithInputs(node, inputs);
        for (Type& type : spec.types) type = {type.dtype, narrowed(type.shape.dims())};
        spec.attrs = MapBodies(spec.attrs, [&](const GraphPtr& body) {
                       return WithBounds(*body, dims, bounds);
                     }).value();
        for (const auto& [name, attr] : node.attrs()) {
          if (const auto* list = std::get_if<Dims>(&attr)) spec.attrs.Set(name, narrowed(*list));
        }
        return rewriter.Append(std::move(spec));
      });
  return rewriter.Finish(results).value();
}

std::vector<Dims> VariantBounds(DimsView dims) {
  std::vector<Dims> variants = {Bounds(dims)};
  const auto is_long = [](int64_t bound) { return bound >= 2 * kLeastVariantBound; };
  const int64_t ratio =
      std::ranges::count_if(variants[0], is_long) > 1 ? kVariantRatio / 2 : kVariantRatio;
  while (true) {
    Dims next = variants.back();
    for (size_t i = 0; i < dims.size(); ++i) {
      const int64_t smaller = std::max((next[i] + ratio - 1) / ratio, kLeastVariantBound);
      if (is_long(next[i]) && smaller > Least(dims[i])) next[i] = smaller;
    }
    if (next == variants.back()) break;
    variants.push_back(next);
  }
  // One row is a kind of work of its own, and is every step of a decoder.
  const Dims ones(dims.size(), 1);
  if (variants.back() != ones &&
      std::ranges::all_of(dims, [](int64_t dim) { return Least(dim) <= 1; }))
    variants.push_back(ones);
  return variants;
}

}  // namespace tracefuse
