// The HTML viewer, in a headless browser.
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "test/cli/models.h"
#include "test/cli/program.h"

namespace tracefuse::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;

// Runs before the viewer's own script, and notes whatever would reach the console or the network.
constexpr char kWatcher[] = R"(<script>
  const report = [];
  addEventListener("error", (event) => report.push("error " + event.message), true);
  addEventListener("securitypolicyviolation", (event) => report.push("blocked " + event.blockedURI));
  console.error = console.warn = (text) => report.push("console " + text);
</script></head>)";

constexpr char kUser[] = R"(<script>
  const boxes = () => [...document.querySelectorAll(".box")];
  const click = (label) => boxes().find((box) => box.item.label === label).dispatchEvent(new MouseEvent("click", {bubbles: true}));
  const heading = () => document.querySelector("#panel h2").textContent;
  const slide = (to) => { slider.value = to; slider.dispatchEvent(new Event("input")); };
  ACTIONS
  setTimeout(() => document.title = report.join("; ") + "; requests " + performance.getEntriesByType("resource").length);
</script></body>)";

class Viewer : public ProgramTest {
 protected:
  void SetUp() override {
    if (Shell("command -v chromium").status != 0) GTEST_SKIP() << "needs the package chromium";
  }

  // What the actions report, in the page's title.
  std::string Use(const std::string& page, const char* actions) const {
    const std::string user = absl::StrReplaceAll(kUser, {{"ACTIONS", actions}});
    scratch_.Write("page.html",
                   absl::StrReplaceAll(page, {{"</head>", kWatcher}, {"</body>", user}}));
    return Output(
        "chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
        "--user-data-dir=profile --virtual-time-budget=1000 --dump-dom "
        "\"file://$PWD/page.html\" | grep '<title>'");
  }

  // The check fails unless every input and output is on the screen, among at most 60 boxes.
  std::vector<std::string> FirstBoxes(const std::string& model) const {
    Output(Cat("tracefuse dump '", model, "' --format html -o page.html"));
    return nlohmann::json::parse(
        Output("python3 '" TRACEFUSE_SOURCE_FOLDER "/tools/check/viewer.py' page.html"))["boxes"];
  }
};

TEST_F(Viewer, UnfoldsSelectsAndSearchesWithoutErrorsOrRequests) {
  scratch_.Write(
      "m.pbtxt",
      ToPbtxt(R"(
    x = Placeholder() dtype=float32 shape=shape[2]
    a/one = Neg(x)
    a/two = Abs(a/one)
    b/one = Neg(a/two))") +
          R"(node { name: "b/</script><script>report.push(1)</script>" op: "Neg" input: "b/one" })");
  EXPECT_THAT(Use(Output("tracefuse dump m.pbtxt --format html"), R"(
    report.push("folded " + boxes().length);
    click("a");
    report.push("unfolded " + boxes().length);
    click("two");
    report.push("selected " + heading());
    search.value = "SCRIPT";
    search.dispatchEvent(new Event("input"));
    document.querySelector("#panel button").click();
    report.push("found " + encodeURIComponent(heading()));
    report.push("highlighted " + document.querySelectorAll(".selected").length);)"),
              HasSubstr("<title>folded 4; unfolded 6; selected a/two; "
                        "found b%2F%3C%2Fscript%3E%3Cscript%3Ereport.push(1)%3C%2Fscript%3E; "
                        "highlighted 1; requests 0</title>"));
}

TEST_F(Viewer, ALayerShowsItsWeightsKernelAndTimeAndStaysSelectedThroughThePasses) {
  scratch_.Write("m.pbtxt", ToPbtxt(R"(
    x = Placeholder() dtype=float32 shape=shape[8,2]
    w = Const() value=float32[2,2]{-1,0,2,3}
    dense = MatMul(x, w) T=float32
    y = Softmax(dense) T=float32)"));
  Output("tracefuse profile m.pbtxt --runs 1 --seconds 0 --by layer --html heat.html");
  EXPECT_THAT(
      Use(ReadText(scratch_.Path("heat.html")), R"(
    report.push(boxes().map((box) => box.item.detail));
    click("dense");
    for (const text of ["-1 to 3, mean 1", "1 of 4 are zero", "k0: ", "grid: ", "% of the time"])
      report.push(panel.textContent.includes(text));
    slide(slider.max);
    report.push(selected.ops.some((op) => op.op === "prim.dot"));
    storedButton.click();
    report.push(stage.textContent + " " + heading());
    slide(0);
    report.push(stage.textContent + " " + heading());)"),
      AllOf(HasSubstr("MatMul 2x2"), HasSubstr("; true; true; true; true; true; true; as stored "
                                               "dense; the model dense; requests 0")));
}

TEST_F(Viewer, KerasLayersOpenAsStagesWithTheirRepeatedBlocks) {
  scratch_.Write("model", KerasResNet());
  EXPECT_THAT(FirstBoxes("model"), IsSupersetOf({"image", "conv1", "conv2", "conv4_block1",
                                                 "5 x conv4_block2", "scores"}));
}

TEST_F(Viewer, AnEncoderOpensAsOneLayerWithoutItsArithmeticOnShapes) {
  scratch_.Write("model", OnnxEncoder());
  EXPECT_THAT(FirstBoxes("model"), ElementsAre("6 x layer.0", "layer.0", "MatMul", "Reshape", "Mul",
                                               "Add", "h0", "mask", "h6"));
}

TEST_F(Viewer, ABlockShowsItsSkipEdgeWithTheNamesOfDimsAndHasKernels) {
  scratch_.Write("m.pbtxt", ToPbtxt(R"(
    x = Placeholder() dtype=float32 shape=shape[1,?,8]
    block/Erf = Erf(x) T=float32
    block/Add = AddV2(x, block/Erf) T=float32
    y = Neg(block/Add) T=float32)"));
  EXPECT_THAT(Use(Output("tracefuse dump m.pbtxt --format html"), R"(
    const block = items.find((item) => item.label === "block");
    reveal(block.inner[0]);
    const fromOutside = block.routes.filter((route) => route.from >= block.inner.length);
    report.push(document.querySelector(".entry").textContent, kernels.length > 0,
                ...fromOutside.map((route) => block.inner[route.to].label + route.label));)"),
              HasSubstr("<title>x; true; Erf[1,length,8]; Add[1,length,8]; requests 0"));
}

TEST_F(Viewer, AQuantisedOpIsOneBox) {
  scratch_.Write("model", LiteChain(70, DType::kInt8));
  EXPECT_THAT(FirstBoxes("model"), ElementsAre("70 x t2", "t0", "t140"));
}

TEST_F(Viewer, TheOpsOfAFunctionThatJaxCallsAreInTheCallsScope) {
  EXPECT_THAT(Output("tracefuse dump '" TRACEFUSE_SOURCE_FOLDER
                     "/test/importers/written/old_bytecode/model' --format html"),
              HasSubstr("jit(_where)/select_n"));
}

TEST_F(Viewer, AJaxExportOpensWithItsCallsAndWithoutSavingAndRestoring) {
  EXPECT_THAT(FirstBoxes(TRACEFUSE_SOURCE_FOLDER "/test/importers/written/keras_on_jax/model"),
              ElementsAre("conv2d", "batch_normalization", "x", "output_0"));
}

}  // namespace
}  // namespace tracefuse::testing
