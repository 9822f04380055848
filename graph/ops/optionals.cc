// What a branch hands to the gradient that TensorFlow has stored for it. These ops never run:
// passes/tensorflow/flatten_variants.h replaces them.
#include "graph/ops/define.h"

namespace tracefuse {

void RegisterOptionalOps(OpLibrary& ops) {
  for (const char* signature :
       {"OptionalNone() -> optional: variant",
        "OptionalFromValue(components: list(Toutput_types)) -> optional: variant",
        "OptionalHasValue(optional: variant) -> has_value: bool",
        "OptionalGetValue(optional: variant) -> components: list(output_types)",
        "FakeParam() -> output: dtype; dtype: type, shape: shape"}) {
    ops.Define(signature).Shape([](Op op) { return Types(op.def.outputs.size()); }).Stateful();
  }
}

}  // namespace tracefuse
