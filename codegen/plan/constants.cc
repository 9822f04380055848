#include "codegen/plan/constants.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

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

// Calls `visit` with each column's batch, its number and the position of its first level.
void ForEachColumn(const Packing& p, absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  for (int64_t batch = 0; batch < p.batches; ++batch) {
    for (int64_t column = 0; column < p.columns; ++column)
      visit(batch, column, p.offset + batch * p.batch_stride + column * p.column_stride);
  }
}

// `Stored` is the tensor's element, which a word holds `kLevels` of.
template <typename Stored, int kLevels>
void PackWords(const Buffer& buffer, uint32_t* to) {
  constexpr int kBits = 32 / kLevels;
  const Packing& p = *buffer.packing;
  const auto* from = reinterpret_cast<const Stored*>(buffer.contents.data());
  const int64_t lines = p.depth / kLevels;
  if (p.columns % p.panel != 0) std::memset(to, 0, buffer.bytes());
  ForEachColumn(p, [&](int64_t batch, int64_t column, int64_t source) {
    const int64_t lane = column % p.panel;
    uint32_t* word = to + (batch * RoundUp(p.columns, p.panel) + column - lane) * lines + lane;
    for (int64_t line = 0; line < lines; ++line, word += p.panel) {
      uint32_t bits = 0;
#pragma GCC unroll 8
      for (int i = 0; i < kLevels; ++i, source += p.depth_stride) {
        const int place = kLevels == 8 ? i % 4 * 2 + i / 4 : i;
        bits |= (static_cast<uint32_t>(from[source]) & ((1U << kBits) - 1)) << (place * kBits);
      }
      *word = bits;
    }
  });
}

void PackWords(const Buffer& buffer, uint32_t* to) {
  const int levels = buffer.packing->word_levels;
  if (levels == 8) return PackWords<uint8_t, 8>(buffer, to);
  if (levels == 4) return PackWords<int8_t, 4>(buffer, to);
  if (SizeOf(buffer.contents.dtype()) == 1) return PackWords<int8_t, 2>(buffer, to);
  PackWords<uint16_t, 2>(buffer, to);
}

void SumColumns(const Buffer& buffer, uint32_t* to) {
  const Packing& p = *buffer.packing;
  const int8_t* from = buffer.contents.elements<int8_t>().data();
  ForEachColumn(p, [&](int64_t batch, int64_t column, int64_t source) {
    int64_t sum = 0;
    for (int64_t level = 0; level < p.depth; ++level) sum += from[source + level * p.depth_stride];
    to[batch * p.columns + column] = static_cast<uint32_t>(sum * p.sum_factor);
  });
}

bool MaySaturate(const Tensor& weights, const Packing& p, int64_t line) {
  const int64_t lines = p.depth / 4;
  const int64_t panels = CeilDiv(p.columns, p.panel);
  const int64_t first = line / lines % panels * p.panel;
  const int8_t* word = weights.elements<int8_t>().data() + p.offset +
                       line / lines / panels * p.batch_stride + line % lines * 4 * p.depth_stride +
                       first * p.column_stride;
  int largest = 0;
  for (int64_t i = std::min(p.panel, p.columns - first); i > 0; --i, word += p.column_stride) {
    largest = std::max({largest, std::abs(word[0] + word[p.depth_stride]),
                        std::abs(word[2 * p.depth_stride] + word[3 * p.depth_stride])});
  }
  return largest * 255 > std::numeric_limits<int16_t>::max();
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

double ShareThatMaySaturate(const Tensor& weights, const Packing& packing) {
  constexpr int64_t kSamples = 256;
  constexpr int64_t kStep = 7919;  // A prime, so that the samples fall at all levels.
  const int64_t lines =
      packing.batches * CeilDiv(packing.columns, packing.panel) * packing.depth / 4;
  double flagged = 0;
  for (int64_t i = 0; i < kSamples; ++i)
    flagged += MaySaturate(weights, packing, i * kStep % lines) ? 1 : 0;
  return flagged / kSamples;
}

int64_t ConstantPool::Add(const Buffer& constant) {
  const Tensor& tensor = constant.contents;
  const absl::string_view start(reinterpret_cast<const char*>(tensor.data()),
                                std::min(tensor.bytes(), kHashedBytes));
  std::vector<size_t>& alike = by_hash_[absl::HashOf(start, tensor.bytes())];
  for (size_t index : alike) {
    const Buffer& known = entries_[index];
    if (known.packing == constant.packing && known.dtype == constant.dtype &&
        known.contents == tensor)
      return known.position;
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
  } else if (buffer.packing->flags_lines) {
    for (int64_t line = 0; line < buffer.size; ++line)
      to[line] = static_cast<std::byte>(MaySaturate(buffer.contents, *buffer.packing, line));
  } else if (buffer.packing->sum_factor != 0) {
    SumColumns(buffer, reinterpret_cast<uint32_t*>(to));
  } else if (buffer.packing->word_levels > 1) {
    PackWords(buffer, reinterpret_cast<uint32_t*>(to));
  } else {
    Pack(buffer, to);
  }
  std::fill(to + buffer.bytes(), to + RoundUp(buffer.bytes(), kCacheLineBytes), std::byte{0});
}

}  // namespace tracefuse::plan
