// What a model does besides giving results, on every device and in a library.
#include "test/codegen/aot/library_test.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;

class Effects : public LibraryTest {
 protected:
  // Builds `calls`, which makes three calls of the model `net` with zeros, and prints the first
  // float of each result. The third follows a reset, if there is state.
  void BuildCalls(const std::string& graph, const std::string& flags = "") const {
    scratch_.Write("net.pb", ToPbtxt(graph));
    Compile("net", "--output y " + flags);
    scratch_.Write("calls.c", R"(#include <stdio.h>
      #include "net.h"
      int main(void) {
        static float x[64], y[64];
        net_context* context;
        if (net_create(1, &context) != 0) return 1;
        for (int i = 0; i < 3; ++i) {
      #ifdef NET_STATE_BYTES
          if (i == 2) net_reset(context);
      #endif
          if (net_run(context, (const void*[]){x}, (void*[]){y}) != 0) return 1;
          printf("%.9g\n", y[0]);
        }
      })");
    Output("gcc -Iout calls.c out/libnet.so -Wl,-rpath,out -o calls");
  }
};

constexpr char kTensors[] = R"(
  thirds = Const() value=float32[2,3]{0.1,0.333333343,-2,1e10,inf,nan}
  whole = Const() value=int64[5]{-9000000000,1,2,3,4}
  word = Const() value=string[]{"100%d"}
)";

// The expected text is TensorFlow's, but for the quotes that it puts round a lone string.
TEST_F(Effects, PrintingOpsPrintTheSameOnEveryDeviceAndInALibrary) {
  const std::string graph = Cat(kTensors, R"(
    text = StringFormat(thirds, whole, word) template='%s;%s;%s' summarize=1
    second = PrintV2(text, ^first) end='.'
    first = Print(thirds, thirds, whole, word) T=float32 message='%s:' summarize=4
    y = Neg(first, ^second))");
  const std::string printed =
      "%s:[[0.1 0.333333343 -2][1e+10...]...][-9000000000 1 2 3...][100%d]\n"
      "[[0.1 ... -2]\n [1e+10 ... nan]];[-9000000000 ... 4];100%d.";
  BuildCalls(graph);
  EXPECT_EQ(Shell("./calls").err, printed + printed + printed);
  for (const char* device : {"cpu", "reference", "cuda-sim"}) {
    EXPECT_THAT(Shell(Cat("tracefuse run net.pb --output y --device ", device)).err,
                HasSubstr(printed));
  }
}

TEST_F(Effects, APrintStopsAtItsLimitAndDoesWithoutUnsupportedOps) {
  BuildCalls(Cat(kTensors, R"(
    now = Foo(thirds)
    y = Print(thirds, word, now) T=float32 first_n=1)"));
  const std::string line = "[100%d][<Foo is not supported>]\n";
  EXPECT_EQ(Shell("./calls").err, line + line);
}

TEST_F(Effects, APrintToStandardOutputStaysOutOfJson) {
  scratch_.Write("net.pb", ToPbtxt(Cat(kTensors, R"(
    write = PrintV2(word) output_stream='stdout'
    y = Neg(thirds, ^write))")));
  EXPECT_TRUE(Output("tracefuse run net.pb --output y").starts_with("100%d\n"));
  const Outcome outcome = Shell("tracefuse run net.pb --output y --json");
  EXPECT_TRUE(outcome.out.starts_with("{")) << outcome.out;
  EXPECT_EQ(outcome.err, "100%d\n");
}

TEST_F(Effects, AModelMayNotPrintIntoAFile) {
  scratch_.Write("net.pb", ToPbtxt(Cat(kTensors, R"(
    write = PrintV2(word) output_stream='file://notes'
    y = Neg(thirds, ^write))")));
  EXPECT_THAT(Shell("tracefuse run net.pb --output y").err, HasSubstr("output_stream"));
}

constexpr char kDraw[] = "dims = Const() value=int32[1]{4}\n y = RandomUniform(dims) dtype=float32";

TEST_F(Effects, ALibraryWithoutASeedDrawsOtherNumbersInEachContextAndPassesItsSelfTest) {
  BuildCalls(kDraw, "--self-test");
  EXPECT_EQ(Output("(./calls; ./calls) | sort -u | wc -l"), "6\n");
  EXPECT_THAT(Output("gcc out/net_self_test.c out/libnet.a -lm -pthread && ./a.out"),
              HasSubstr("passed"));
}

TEST_F(Effects, ALibraryWithASeedRepeatsItsNumbers) {
  BuildCalls(Cat(kDraw, " seed=7"));
  EXPECT_EQ(Output("(./calls; ./calls) | sort -u | wc -l"), "2\n");
}

}  // namespace
}  // namespace tracefuse::testing
