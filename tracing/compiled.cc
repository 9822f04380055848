#include "tracing/compiled.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "codegen/cpu_compiler.h"
#include "graph/builder.h"

namespace tracefuse {
namespace {

// Enough for the distinct large ops of a deep network's training step.
constexpr size_t kMaxCachedOps = 512;

struct CachedOp {
  std::string op;
  AttrMap attrs;
  std::shared_ptr<Callable> callable;
};

absl::StatusOr<std::shared_ptr<Callable>> FindOrMake(const NodeSpec& spec,
                                                     absl::Span<const Tensor> inputs) {
  static std::mutex mutex;
  static auto* const cache = new std::list<CachedOp>;
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find_if(*cache, [&](const CachedOp& entry) {
    return entry.op == spec.op && entry.attrs == spec.attrs;
  });
  if (found != cache->end()) {
    cache->splice(cache->begin(), *cache, found);
    return found->callable;
  }
  Builder builder;
  Values parameters;
  for (const Tensor& input : inputs)
    parameters.push_back(builder.Parameter({.dtype = input.dtype()}));
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph,
                             builder.Finish(ApplyMulti(spec.op, parameters, spec.attrs)));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Callable> callable, MakeCallable(*graph));
  if (cache->size() == kMaxCachedOps) cache->pop_back();
  cache->push_front({spec.op, spec.attrs, callable});
  return callable;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Callable>> MakeCallable(const Graph& graph,
                                                       const PipelineOptions& options) {
  static const auto* const compiler =
      new absl::StatusOr<std::shared_ptr<Compiler>>(MakeCpuCompiler({}));
  TRACEFUSE_RETURN_IF_ERROR(compiler->status());
  return Callable::Create(graph, **compiler, options);
}

TensorsOr RunCompiledOp(const NodeSpec& spec, absl::Span<const Tensor> inputs) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Callable> callable, FindOrMake(spec, inputs));
  TensorsOr results = callable->Call(inputs);
  if (results.ok() || spec.location.empty()) return results;
  return WithContext(results.status(), spec.location);
}

}  // namespace tracefuse
