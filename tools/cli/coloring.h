// What a drawing's colours say about the user's nodes.
#pragma once

#include <map>
#include <string>

#include "tools/cli/model_flags.h"

namespace tracefuse::cli {

struct Paint {
  std::string group;  // Nodes of one group share a colour.
  std::string note;
  double heat = 0;  // Its share of a call's time, if that was measured.
};

using Coloring = std::map<std::string, Paint>;  // By Node::origin().

absl::StatusOr<Coloring> ColorByCluster(const OpenModel& model, const ModelFlags& flags);
absl::StatusOr<Coloring> ColorByKernel(const OpenModel& model, const ModelFlags& flags);

// A kernel's share of the time is split evenly among its nodes.
void PaintKernel(const KernelInfo& kernel, double share, Coloring& coloring);

}  // namespace tracefuse::cli
