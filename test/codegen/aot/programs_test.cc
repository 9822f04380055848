// Users' programs against the libraries that `tracefuse compile` writes.
#include "test/codegen/aot/library_test.h"

namespace tracefuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

// Large enough to use threads.
Value First(Value x) { return Tanh(Dense(Relu(Dense(x, 700)), 40)); }
Value Second(Value y) { return Softmax(Dense(y, 5)); }

// Reaches the depthwise, Winograd, pooling and sorting emitters, and libm.
Value Varied(Value image) {
  const AttrMap same = {{"strides", Dims{1, 1, 1, 1}}, {"padding", std::string("SAME")}};
  Value x = Relu(Conv2D(image, Pattern({3, 3, 3, 35}), 1, "SAME"));
  x = Conv2D(Call("DepthwiseConv2dNative", {x, Pattern({3, 3, 35, 1})}, same),
             Pattern({3, 3, 35, 33}, 0.01F), 1, "SAME");
  x = Softmax(Dense(Mean(Erf(MaxPool(x, 3, 2, "SAME")), Dims{1, 2}), 21));
  return Pow(CallMulti("TopKV2", {x, 7})[0], Sin(Index(x, {0, 0})));
}

class Programs : public LibraryTest {
 protected:
  Programs() {
    Save("first", [] { return Values{Named("y", First(Feed("x", {48, 100})))}; });
    Save("varied", [] { return Values{Named("y", Varied(Feed("image", {1, 18, 21, 3})))}; });
    Expect("y", [] { return First(Constant(Pattern({48, 100}))); });
  }
};

TEST_F(Programs, TwoModelsRunInEightContextsOnEightThreads) {
  Save("second", [] { return Values{Named("z", Second(Feed("y", {48, 40})))}; });
  Expect("z", [] { return Second(First(Constant(Pattern({48, 100})))); });
  Compile("first");
  Compile("second");
  RunEveryWay("two_models.c", {"first", "second"});
}

TEST_F(Programs, AnyBatchRunsWithTheWeightsStoredOnce) {
  Save("net", [] { return Values{Named("y", Second(First(Feed("x", {kUnknownDim, 100}))))}; });
  Expect("y", [] { return Second(First(Constant(Pattern({1000, 100})))); });
  Compile("net", "--external-weights");
  const std::string fixed = ReadText(scratch_.Path("out/net.weights"));
  Compile("net", "--external-weights --dynamic-batch");
  EXPECT_EQ(ReadText(scratch_.Path("out/net.weights")).size(), fixed.size());
  Compile("net", "--dynamic-batch");
  RunEveryWay("batches.cc", {"net"});
}

// Returns the next h and c.
Values Cell(Value frame, Value h, Value c) {
  const Value gates = Dense(Concat({frame, h}, 1), 36);
  const auto gate = [&](int64_t i) { return Index(gates, {kAll, Span(9 * i, 9 * i + 9)}); };
  const Value next_c = Sigmoid(gate(1)) * c + Sigmoid(gate(0)) * Tanh(gate(2));
  return {Sigmoid(gate(3)) * Tanh(next_c), next_c};
}

TEST_F(Programs, StreamingLstmEqualsTheWholeSequence) {
  Save("cell", [] {
    const Value frame =
        Call("CheckNumerics", {Feed("frame", {1, 5})}, {{"message", std::string("bad frame")}});
    const Value h = Feed("h", {1, 9});
    const Values next = Cell(frame, h, Feed("c", {1, 9}));
    return Values{Named("next_h", next[0]), Named("next_c", next[1])};
  });
  Expect("sequence", [] {
    Values state(2, Zeros(DType::kFloat32, {1, 9}));
    Values sequence;
    for (int64_t t = 0; t < 6; ++t) {
      state = Cell(Index(Pattern({6, 5}), {Span(t, t + 1)}), state[0], state[1]);
      sequence.push_back(state[0]);
    }
    return Concat(sequence, 0);
  });
  Compile("cell", "--output next_h --state h=next_h --state c=next_c");
  RunEveryWay("streaming.cc", {"cell"});
}

TEST_F(Programs, ACallAllocatesNothingAndStartsThreadsOnlyAfterAFork) {
  Compile("first");
  // aligned_alloc is the only allocator that a library can reach.
  EXPECT_THAT(Output("nm -u out/libfirst.a"),
              Not(::testing::ContainsRegex("malloc|calloc|realloc|memalign")));
  EXPECT_EQ(Output(Build("gcc", "resources.c",
                         "out/libfirst.a -Wl,--wrap=aligned_alloc,--wrap=pthread_create") +
                   " && ./program"),
            "ok\n");
}

TEST_F(Programs, ContextsOfTwoModelsShareOnePool) {
  Output("cp first.pb twin.pb");
  Compile("first");
  Compile("twin");
  EXPECT_EQ(Output(Build("gcc", "shared_pool.c",
                         "out/libfirst.a out/libtwin.a -Wl,--wrap=pthread_create") +
                   " && ./program"),
            "ok\n");
}

