#include "tracing/custom_op.h"

#include "graph/builder.h"
#include "graph/signature.h"

namespace tracefuse {
namespace {

// Compiled code trusts the shape rule, so a kernel must keep to it.
absl::Status CheckResults(const std::string& name, const AttrMap& attrs,
                          absl::Span<const Tensor> inputs, absl::Span<const Tensor> results) {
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

}  // namespace

absl::Status RegisterCustomOp(CustomOp op) {
  TRACEFUSE_ASSIGN_OR_RETURN(OpDef def, ParseSignature(op.signature));
  if (!op.shape || !op.kernel)
    return InvalidArgument("the op '", def.name, "' needs a shape rule and a kernel");
  def.shape_rule = std::move(op.shape);
  def.gradient = std::move(op.gradient);
  def.host_kernel = [name = def.name, kernel = std::move(op.kernel)](
                        const AttrMap& attrs, absl::Span<const Tensor> inputs) {
    absl::StatusOr<std::vector<Tensor>> results = kernel(attrs, inputs);
    const absl::Status status =
        results.ok() ? CheckResults(name, attrs, inputs, *results) : results.status();
    return status.ok() ? results : status;
  };
  return RegisterOp(std::move(def));
}

}  // namespace tracefuse
