// Compiles small models into libraries, and builds and runs programs against them.
#pragma once

#include <functional>

#include "graph/io/tensorflow/export.h"
#include "graph/ops/functions.h"
#include "graph/primitives/evaluator.h"
#include "test/cli/program.h"

namespace tracefuse::testing {

inline Value Feed(const std::string& name, Dims dims, DType dtype = DType::kFloat32) {
  return Builder::Current().Parameter({dtype, std::move(dims)}, name);
}

inline Value Named(const std::string& name, Value x) {
  return Builder::Current().Emit({.name = name, .op = "Identity", .inputs = {x}})[0];
}

// Element i is (i * 7 % 13 - 6) * scale, as Fill() in programs/check.h has it.
inline Tensor Pattern(Dims dims, float scale = 0.125F) {
  std::vector<float> values(ElementCount(dims));
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(static_cast<int>(i * 7 % 13) - 6) * scale;
  return Tensor::Of(std::move(dims), values);
}

inline Value Dense(Value x, int64_t width) {
  return BiasAdd(MatMul(x, Pattern({x.dim(-1), width}, 0.03F)), Pattern({width}));
}

class LibraryTest : public ProgramTest {
 protected:
  // Writes NAME.pb.
  void Save(const std::string& name, const std::function<Values()>& build) const {
    Builder builder;
    const Values results = build();
    ASSERT_TRUE(SaveGraph(*Must(builder.Finish(results)), scratch_.Path(name + ".pb")).ok());
  }

  // Writes NAME.expected: the raw bytes that the evaluator gives for a function of constants.
  void Expect(const std::string& name, const std::function<Value()>& build) const {
    Builder builder(Builder::Mode::kLower);
    const Value result = build();
    const Tensor value = Must(Evaluate(*Must(builder.Finish({result})), {}))[0];
    scratch_.Write(name + ".expected", {reinterpret_cast<const char*>(value.data()),
                                        static_cast<size_t>(value.bytes())});
  }

  // Compiles NAME.pb into the folder `out`, with no other program within reach.
  void Compile(const std::string& name, const std::string& flags = "") const {
    Output(Cat("PATH= '", TRACEFUSE_PROGRAM_FOLDER, "/tracefuse' compile ", name, ".pb --name ",
               name, " -o out ", flags));
  }

  // The command that builds `program` from a source in test/codegen/aot/programs. The first way of
  // building also runs clang-tidy, which needs the library's header.
  static std::string Build(const std::string& compiler, const std::string& source,
                           const std::string& libraries) {
    const std::string flags =
        Cat(source.ends_with(".c") ? " -std=c99" : " -std=c++17",
            " -Wall -Wextra -Wpedantic -Werror -Iout -I'", TRACEFUSE_SOURCE_FOLDER, "' ");
    const std::string path =
        Cat("'", TRACEFUSE_SOURCE_FOLDER, "/test/codegen/aot/programs/", source, "' ");
    const std::string tidy = Cat("clang-tidy-22 --quiet ", path, "--", flags, ">&2 && ");
    return Cat(compiler[0] == 'g' && libraries.find("-L") == std::string::npos ? tidy : "",
               compiler, flags, path, libraries, " -lm -pthread -o program");
  }

  // Builds and runs it with gcc and clang, against the static and the shared libraries.
  void RunEveryWay(const std::string& source, const std::vector<std::string>& names) const {
    std::string archives;
    std::string shared = "-Lout -Wl,-rpath,out";
    for (const std::string& name : names) {
      archives += Cat(" out/lib", name, ".a");
      shared += Cat(" -l", name);
    }
    const bool is_c = source.ends_with(".c");
    for (const char* compiler : {is_c ? "gcc" : "g++", is_c ? "clang-22" : "clang++-22"}) {
      for (const std::string& libraries : {archives, shared}) {
        EXPECT_EQ(Output(Build(compiler, source, libraries) + " && ./program"), "ok\n");
      }
    }
  }
};

}  // namespace tracefuse::testing
