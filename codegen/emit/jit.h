// Loads object files into this process.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tracefuse::ir {

struct LoadedCode {
  std::vector<void*> addresses;  // One per name asked for.
  std::shared_ptr<void> owner;   // The code is unloaded with it.
};

// The objects may import from this process, and from `imports`.
absl::StatusOr<LoadedCode> LoadObjects(const std::vector<std::string>& objects,
                                       const std::vector<std::string>& names,
                                       const std::map<std::string, void*>& imports = {});

}  // namespace tracefuse::ir
