// Everything that a program needs to run, trace, differentiate, compile and save functions.
//
// Programs include it as <tracefuse/tracefuse.h>. What it declares is promised for later releases,
// except namespace internal and whatever a comment marks as internal.
#pragma once

#include "graph/ops/functions.h"                // IWYU pragma: export
#include "graph/ops/raw.h"                      // IWYU pragma: export
#include "tracing/eager/context.h"              // IWYU pragma: export
#include "tracing/eager/variable.h"             // IWYU pragma: export
#include "tracing/extension.h"                  // IWYU pragma: export
#include "tracing/functions/function.h"         // IWYU pragma: export
#include "tracing/functions/gpu_tensor.h"       // IWYU pragma: export
#include "tracing/functions/introspection.h"    // IWYU pragma: export
#include "tracing/functions/traced_function.h"  // IWYU pragma: export
#include "tracing/functions/tracing_context.h"  // IWYU pragma: export
#include "tracing/parallel/collectives.h"       // IWYU pragma: export
#include "tracing/parallel/device.h"            // IWYU pragma: export
#include "tracing/transforms/derivatives.h"     // IWYU pragma: export
#include "tracing/transforms/tape.h"            // IWYU pragma: export

namespace tracefuse::internal {

inline const bool kIsEagerByDefault = EnableEagerByDefault();

}  // namespace tracefuse::internal
