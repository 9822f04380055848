// NumPy's files.
#include "graph/io/numpy/npy.h"

#include "absl/strings/str_replace.h"
#include "test/support/scratch.h"
#include "test/support/text_graph.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

std::string Npy(const std::string& type, const std::string& order, const std::string& shape,
                const std::string& data) {
  const std::string dict =
      Cat("{'descr': '", type, "', 'fortran_order': ", order, ", 'shape': ", shape, ", }\n");
  return Cat("\x93NUMPY\1", '\0', static_cast<char>(dict.size()), '\0', dict, data);
}

TEST(Npy, ReadsColumnMajorArrays) {
  EXPECT_EQ(Must(ParseNpy(Npy("|u1", "True", "(2, 3)", "\1\4\2\5\3\6"))),
            Tensor::Of<uint8_t>({2, 3}, {1, 2, 3, 4, 5, 6}));
}

TEST(Npy, ReadsBigEndianArrays) {
  EXPECT_EQ(Must(ParseNpy(Npy(">i2", "False", "(2,)", "\1\2\3\4"))),
            Tensor::Of<int16_t>({2}, {0x102, 0x304}));
}

TEST(Npy, NamesWhatIsWrong) {
  EXPECT_THAT(ErrorOf(ParseNpy(Npy("|O", "False", "(2,)", "xx"))), HasSubstr("pickled"));
  EXPECT_THAT(ErrorOf(ParseNpy(Npy("<f4", "False", "(2,)", "xx"))), HasSubstr("truncated"));
  EXPECT_THAT(ErrorOf(ParseNpy(Npy("<f4", "False", "(4294967296, 4294967296)", "xx"))),
              HasSubstr("truncated"));
  EXPECT_THAT(ErrorOf(ParseNpy(Npy("<f4", "False", "(-1,)", ""))), HasSubstr("bad dim"));
  EXPECT_THAT(ErrorOf(ParseNpy("1,2,3\n4,5,6\n")), HasSubstr("not a NumPy array"));
}

TEST(Npz, KeepsNamesAndValues) {
  const Scratch scratch;
  const std::vector<NamedTensor> arrays = {{"scope/x:1", Floats({2, 1}, {1, -2})},
                                           {"flag", Tensor::Scalar(true)},
                                           {"none", Tensor(DType::kInt64, {0, 3})}};
  ASSERT_TRUE(WriteNpz(scratch.Path("a.npz"), arrays).ok());
  const std::vector<NamedTensor> read = Must(ReadNpz(scratch.Path("a.npz")));
  ASSERT_EQ(read.size(), arrays.size());
  for (size_t i = 0; i < read.size(); ++i) {
    EXPECT_EQ(read[i].name, arrays[i].name);
    EXPECT_EQ(read[i].tensor, arrays[i].tensor);
  }
}

TEST(Npz, NoticesAFlippedBit) {
  const Scratch scratch;
  ASSERT_TRUE(
      WriteNpz(scratch.Path("a.npz"), {{"x", Tensor::Of<uint8_t>({4}, {'d', 'a', 't', 'a'})}})
          .ok());
  std::string bytes = ReadText(scratch.Path("a.npz"));
  bytes[bytes.find("\ndata") + 1] ^= 1;
  EXPECT_THAT(ErrorOf(ReadNpz(scratch.Write("a.npz", bytes))), HasSubstr("damaged"));
}

TEST(Npz, MayHoldNoArrays) {
  const Scratch scratch;
  const std::string path = scratch.Write("a.npz", "old");
  ASSERT_EQ(WriteNpz(path, {}), absl::OkStatus());
  EXPECT_TRUE(Must(ReadNpz(path)).empty());
}

TEST(Npz, IsWrittenThroughASymbolicLink) {
  const Scratch scratch;
  const std::string path = scratch.Write("a.npz", "old");
  std::filesystem::create_symlink("a.npz", scratch.Path("latest.npz"));
  ASSERT_EQ(WriteNpz(scratch.Path("latest.npz"), {{"x", Tensor::Scalar(1)}}), absl::OkStatus());
  EXPECT_EQ(Must(ReadNpz(path)).at(0).tensor, Tensor::Scalar(1));
}

TEST(Npz, AFailedWriteLeavesTheOldFile) {
  const Scratch scratch;
  const std::string path = scratch.Write("a.npz", "old");
  EXPECT_FALSE(
      WriteNpz(path, {{"x", Tensor::Scalar(1)}, {"text", Tensor(DType::kString, {})}}).ok());
  EXPECT_EQ(ReadText(path), "old");
}

TEST(Npz, TwoArraysWithOneNameAreRefused) {
  const Scratch scratch;
  const std::string path = scratch.Path("a.npz");
  ASSERT_TRUE(WriteNpz(path, {{"first", Tensor::Scalar(1)}, {"other", Tensor::Scalar(2)}}).ok());
  scratch.Write("a.npz", absl::StrReplaceAll(ReadText(path), {{"other", "first"}}));
  EXPECT_THAT(ErrorOf(ReadNpz(path)), HasSubstr("two arrays with the name 'first'"));
}

}  // namespace
}  // namespace tracefuse::testing
