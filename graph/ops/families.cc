// The list of op families. Each function is defined in the file of its name.
#include "graph/ops/define.h"

namespace tracefuse {

void RegisterPrimitives(OpLibrary& ops);
void RegisterBasicOps(OpLibrary& ops);

void RegisterBuiltinOps(OpLibrary& ops) {
  RegisterPrimitives(ops);
  RegisterBasicOps(ops);
}

}  // namespace tracefuse
