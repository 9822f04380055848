// What a collective op asks of the replicas that run it.
#pragma once

#include <string>

#include "graph/base/tensor.h"

namespace tracefuse {

// One replica's part in a collective. All must agree on everything but `sends`.
struct Collective {
  enum class Kind : uint8_t { kAllReduce, kAllGather, kReduceScatter, kBroadcast };
  enum class Merge : uint8_t { kNone, kAdd, kMul, kMin, kMax };

  // Such as "an all-reduce (mean) of float32[2,3] among 4".
  std::string Describe() const;

  Kind kind = Kind::kAllReduce;
  Merge merge = Merge::kNone;
  bool divides = false;  // By the number of replicas, at the end.
  int64_t group_size = 1;
  DType dtype = DType::kInvalid;
  Dims dims;           // Of each replica's input.
  bool sends = false;  // Set by one replica of a broadcast. The others have no input.
};

// A replica's link to the others.
class Communicator {
 public:
  virtual ~Communicator() = default;
  // Blocks until every replica has come.
  virtual absl::StatusOr<Tensor> Exchange(const Collective& collective, const Tensor& input) = 0;

  // Null on a thread that is not running a replica.
  static Communicator*& OfThisThread();
};

// Through this thread's communicator. A group of one needs none.
absl::StatusOr<Tensor> RunCollective(const Collective& collective, const Tensor& input);

// TensorFlow's collective ops end in three constants: the group's size, its key, and a key that no
// other collective of the process has.
std::vector<Tensor> CollectiveKeys(int64_t group_size);

}  // namespace tracefuse
