#include "tracing/extension.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "graph/ir/signature.h"
#include "passes/rewriting/rewriter.h"
#include "runtime/kernels.h"
#include "tracing/c_api.h"
#include "tracing/eager/context.h"

namespace tracefuse {
namespace {

using Tensors = absl::Span<const Tensor>;

// Compiled code trusts the shape rule, so a kernel must keep to it.
absl::Status CheckResults(const std::string& name, const AttrMap& attrs, Tensors inputs,
                          Tensors results) {
  Builder builder;
  Values operands;
  for (const Tensor& input : inputs) operands.push_back(Constant(input));
  const Values promised = ApplyMulti(name, operands, attrs);
  TRACEFUSE_RETURN_IF_ERROR(builder.status());
  if (results.size() != promised.size())
    return InvalidArgument("the kernel gives ", results.size(), " results instead of ",
                           promised.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Type found{results[i].dtype(), results[i].dims()};
    if (found.dtype != promised[i].dtype() || !Refine(found.shape, promised[i].shape())) {
      return InvalidArgument("the kernel gives ", found, " instead of ", promised[i].type());
    }
  }
  return absl::OkStatus();
}

// A kernel may run on a thread of the library's, where an exception would end the process.
template <typename Work>
auto WithoutExceptions(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& exception) {
    return absl::UnknownError(exception.what());
  }
}

}  // namespace

absl::Status RegisterCustomOp(CustomOp op) {
  TRACEFUSE_ASSIGN_OR_RETURN(OpDef def, ParseSignature(op.signature));
  if (!op.shape || !op.kernel == !op.create) {
    return InvalidArgument("the op '", def.name,
                           "' needs a shape rule, and either a kernel or a way to create one");
  }
  def.shape_rule = [rule = std::move(op.shape)](const OpCall& call) {
    std::vector<Type> types = rule(call);
    int64_t count = 0;
    for (const ArgDef& result : call.def.outputs) count += ArgCount(result, call.attrs);
    Require(std::ssize(types) == count, "its shape rule gives ", types.size(),
            " results instead of ", count);
    for (Type& type : types) type = {.shape = type.shape};
    return types;
  };
  def.gradient = std::move(op.gradient);
  if (op.kernel) {
    op.create = [kernel = std::move(op.kernel)](const AttrMap& attrs) -> Kernel {
      return std::bind_front(kernel, attrs);
    };
  }
  const KernelFactory factory = [name = def.name, create = std::move(op.create)](
                                    const AttrMap& attrs) -> absl::StatusOr<BoundKernel> {
    TRACEFUSE_ASSIGN_OR_RETURN(Kernel kernel, WithoutExceptions([&] { return create(attrs); }));
    return [name, attrs, kernel = std::move(kernel)](Tensors inputs) {
      absl::StatusOr<std::vector<Tensor>> results =
          WithoutExceptions([&] { return kernel(inputs); });
      const absl::Status status =
          results.ok() ? CheckResults(name, attrs, inputs, *results) : results.status();
      return status.ok() ? results : status;
    };
  };
  // Constant folding makes a kernel for its one call.
  def.host_kernel = [factory](const AttrMap& attrs,
                              Tensors inputs) -> absl::StatusOr<std::vector<Tensor>> {
    TRACEFUSE_ASSIGN_OR_RETURN(const BoundKernel kernel, factory(attrs));
    return kernel(inputs);
  };
  const std::string name = def.name;
  TRACEFUSE_RETURN_IF_ERROR(RegisterOp(std::move(def)));
  RegisterKernelFactory(name, factory);
  return absl::OkStatus();
}

absl::Status RegisterGradient(const std::string& op, GradientRule gradient) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const OpDef* def = FindOp(op);
  if (def == nullptr) return absl::NotFoundError(Cat("there is no op '", op, "'"));
  if (!gradient) return InvalidArgument("the gradient of '", op, "' needs a rule");
  if (def->gradient || def->stops_gradient)
    return absl::AlreadyExistsError(Cat("the op '", op, "' already has a gradient"));
  const_cast<OpDef*>(def)->gradient = std::move(gradient);
  return absl::OkStatus();
}

absl::StatusOr<GraphPtr> RewriteGraph(const GraphPtr& graph, const RewriteRule& rule) {
  return RewriteNodes(graph, [&](Rewriter& rewriter, const Node& node, const Values& inputs) {
    std::optional<Values> outputs = rule(node, inputs);
    if (outputs && rewriter.status().ok()) {
      for (Value& output : *outputs) output = rewriter.Capture(output);
    }
    return outputs;
  });
}

absl::Status LoadPlugin(const std::string& path) {
  static std::recursive_mutex mutex;  // One plugin may load another.
  static auto* const loaded = new std::map<void*, absl::Status>;
  const std::lock_guard lock(mutex);
  // A bare name would be looked for among the system's libraries. It stays open, since the
  // registries point into it.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return InvalidArgument("cannot load the plugin: ", dlerror());
  if (const auto found = loaded->find(library); found != loaded->end()) return found->second;
  const auto init =
      reinterpret_cast<void (*)(tracefuse_status*)>(dlsym(library, "tracefuse_plugin_init"));
  if (init == nullptr)
    return InvalidArgument("'", path, "' is not a plugin: it has no tracefuse_plugin_init");

  internal::EnableEagerByDefault();
  const std::unique_ptr<tracefuse_status, void (*)(tracefuse_status*)> status(
      tracefuse_status_new(), tracefuse_status_delete);
  absl::Status& result = (*loaded)[library];
  result = WithoutExceptions([&] {
    init(status.get());
    const char* error = tracefuse_status_error(status.get());
    return error == nullptr ? absl::OkStatus() : absl::InvalidArgumentError(error);
  });
  return result = WithContext(result, "the plugin '", path, "'");
}

}  // namespace tracefuse
