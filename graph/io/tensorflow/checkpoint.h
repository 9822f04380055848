// TensorFlow's checkpoints: an index, and the shards that hold the tensors.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "graph/base/tensor.h"

namespace tracefuse {

namespace proto {
class BundleEntryProto;
}

class Checkpoint {
 public:
  // Reads `prefix`.index. The shards' names follow from the prefix alone.
  static absl::StatusOr<Checkpoint> Open(const std::string& prefix);

  // Reads one tensor and verifies its checksum. `slice` is empty, or names one part of a
  // partitioned variable as a saver does: the whole shape, then "start,length" or "-" for each
  // axis, as in "10 4 5,5:-". The checkpoint may divide the tensor in any other way.
  absl::StatusOr<Tensor> Read(const std::string& name, const std::string& slice = "") const;

 private:
  // `name` is for messages.
  absl::StatusOr<proto::BundleEntryProto> Entry(const std::string& key,
                                                const std::string& name) const;
  absl::StatusOr<Tensor> ReadStored(const proto::BundleEntryProto& entry,
                                    const std::string& name) const;

  std::string prefix_;
  int shard_count_ = 0;
  std::map<std::string, std::string> entries_;  // Serialised.
};

// The two files of a checkpoint with one shard.
struct CheckpointFiles {
  std::string index;
  std::string shard;
};

// The tensors must be numeric, and their names not empty.
CheckpointFiles SerializeCheckpoint(const std::map<std::string, Tensor>& tensors);

}  // namespace tracefuse
