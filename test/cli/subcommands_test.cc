// The subcommands, as a user or a script sees them.
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "test/cli/program.h"

namespace tracefuse::testing {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kModel[] = R"(
  x = Placeholder() dtype=float32 shape=shape[?,2]
  dense/w = Const() value=float32[2,2]{1,2,3,4}
  dense/product = MatMul(x, dense/w) T=float32
  dense/scale = Const() value=float32[2]{2,-1}
  dense/scaled = Mul(dense/product, dense/scale) T=float32
  y = Relu(dense/scaled) T=float32
)";

class Cli : public ProgramTest {
 protected:
  Cli() {
    scratch_.Write("m.pbtxt", ToPbtxt(kModel));
    WriteArray("x.npy", Floats({1, 2}, {1, 1}));
  }
  json Json(const std::string& command) const { return json::parse(Output(command + " --json")); }
};

TEST_F(Cli, RunSavesUnderTheNamesGiven) {
  for (const char* device : {"cpu", "reference"}) {
    Output(
        Cat("tracefuse run m.pbtxt --input x:0=x.npy --output y:0 --save y.npz --device ", device));
    const std::vector<NamedTensor> saved = Must(ReadNpz(scratch_.Path("y.npz")));
    EXPECT_EQ(saved.at(0).name, "y:0");
    EXPECT_EQ(saved.at(0).tensor, Floats({1, 2}, {8, 0}));
  }
}

