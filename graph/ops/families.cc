// The list of op families. Each function is defined in the file of its name.
#include "graph/ops/define.h"

namespace tracefuse {

void RegisterPrimitives(OpLibrary& ops);
void RegisterBasicOps(OpLibrary& ops);
void RegisterControlFlowOps(OpLibrary& ops);
void RegisterListOps(OpLibrary& ops);
void RegisterVariableOps(OpLibrary& ops);

void RegisterBuiltinOps(OpLibrary& ops) {
  RegisterPrimitives(ops);
  RegisterBasicOps(ops);
  RegisterControlFlowOps(ops);
  RegisterListOps(ops);
  RegisterVariableOps(ops);
}

}  // namespace tracefuse
