// What `tracefuse compile` writes, and what it refuses.
#include "codegen/aot/platforms/format.h"
#include "codegen/library.h"
#include "graph/base/interrupt.h"
#include "test/codegen/aot/library_test.h"

namespace tracefuse::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Compiling : public LibraryTest {
 protected:
  Compiling() {
    Save("net", [] {
      return Values{Named("y", Softmax(Dense(Relu(Dense(Feed("x", {1, 60}), 100)), 10)))};
    });
  }

  std::string Refusal(const std::string& arguments) const {
    const Outcome outcome = Shell("tracefuse compile " + arguments);
    EXPECT_EQ(outcome.status, 1) << arguments;
    return outcome.err;
  }

  std::string BatchRefusal(const std::function<Value(Value)>& model) const {
    Save("rows", [&] { return Values{model(Feed("x", {kUnknownDim, 6}))}; });
    return Refusal("rows.pb -o out --dynamic-batch");
  }
};

TEST_F(Compiling, SameInputGivesSameBytesOnAnyNumberOfCores) {
  Output("tracefuse compile net.pb -o a && taskset -c 0 tracefuse compile net.pb -o elsewhere/b");
  EXPECT_EQ(Output("diff -r a elsewhere/b && LC_ALL=C ls -A a | xargs"),
            "libmodel.a libmodel.so model.h model.json model.pc modelConfig.cmake\n");
}

TEST_F(Compiling, SharedLibraryExportsOnlyItsApiAndVersionsEveryImport) {
  Compile("net");
  EXPECT_EQ(Output("nm -D --defined-only -j out/libnet.so | LC_ALL=C sort | xargs"),
            "net_arena_bytes net_create net_create_with net_destroy net_error net_pool net_run\n");
  EXPECT_EQ(Shell("nm -D -u out/libnet.so | grep -v @GLIBC_").out, "");
}

TEST_F(Compiling, AFailureLeavesTheEarlierFilesWhole) {
  Compile("net");
  Output("cp -r out before");
  Save("net", [] { return Values{Dense(Feed("x", {1, 600}), 100)}; });
  // Files may grow to 100 KB, which the new weights pass.
  EXPECT_EQ(Shell("trap '' XFSZ; ulimit -f 100; tracefuse compile net.pb --name net -o out").status,
            1);
  EXPECT_EQ(Output("diff -r out before"), "");
}

TEST_F(Compiling, AFileThatCannotBeReplacedKeepsTheOthersAsTheyWere) {
  Compile("net");
  Output("rm out/net.h && mkdir out/net.h && cp -r out before");
  Save("net", [] { return Values{Dense(Feed("x", {1, 6}), 7)}; });
  EXPECT_THAT(Refusal("net.pb --name net -o out"), HasSubstr("out/net.h"));
  EXPECT_EQ(Output("diff -r out before"), "");
}

TEST_F(Compiling, AFullDiskWhileLinkingIsAnError) {
  const absl::Status status = StagedFiles::Replace(scratch_.Path(), "net", [](StagedFiles& files) {
    const aot::Interface library{.name = "net", .platform = Must(aot::FindPlatform(""))};
    const plan::Target target = Must(library.platform->TargetFor(""));
    const aot::LinkJob job{library, target, {}, files};
    EXPECT_THAT(WriteStaticLibrary("/dev/full", job).ToString(), HasSubstr("No space left"));
    return aot::kElf.write_shared_library("/dev/full", job);
  });
  EXPECT_THAT(status.ToString(), HasSubstr("'libnet.so': No space left"));
}

TEST_F(Compiling, AnInterruptStopsCodeGenerationBeforeAnythingIsWritten) {
  Builder builder;
  const GraphPtr primitives = Must(Lower(*Must(builder.Finish({Tanh(Feed("x", {9}))}))));
  std::atomic<bool> stop = true;
  SetThreadInterruptFlag(&stop);
  const auto written = WriteLibrary({LibraryModel{{primitives, {"x"}, {"y"}}}}, {},
                                    {.name = "net", .folder = scratch_.Path("out")});
  SetThreadInterruptFlag(nullptr);
  EXPECT_EQ(written.status(), Interrupted());
  EXPECT_FALSE(std::filesystem::exists(scratch_.Path("out")));
}

TEST_F(Compiling, FilesKeepTheirModes) {
  Output(
      "umask 022 && tracefuse compile net.pb -o out --external-weights && "
      "chmod 600 out/model.weights && chmod 750 out/libmodel.so && "
      "tracefuse compile net.pb -o out --external-weights");
  EXPECT_EQ(Output("cd out && stat -c %a model.weights libmodel.so model.h | xargs"),
            "600 750 644\n");
}

TEST_F(Compiling, AnEarlierLibrarysOptionalFilesGoButTheUsersOwnStay) {
  const std::string count = "ls out | grep -c 'weights\\|self_test'";
  Compile("net", "--external-weights --self-test");
  EXPECT_EQ(Shell(count).out, "2\n");
  Compile("net");
  EXPECT_EQ(Shell(count).out, "0\n");
  Output("echo mine | tee out/net.weights out/net_self_test.c");
  Compile("net");
  EXPECT_EQ(Shell(count).out, "2\n");
}