TEST_F(Programs, ExternalWeightsAreCheckedAgainstTheLibrary) {
  Compile("varied", "--external-weights");
  Compile("first", "--external-weights --self-test");
  EXPECT_THAT(Output("cd out && gcc first_self_test.c libfirst.a -lm -pthread && ./a.out"),
              StartsWith("passed"));
  Output(Build("gcc", "verify_weights.c", "out/libfirst.a"));
  const std::string whole = ReadText(scratch_.Path("out/first.weights"));
  const auto verdict = [&](const std::string& bytes) {
    return Output("./program " + scratch_.Write("w", bytes));
  };
  EXPECT_EQ(verdict(whole), "ok\n");
  EXPECT_THAT(verdict(whole.substr(0, 5000)), HasSubstr("cut short"));
  EXPECT_THAT(verdict(""), HasSubstr("not one that tracefuse wrote"));
  EXPECT_THAT(verdict(std::string(whole).replace(8, 1, "\2")), HasSubstr("version"));
  EXPECT_THAT(verdict(std::string(whole).replace(5000, 4, "flaw")), HasSubstr("damaged"));
  EXPECT_EQ(Output("./program --trust w"), "ok\n");
  EXPECT_THAT(Output("./program out/varied.weights"), HasSubstr("another library"));
  EXPECT_THAT(Output("./program absent"), HasSubstr("cannot open"));
}

#if defined(__x86_64__)
TEST_F(Programs, SeveralLevelsServeOldCpusAndRefuseOlderOnes) {
  Compile("varied", "--cpu x86-64-v2,x86-64-v3,x86-64-v4 --self-test");
  Output("gcc -std=c99 -Wall -Wextra -Werror out/varied_self_test.c out/libvaried.a -lm -pthread");
  EXPECT_THAT(Output("qemu-x86_64 -cpu Nehalem ./a.out"), StartsWith("passed"));
  EXPECT_THAT(Output("qemu-x86_64 -cpu Haswell ./a.out"), StartsWith("passed"));
  const Outcome old = Shell("qemu-x86_64 -cpu core2duo ./a.out");
  EXPECT_EQ(old.status, 1);
  EXPECT_THAT(old.out, HasSubstr("this CPU is too old"));
}

TEST_F(Programs, CrossCompiledLibrariesRunOnAarch64) {
  Compile("varied", "--target aarch64-linux-gnu --self-test");
  for (const char* library : {"out/libvaried.a", "out/libvaried.so -Wl,-rpath,out"}) {
    EXPECT_THAT(Output(Cat("aarch64-linux-gnu-gcc out/varied_self_test.c ", library,
                           " -lm -pthread && qemu-aarch64 -L /usr/aarch64-linux-gnu ./a.out")),
                StartsWith("passed"));
  }
}
#endif

TEST_F(Programs, CMakeAndPkgConfigFindTheLibrary) {
  Compile("first", "--self-test");
  EXPECT_THAT(Output(R"(cp -r out 'my models' && export PKG_CONFIG_PATH="$PWD/my models" &&
    cp out/first_self_test.c main.c && eval gcc main.c $(pkg-config --cflags --libs first) -lm &&
    LD_LIBRARY_PATH=out ./a.out)"),
              StartsWith("passed"));
  scratch_.Write("CMakeLists.txt", R"(cmake_minimum_required(VERSION 3.20)
    project(user C)
    find_package(first REQUIRED PATHS out)
    add_executable(app out/first_self_test.c)
    target_link_libraries(app first::first))");
  EXPECT_THAT(Output("cmake -GNinja -B b >&2 && ninja -C b >&2 && b/app"), StartsWith("passed"));
}

TEST_F(Programs, AddModelCompilesAgainWhenTheModelChanges) {
  scratch_.Write("main.cc", R"(#include <cstdio>
    #include "net.h"
    int main() {
      net_model model;
      *model.input_x() = 2;
      std::printf("%g", model.run() ? *model.output_y() : 0);
    })");
  scratch_.Write("CMakeLists.txt",
                 Cat(R"(cmake_minimum_required(VERSION 3.20)
    project(user CXX)
    include(")",
                     TRACEFUSE_SOURCE_FOLDER, R"(/cmake/tracefuse_add_model.cmake")
    tracefuse_add_model(net MODEL net.pb OPTIONS --output y)
    add_executable(app main.cc)
    target_link_libraries(app net))"));
  for (int factor : {3, 5}) {
    Save("net", [&] { return Values{Named("y", Feed("x", {}) * factor)}; });
    EXPECT_EQ(Output("cmake -GNinja -B b >&2 && ninja -C b >&2 && b/app"), Cat(2 * factor));
  }
}

}  // namespace
}  // namespace tracefuse::testing
