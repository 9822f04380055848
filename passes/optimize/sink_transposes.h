// Makes channels-first graphs cost what channels-last ones do.
#pragma once

#include "passes/rewriting/rewriter.h"

namespace tracefuse {

// Convolutions and pools work with channels last, so in a channels-first graph each stands between
// two transposes. This moves the second one down, past the ops that can work in any order of axes,
// until it meets its inverse or can go no further:
//
//   y = conv(last(relu(first(conv(last(x))) + b)))    =>    y = conv(relu(conv(last(x)) + b'))
//
// TensorFlow's ops whose `data_format` puts channels first are brought into that form beforehand.
// Any other transpose stays where it is.
GraphOr SinkTransposes(const GraphPtr& graph);

}  // namespace tracefuse
