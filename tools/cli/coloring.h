// What a drawing's colours say about the user's nodes.
#pragma once

#include <map>
#include <string>

#include "tools/cli/model_flags.h"

namespace tracefuse::cli {

struct Paint {
  std::string group;  // Nodes of one group share a colour.
  std::string note;
};

using Coloring = std::map<std::string, Paint>;  // By Node::origin().

absl::StatusOr<Coloring> ColorByCluster(const OpenModel& model, const ModelFlags& flags);
absl::StatusOr<Coloring> ColorByKernel(const OpenModel& model, const ModelFlags& flags);

// The part of a kernel's work that is for one of its origins. It is an estimate.
double ShareOfOrigin(const KernelInfo& kernel, size_t origin);

}  // namespace tracefuse::cli
