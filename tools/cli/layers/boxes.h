// An outline's ops, in boxes within boxes that are few enough to take in at a glance.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/layers/outline.h"

namespace tracefuse::cli {

struct Box {
  std::string label;
  int op = -1;  // None for a scope or a block.
  int parent = -1;
  std::vector<int> children;
  bool is_repeat = false;  // Whether its children are copies of one block, each reading the last.
};

// The first is the root. Scopes are boxes, and so are the bodies of ops. A crowded box is cut into
// runs. With `finds_blocks`, it is first divided as its author would: by the stems of names, at the
// ends of residual blocks, and where a block repeats.
std::vector<Box> MakeBoxes(const Outline& outline, bool finds_blocks);

// For each op: the layer that it is part of, at most `depth` scopes deep if that is not 0. It is
// its own layer where its scope is the whole model.
std::vector<std::string> LayerNames(const Outline& outline, int depth);

}  // namespace tracefuse::cli
