// Graphs as one web page that needs no network.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/coloring.h"
#include "tools/cli/layers/outline.h"

namespace tracefuse::cli {

struct View {
  // The slider steps from the model through the passes.
  enum class Kind : uint8_t { kModel, kPass, kStored };

  Kind kind = Kind::kStored;
  std::string name;
  Outline outline;
};

struct TimedKernel {
  KernelInfo kernel;
  double share = 0;  // Of a call's time, if that was measured.
};

struct Page {
  std::string title;
  std::string note;         // Such as why there are no kernels.
  std::vector<View> views;  // It opens on the first.
  std::vector<TimedKernel> kernels;
  Coloring coloring;  // Without one, each kernel has a colour.
};

absl::StatusOr<std::string> ToHtml(const Page& page);

// The model's layers, its graph after each pass that changes it, and the graph as stored. It has
// the kernels that compiling would give, if the model compiles whole.
Page ModelPage(const OpenModel& model, const ModelFlags& flags);

}  // namespace tracefuse::cli
