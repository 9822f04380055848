// A sparse tensor is a tree with a level for each axis, and then one for each axis of its blocks. A
// level is dense, or lists the positions under each parent as compressed rows do.
#include "graph/io/tflite/sparse.h"

#include <algorithm>
#include <cstring>

#include "graph/base/status.h"
#include "graph/ops/shape_rules.h"

namespace tracefuse::tflite {
namespace {

struct Level {
  int64_t size = 0;
  int64_t stride = 0;  // In elements of the dense tensor.
  bool is_compressed = false;
  Dims segments;
  Dims indices;
};

template <typename T>
Dims Listed(const flatbuffers::Vector<T>* list) {
  return list != nullptr ? Dims(list->begin(), list->end()) : Dims();
}

Dims Listed(schema::IndexVector kind, const void* table) {
  if (table == nullptr) return {};
  if (kind == schema::IndexVector_Int32Vector)
    return Listed(static_cast<const schema::Int32Vector*>(table)->values());
  if (kind == schema::IndexVector_Uint16Vector)
    return Listed(static_cast<const schema::Uint16Vector*>(table)->values());
  if (kind == schema::IndexVector_Uint8Vector)
    return Listed(static_cast<const schema::Uint8Vector*>(table)->values());
  return {};
}

// In the order of the tree, or nothing if they do not describe a tensor of these dims.
std::optional<std::vector<Level>> LevelsOf(const schema::Sparsity& sparsity, const Dims& dims) {
  const Dims order = Listed(sparsity.traversal_order());
  const Dims blocked = Listed(sparsity.block_map());
  const size_t count = dims.size() + blocked.size();
  if (blocked.size() > dims.size() || flatbuffers::VectorLength(sparsity.levels()) != count ||
      !std::ranges::is_permutation(order, Sequence(0, static_cast<int64_t>(count)))) {
    return std::nullopt;
  }
  Dims sizes = dims;
  Dims strides = RowMajorStrides(dims);
  for (const int64_t axis : blocked) {
    const auto level = std::ranges::find(order, std::ssize(sizes)) - order.begin();
    const int64_t block = sparsity.levels()->Get(level)->dense_size();
    if (axis < 0 || axis >= dims.size() || block <= 0 || sizes[axis] % block != 0)
      return std::nullopt;
    sizes.push_back(block);
    strides.push_back(int64_t{strides[axis]});
    sizes[axis] /= block;
    strides[axis] *= block;
  }
  std::vector<Level> levels;
  for (const int64_t axis : order) {
    const schema::SparseLevel& given = *sparsity.levels()->Get(levels.size());
    levels.push_back({sizes[axis], strides[axis], given.is_compressed() != 0,
                      Listed(given.segments_type(), given.segments()),
                      Listed(given.indices_type(), given.indices())});
    if (!std::ranges::is_sorted(levels.back().segments)) return std::nullopt;
  }
  return levels;
}

// `parent` counts the nodes of the level above, or the stored elements after the last level.
bool Fill(absl::Span<const Level> levels, int64_t parent, int64_t place, absl::string_view stored,
          Tensor& dense) {
  if (levels.empty()) {
    const int64_t size = SizeOf(dense.dtype());
    if ((parent + 1) * size > stored.size()) return false;
    std::memcpy(dense.mutable_data() + place * size, stored.data() + parent * size, size);
    return true;
  }
  const Level& level = levels[0];
  if (level.is_compressed && parent + 1 >= level.segments.size()) return false;
  const int64_t first = level.is_compressed ? level.segments[parent] : parent * level.size;
  const int64_t end = level.is_compressed ? level.segments[parent + 1] : first + level.size;
  if (level.is_compressed && (first < 0 || end > std::ssize(level.indices))) return false;
  for (int64_t child = first; child < end; ++child) {
    const int64_t position = level.is_compressed ? level.indices[child] : child - first;
    if (position < 0 || position >= level.size ||
        !Fill(levels.subspan(1), child, place + position * level.stride, stored, dense)) {
      return false;
    }
  }
  return true;
}

}  // namespace

absl::Status Densify(const schema::Sparsity& sparsity, absl::string_view stored, Tensor& dense) {
  const std::optional<std::vector<Level>> levels = LevelsOf(sparsity, dense.dims());
  if (levels && (dense.size() == 0 || Fill(*levels, 0, 0, stored, dense))) return absl::OkStatus();
  return InvalidArgument("its sparse indices are damaged");
}

}  // namespace tracefuse::tflite
