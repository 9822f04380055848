// Tensors that a checkpoint stores in parts.
#include "graph/io/tensorflow/checkpoint.h"

#include <leveldb/env.h>
#include <leveldb/table_builder.h>

#include <bit>

#include "test/support/scratch.h"
#include "test/support/text_graph.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

// Rows and columns of a matrix. Numbers are below 64, so that each takes one byte in every code.
struct Part {
  int row;
  int rows;
  int column;
  int columns;
};

std::string Number(int field, int value) {
  return {static_cast<char>(field << 3), static_cast<char>(value)};
}

std::string Message(int field, const std::string& bytes) {
  return Cat(static_cast<char>(field << 3 | 2), static_cast<char>(bytes.size()), bytes);
}

std::string MaskedChecksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82f63b78U : 0);
  }
  crc = std::rotr(~crc, 15) + 0xa282ead8U;
  return {reinterpret_cast<const char*>(&crc), sizeof crc};
}

std::string BytesEntry(int rows, int columns) {
  return Number(1, 4) + Message(2, Message(2, Number(1, rows)) + Message(2, Number(1, columns)));
}

// The checkpoint of `w`, a uint8[3,4] whose elements count from 0, with each part in its own shard.
class Parts : public ::testing::Test {
 protected:
  absl::StatusOr<Tensor> Read(const std::vector<Part>& parts, const std::string& slice) const {
    const int shards = static_cast<int>(parts.size());
    std::map<std::string, std::string> entries = {{"", Number(1, shards)}, {"w", BytesEntry(3, 4)}};
    for (int shard = 0; shard < shards; ++shard) {
      const auto [row, rows, column, columns] = parts[shard];
      std::string bytes;
      for (int i = 0; i < rows * columns; ++i)
        bytes += static_cast<char>((row + i / columns) * 4 + column + i % columns);
      scratch_.Write(Cat("c.data-0000", shard, "-of-0000", shards), bytes);
      entries["w"] += Message(7, Message(1, Number(1, row) + Number(2, rows)) +
                                     Message(1, Number(1, column) + Number(2, columns)));
      std::string key("\0w\0\1\1\2", 6);
      for (const int number : {row, rows, column, columns}) key += static_cast<char>(0x80 + number);
      entries[key] = BytesEntry(rows, columns) + Number(3, shard) + Number(5, rows * columns) +
                     '\x35' + MaskedChecksum(bytes);
    }
    leveldb::WritableFile* file = nullptr;
    EXPECT_TRUE(leveldb::Env::Default()->NewWritableFile(scratch_.Path("c.index"), &file).ok());
    const std::unique_ptr<leveldb::WritableFile> owner(file);
    leveldb::TableBuilder table({}, file);
    for (const auto& [key, value] : entries) table.Add(key, value);
    EXPECT_TRUE(table.Finish().ok() && file->Close().ok());
    return Must(Checkpoint::Open(scratch_.Path("c"))).Read("w", slice);
  }

  const std::vector<Part> three_ = {{0, 1, 0, 4}, {1, 2, 0, 3}, {1, 2, 3, 1}};
  Scratch scratch_;
};

TEST_F(Parts, AreReadAsOneTensor) {
  EXPECT_EQ(Must(Read(three_, "")),
            Tensor::Of<uint8_t>({3, 4}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
}

TEST_F(Parts, ServeAGraphThatDividesTheTensorOtherwise) {
  EXPECT_EQ(Must(Read(three_, "3 4 0,2:2,2")), Tensor::Of<uint8_t>({2, 2}, {2, 3, 6, 7}));
  EXPECT_EQ(Must(Read(three_, "3 4 -:1,1")), Tensor::Of<uint8_t>({3, 1}, {1, 5, 9}));
  EXPECT_THAT(ErrorOf(Read(three_, "3 4 2,2:-")), HasSubstr("does not fit 'w'"));
  EXPECT_THAT(ErrorOf(Read(three_, "4 3 0,1:-")), HasSubstr("does not fit 'w'"));
}

TEST_F(Parts, MustCoverTheTensorOnce) {
  EXPECT_THAT(ErrorOf(Read({{0, 2, 0, 4}}, "")), HasSubstr("leave a gap"));
  EXPECT_THAT(ErrorOf(Read({{0, 2, 0, 4}, {1, 1, 0, 4}}, "")), HasSubstr("overlap"));
  EXPECT_THAT(ErrorOf(Read({{0, 2, 0, 4}, {2, 2, 0, 4}}, "")), HasSubstr("lie outside"));
}

TEST(Checkpoint, GivesASliceOfATensorThatItStoresWhole) {
  const Scratch scratch;
  const CheckpointFiles files = SerializeCheckpoint({{"w", Floats({2, 3}, {0, 1, 2, 3, 4, 5})}});
  scratch.Write("c.index", files.index);
  scratch.Write("c.data-00000-of-00001", files.shard);
  EXPECT_EQ(Must(Must(Checkpoint::Open(scratch.Path("c"))).Read("w", "2 3 -:1,2")),
            Floats({2, 2}, {1, 2, 4, 5}));
}

}  // namespace
}  // namespace tracefuse::testing
