#include "codegen/plan/constants.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/hash/hash.h"
#include "codegen/plan/target.h"
#include "codegen/plan/winograd.h"

namespace tracefuse::plan {
namespace {

// Enough to tell weights apart without reading them all.
constexpr int64_t kHashedBytes = 256;

void Pack(const Buffer& buffer, std::byte* to) {
  const Tensor& tensor = buffer.contents;
  const Packing& p = *buffer.packing;
  const int64_t width = SizeOf(buffer.dtype);
  // A block of levels at a time reads each of the tensor's cache lines once.
  constexpr int64_t kLevelsPerBlock = 16;
  const auto pack_line = [&](int64_t batch, int64_t level, int64_t column) {
    const int64_t count = std::min(p.panel, p.columns - column);
    const int64_t source =
        p.offset + batch * p.batch_stride + level * p.depth_stride + column * p.column_stride;
    std::byte* line =
        to + ((batch * RoundUp(p.columns, p.panel) + column) * p.depth + level * p.panel) * width;
    if (count < p.panel) std::memset(line, 0, p.panel * width);
    if (tensor.dtype() == buffer.dtype && p.column_stride == 1) {
      std::memcpy(line, tensor.data() + source * width, count * width);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t element = source + i * p.column_stride;
      if (tensor.dtype() == buffer.dtype) {
        std::memcpy(line + i * width, tensor.data() + element * width, width);
      } else {
        reinterpret_cast<float*>(line)[i] = static_cast<float>(tensor.DoubleAt(element));
      }
    }
  };
  for (int64_t batch = 0; batch < p.batches; ++batch) {
    for (int64_t block = 0; block < p.depth; block += kLevelsPerBlock) {
      for (int64_t column = 0; column < p.columns; column += p.panel) {
        for (int64_t level = block; level < std::min(block + kLevelsPerBlock, p.depth); ++level) {
          pack_line(batch, level, column);
        }
      }
    }
  }
}

// Row i evaluates a filter's three taps at point i, and divides as Lagrange's formula does.
std::vector<std::array<double, 3>> FilterTransform(int tile) {
  std::vector<double> points = {0};
  for (double p : WinogradMagnitudes(tile)) points.insert(points.end(), {p, -p});
  std::vector<std::array<double, 3>> rows;
  for (double p : points) {
    double divisor = 1;
    for (double other : points) divisor *= other == p ? 1 : p - other;
    rows.push_back({1 / divisor, p / divisor, p * p / divisor});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

void PackWinograd(const Buffer& buffer, float* to) {
  constexpr int kPanel = kCacheLineBytes / sizeof(float);
  using Line = std::array<double, kPanel>;
  const Packing& p = *buffer.packing;
  const float* filter = buffer.contents.elements<float>().data();
  const auto transform = FilterTransform(p.winograd_tile);
  const auto combine = [](const std::array<double, 3>& row, const std::array<Line, 3>& taps) {
    Line sum;
    for (int i = 0; i < kPanel; ++i) {
      sum[i] = row[0] * taps[0][i] + row[1] * taps[1][i] + row[2] * taps[2][i];
    }
    return sum;
  };
  const int64_t matrix = p.size() / p.batches;
  for (int64_t column = 0; column < p.columns; column += kPanel) {
    for (int64_t level = 0; level < p.depth; ++level) {
      std::array<std::array<Line, 3>, 3> taps{};  // By x, then y.
      for (int tap = 0; tap < 9; ++tap) {
        std::copy_n(filter + (tap * p.depth + level) * p.columns + column,
                    std::min<int64_t>(kPanel, p.columns - column), taps[tap % 3][tap / 3].begin());
      }
      float* line = to + column * p.depth + level * kPanel;
      for (const auto& vertical : transform) {
        const std::array row = {combine(vertical, taps[0]), combine(vertical, taps[1]),
                                combine(vertical, taps[2])};
        for (const auto& horizontal : transform) {
          std::ranges::copy(combine(horizontal, row), line);
          line += matrix;
        }
      }
    }
  }
}

}  // namespace

int64_t ConstantPool::Add(const Buffer& constant) {
  const Tensor& tensor = constant.contents;
  const absl::string_view start(reinterpret_cast<const char*>(tensor.data()),
                                std::min(tensor.bytes(), kHashedBytes));
  std::vector<size_t>& alike = by_hash_[absl::HashOf(start, tensor.bytes())];
  for (size_t index : alike) {
    const Buffer& known = entries_[index];
    if (known.packing == constant.packing && known.contents == tensor) return known.position;
  }
  alike.push_back(entries_.size());
  entries_.push_back(constant);
  entries_.back().position = bytes_;
  bytes_ += RoundUp(constant.bytes(), kCacheLineBytes);
  return entries_.back().position;
}

void ConstantPool::Write(size_t entry, std::byte* base) const {
  const Buffer& buffer = entries_[entry];
  std::byte* to = base + buffer.position;
  if (!buffer.packing) {
    std::copy_n(buffer.contents.data(), buffer.bytes(), to);
  } else if (buffer.packing->winograd_tile > 0) {
    PackWinograd(buffer, reinterpret_cast<float*>(to));
  } else {
    Pack(buffer, to);
  }
  std::fill(to + buffer.bytes(), to + RoundUp(buffer.bytes(), kCacheLineBytes), std::byte{0});
}

}  // namespace tracefuse::plan