TEST_F(Cli, MistakesGetAStatusAndAHint) {
  const std::tuple<const char*, int, const char*> cases[] = {
      {"inspcet m.pbtxt", 2, "did you mean 'inspect'"},
      {"run m.pbtxt --ouput y", 2, "did you mean '--output'"},
      {"run", 2, "MODEL"},
      {"dump m.pbtxt --after specialise", 2, "did you mean 'specialize'"},
      {"run m.pbtxt", 1, "--input x=FILE.npy"},
      {"run none.pb", 1, "none.pb"},
      {"run m.pbtxt --input x=x.npy --output scaled", 1, "did you mean 'dense/scaled'"},
      {"run m.pbtxt --input x=x.npy --save no/folder.npz", 1, "no/folder.npz"},
      {"bench m.pbtxt --shape x=1,3", 1, "must have the shape [?,2]"},
      {"bench m.pbtxt --shape x=1,2 --shape x=5,2", 1, "--shape is given twice for 'x'"},
      {"bench m.pbtxt --input x=x.npy --shape x=5,2", 1, "its value from --input has [1,2]"},
      {"run m.pbtxt --input x=x.npy --input x=y.npy", 1, "--input is given twice"},
      {"run m.pbtxt --inputs a.npz --inputs b.npz", 2, "--inputs"},
      {"dump m.pbtxt >/dev/full", 1, "cannot write"},
  };
  for (const auto& [arguments, status, message] : cases) {
    const Outcome outcome = Shell(Cat("tracefuse ", arguments));
    EXPECT_EQ(outcome.status, status) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST_F(Cli, BenchAndProfileCountTheirRuns) {
  const json bench = Json("tracefuse bench m.pbtxt --runs 3 --seconds 0");
  EXPECT_EQ(bench["runs"], 3);
  for (const char* key : {"median_us", "min_us", "compile_ms", "kernels", "arena_bytes"})
    EXPECT_TRUE(bench[key].is_number()) << key;
  const json profile = Json("tracefuse profile m.pbtxt --runs 3 --seconds 0 --trace t.json");
  EXPECT_THAT(profile["kernels"].dump(), HasSubstr("\"y\""));
  EXPECT_EQ(json::parse(ReadText(scratch_.Path("t.json")))["traceEvents"].size(),
            profile["kernels"].size());
}

TEST_F(Cli, InspectDescribesAModel) {
  const json report = Json("tracefuse inspect m.pbtxt");
  EXPECT_EQ(report["inputs"],
            json::parse(R"([{"name": "x", "dtype": "float32", "shape": [null, 2]}])"));
  EXPECT_EQ(report["outputs"],
            json::parse(R"([{"name": "y", "dtype": "float32", "shape": [null, 2]}])"));
  EXPECT_EQ(report["nodes"], 6);
  EXPECT_EQ(report["ops"]["Const"], 2);
  EXPECT_EQ(report["parameters"], 6);
  EXPECT_EQ(report["flops"], 8 + 2 + 2);
  EXPECT_EQ(report["ahead_of_time"], true);
  Output(report["command"]);
  EXPECT_EQ(Json("tracefuse inspect m.pbtxt --node dense/product")["consumers"],
            json({"dense/scaled"}));
}

TEST_F(Cli, InspectLooksPastTrainingAndUnknownOps) {
  scratch_.Write(
      "t.pbtxt",
      ToPbtxt(Cat(kModel,
                  "z = Odd(y)\n gradients/g = Neg(z)\n step = ApplyAdam(dense/w, gradients/g)")));
  const json report = Json("tracefuse inspect t.pbtxt");
  EXPECT_EQ(report["outputs"], json::parse(R"([{"name": "z", "dtype": null, "shape": null}])"));
  EXPECT_EQ(report["unsupported_ops"], json({"Odd"}));
}

TEST_F(Cli, DumpShowsStagesAndParts) {
  EXPECT_THAT(Output("tracefuse dump m.pbtxt"),
              HasSubstr("y = Relu(dense/scaled) -> float32[?,2]\n"));
  EXPECT_THAT(Output("tracefuse dump m.pbtxt --after fold-batch-norm"), Not(HasSubstr("= Mul")));
  EXPECT_THAT(Output("tracefuse dump m.pbtxt --node y --radius 1"),
              AllOf(HasSubstr("= Mul"), Not(HasSubstr("= MatMul"))));
  EXPECT_THAT(Output("tracefuse dump m.pbtxt --scope dense"),
              AllOf(HasSubstr("= MatMul"), Not(HasSubstr("= Relu"))));
}

TEST_F(Cli, BinaryToTextToBinaryLosesNothing) {
  Output(
      "tracefuse dump m.pbtxt --format pb -o a.pb && tracefuse dump a.pb --format pbtxt -o b.txt "
      "&& "
      "tracefuse dump b.txt --format pb -o b.pb && cmp a.pb b.pb && tracefuse diff m.pbtxt b.pb");
}

TEST_F(Cli, DiffFindsAWeightAndTheFirstNodeThatItChanges) {
  scratch_.Write("n.pbtxt", ToPbtxt(absl::StrReplaceAll(kModel, {{"{2,-1}", "{3,-1}"}})));
  const Outcome outcome = Shell("tracefuse diff m.pbtxt n.pbtxt --input x=x.npy --json");
  EXPECT_EQ(outcome.status, 3);
  std::string found;
  const json report = json::parse(outcome.out);
  for (const json& each : report["differences"]) found += Cat(each["node"], each["what"]);
  EXPECT_EQ(found, R"("dense/scale""weights""y""output""dense/scaled""first to disagree")");
  Output("tracefuse diff m.pbtxt --other-device reference");
}

TEST_F(Cli, OptimizeKeepsNamesAndResults) {
  Output("tracefuse optimize m.pbtxt -o o.pb");
  const json report = Json("tracefuse inspect o.pb");
  EXPECT_FALSE(report["ops"].contains("Mul"));
  EXPECT_EQ(report["inputs"][0]["shape"], json::parse("[null, 2]"));
  EXPECT_EQ(Json("tracefuse run o.pb --input x=x.npy --output y")["outputs"][0]["first"],
            json({8, 0}));
}

TEST_F(Cli, OptimizeSaysWhichNamesItMustChange) {
  scratch_.Write("n.pbtxt", R"(node { name: "x" op: "Placeholder" }
    node { name: "a b" op: "Neg" input: "x" } node { name: "a_b" op: "Abs" input: "x" })");
  EXPECT_EQ(Shell("tracefuse optimize n.pbtxt -o o.pb").err,
            "note: the output 'a b' becomes the node 'a_b_1'\n");
  EXPECT_EQ(Json("tracefuse run o.pb --input x=x.npy --output a_b")["outputs"][0]["min"], 1);
}

TEST_F(Cli, ANameMayHoldAnEqualsSign) {
  scratch_.Write("n.pbtxt", R"(node { name: "a=b" op: "Placeholder" }
    node { name: "a/b" op: "Placeholder" } node { name: "c=d" op: "Sub" input: ["a=b", "a/b"] })");
  WriteArray("a_b.npy", Floats({}, {5}));
  WriteArray("a_b_2.npy", Floats({}, {2}));
  EXPECT_EQ(Json(Json("tracefuse inspect n.pbtxt")["command"])["outputs"][0]["min"], 3);
  WriteArray("k=1.npy", Floats({2}, {1, 1}));
  Output("tracefuse compile n.pbtxt --input a/b=k=1.npy --shape a=b=2 --state a=b=c=d -o out");
  EXPECT_EQ(json::parse(ReadText(scratch_.Path("out/model.json")))["state"][0]["name"], "a=b");
}

TEST_F(Cli, RunShowsIntegersWhole) {
  scratch_.Write("n.pbtxt",
                 ToPbtxt("y = Const() value=int64[2]{9007199254740993,9007199254740992}"));
  EXPECT_THAT(Output("tracefuse run n.pbtxt"), HasSubstr("9007199254740993 9007199254740992"));
  const json output = Json("tracefuse run n.pbtxt")["outputs"][0];
  EXPECT_EQ(Cat(output["min"], " ", output["max"]), "9007199254740992 9007199254740993");
}

TEST_F(Cli, PassesWritesAGraphPerPass) {
  EXPECT_EQ(Json("tracefuse passes m.pbtxt --dump-to all").size(), Json("tracefuse passes").size());
  EXPECT_THAT(ReadText(scratch_.Path("all/01-prune.txt")), HasSubstr("return y"));
}

TEST_F(Cli, NamesStayText) {
  scratch_.Write("e.pbtxt", R"(node { name: "\033[2J\"]; <b>&amp;\\N\377" op: "Placeholder" })");
  for (const char* command : {"inspect", "dump", "dump --format dot"}) {
    EXPECT_THAT(Output(Cat("tracefuse ", command, " e.pbtxt")),
                AllOf(HasSubstr("x1b[2J"), Not(HasSubstr("\033"))));
  }
  EXPECT_THAT(Output("tracefuse dump e.pbtxt --format svg"),
              HasSubstr("&quot;]; &lt;b&gt;&amp;amp;\\N\\xff"));
  EXPECT_EQ(Json("tracefuse inspect e.pbtxt")["inputs"][0]["name"],
            "\033[2J\"]; <b>&amp;\\N\uFFFD");
}

TEST_F(Cli, IsQuietOnAClosedPipe) { EXPECT_EQ(Shell("tracefuse ops | true").err, ""); }

TEST_F(Cli, CompletesFlags) {
  EXPECT_EQ(Output("source <(tracefuse completion); COMP_WORDS=(tracefuse run --sa); COMP_CWORD=2; "
                   "_tracefuse; echo $COMPREPLY"),
            "--save\n");
}

TEST_F(Cli, TheManualListsTheRegistrysOps) {
  EXPECT_TRUE(Output("tracefuse ops --markdown") ==
              ReadText(TRACEFUSE_SOURCE_FOLDER "/docs/ops.md"))
      << "run: build/bin/tracefuse ops --markdown > docs/ops.md";
}

}  // namespace
}  // namespace tracefuse::testing
