// The attrs that TensorFlow gives an op and that cannot change its results. Every other attr is in
// the op's signature, where its rules honour it, or makes us refuse the node.
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/ops/define.h"

namespace tracefuse {
namespace {

struct Inert {
  const char* attrs;
  const char* ops;  // A trailing star stands for any text.
};

constexpr Inert kInert[] = {
    // Where and how TensorFlow would run the op.
    {"use_cudnn_on_gpu", "Conv2D*"},
    {"config config_proto executor_type", "PartitionedCall StatefulPartitionedCall"},
    {"parallel_iterations", "Enter RefEnter While StatelessWhile"},
    {"allowed_devices", "VarHandleOp"},
    {"communication_hint is_stateless max_subdivs_per_device timeout_seconds", "Collective*"},
    // Our updates never overlap.
    {"use_locking",
     "Apply* Assign AssignAdd AssignSub ResourceApply* ResourceScatterNd* ResourceSparseApply* "
     "Scatter* SparseApply*"},
    // Labels, and notes for TensorFlow's own gradients.
    {"debug_name", "VarHandleOp"},
    {"tensor_array_name", "TensorArrayV3"},
    {"grad_a grad_b", "MatMul"},
    {"grad_x grad_y", "BatchMatMul*"},
    {"sparse_gradient", "SparseSegment*"},
    // What the inputs and the functions imply.
    {"output_shapes", "Case If OptionalGetValue StatelessCase StatelessIf StatelessWhile While"},
    {"identical_element_shapes", "TensorArrayV3"},
    {"Nordering_token", "Collective*"},
    {"Tshape", "TensorListGetItem"},
    // Dropout, which alone would draw from them, is refused.
    {"seed seed2", "CudnnRNN*"},
    // An element may always be read twice, and indices are always checked.
    {"clear_after_read", "TensorArrayV3"},
    {"validate_indices", "ResourceGather"},
};

bool Matches(absl::string_view pattern, const std::string& op) {
  return absl::ConsumeSuffix(&pattern, "*") ? absl::StartsWith(op, pattern) : op == pattern;
}

}  // namespace

void RegisterInertAttrs(OpLibrary& ops) {
  for (const auto& [attrs, patterns] : kInert) {
    for (const absl::string_view pattern : absl::StrSplit(patterns, ' ')) {
      for (const std::unique_ptr<OpDef>& def : ops.defs()) {
        if (!Matches(pattern, def->name)) continue;
        for (const absl::string_view attr : absl::StrSplit(attrs, ' ')) {
          def->inert_attrs.emplace_back(attr);
        }
      }
    }
  }
}

}  // namespace tracefuse
