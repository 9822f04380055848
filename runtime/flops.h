// How much arithmetic a primitive does.
#pragma once

#include "graph/ir/graph.h"

namespace tracefuse {

// A multiply and an add count as two, any other elementwise op as one, and moving data as none.
double Flops(const Node& primitive);

}  // namespace tracefuse