TEST_F(Compiling, AnyNameBecomesAUniqueIdentifierAndStaysText) {
  const std::vector<std::string> names = {"a/b",         "A.b",       "a_b_2", "*/ boom /*",
                                          "\"; boom \\", "9\n#error", "",      "@$MEMBERS?\?/\xff"};
  Builder builder;
  Value sum = Scalar(0, DType::kFloat32);
  for (size_t i = 0; i < names.size(); ++i) sum = sum + Feed("", {});
  const GraphPtr primitives = Must(Lower(*Must(builder.Finish({sum}))));
  Must(WriteLibrary({LibraryModel{{primitives, names, {"class"}}}}, {},
                    {.name = "net", .folder = scratch_.Path("out")}));
  scratch_.Write("main.cc", R"(#include <cstdio>
    #include "net.h"
    int main() {
      net_model model;
      *model.input_a_b() = 1, *model.input_a_b_2() = 2, *model.input_a_b_2_2() = 4;
      std::printf("%s%s%g", NET_INPUT_BOOM_NAME, NET_INPUT_9_ERROR_NAME, model.run() ? *model.output_class() : 0);
    })");
  EXPECT_EQ(
      Output("g++ -std=c++11 -Wall -Wextra -Werror -Iout main.cc out/libnet.a -pthread && ./a.out"),
      "*/ boom /*9\n#error7");
}

TEST_F(Compiling, BadFlagsAreNamed) {
  EXPECT_THAT(Refusal("net.pb -o out --name my-net"), HasSubstr("identifier"));
  EXPECT_THAT(Refusal("net.pb -o out --name pthread"), HasSubstr("pthread_create"));
  EXPECT_THAT(Refusal("net.pb -o out --target riscv64"), HasSubstr("aarch64-linux-gnu"));
  EXPECT_THAT(Refusal("net.pb -o out --target x86_64-linux-gnu --cpu zen"), HasSubstr("x86-64-v3"));
  EXPECT_THAT(Refusal("net.pb -o out --state x=y"), HasSubstr("cannot be fed back"));
  EXPECT_THAT(Refusal("net.pb -o net.pb/out"), HasSubstr("net.pb/out"));
}

TEST_F(Compiling, AModelThatNeedsTheHostIsRefusedWithWhereToStop) {
  scratch_.Write("host.pb", ToPbtxt(R"(
    x = Placeholder() dtype=float32 shape=shape[4]
    lengths = Placeholder() dtype=int64 shape=shape[2]
    any = Const() value=int32[]{-1}
    first = Const() value=int32[]{0}
    square = Square(x)
    list = TensorListSplit(square, any, lengths) element_dtype=float32
    y = TensorListGetItem(list, first, any) element_dtype=float32)"));
  EXPECT_THAT(Refusal("host.pb -o out"),
              AllOf(HasSubstr("TensorListSplit"), HasSubstr("--output")));
}

TEST_F(Compiling, DynamicBatchNamesTheNodeThatMixesRows) {
  EXPECT_THAT(BatchRefusal([](Value x) { return x - Mean(x, 0); }), HasSubstr("'Mean"));
  EXPECT_THAT(BatchRefusal([](Value x) { return Cumsum(x, 0); }), HasSubstr("'Cumsum"));
  EXPECT_THAT(BatchRefusal([](Value x) { return Reverse(x, {0}); }), HasSubstr("'Reverse"));
  EXPECT_THAT(BatchRefusal([](Value x) { return MatMul(MatMul(x, x, false, true), x); }),
              HasSubstr("mixes"));
  EXPECT_THAT(BatchRefusal([](Value x) { return Reshape(Transpose(x, {1, 0}), {-1, 6}); }),
              HasSubstr("first dim"));
}

TEST_F(Compiling, DynamicBatchRefusesWhatDependsOnItsSizeOrOnARowsPlace) {
  const auto rows = [](Value x) { return Index(ShapeOf(x), {0}); };
  EXPECT_THAT(BatchRefusal([&](Value x) { return x / Cast(rows(x), x.dtype()); }),
              HasSubstr("size of the batch"));
  EXPECT_THAT(BatchRefusal([&](Value x) {
                return Sum(x, 1) + Cast(Call("Range", {0, rows(x), 1}), x.dtype());
              }),
              HasSubstr("tells them apart"));
}

TEST_F(Compiling, DynamicBatchFollowsRowsThroughReshapesAndTransposes) {
  Save("rows", [] {
    const Value steps = Transpose(Reshape(Feed("x", {kUnknownDim, 26}), {-1, 13, 2}), {1, 0, 2});
    const Value mixed = Reshape(Tanh(Dense(Reshape(steps, {-1, 2}), 4)), {13, -1, 4});
    return Values{Sum(mixed, 0) * Feed("gain", {4})};
  });
  Compile("rows", "--dynamic-batch");
  EXPECT_EQ(Output("grep -c null out/rows.json"), "2\n");
}

TEST_F(Compiling, DynamicBatchOpensAFirstDimThatTheModelFixes) {
  Compile("net", "--dynamic-batch");
  EXPECT_EQ(Output("grep -c null out/net.json"), "2\n");
}

}  // namespace
}  // namespace tracefuse::testing
