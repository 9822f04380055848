// The HTML viewer, in a headless browser.
#include "absl/strings/str_replace.h"
#include "test/cli/program.h"

namespace tracefuse::testing {
namespace {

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
  report.push("folded " + boxes().length);
  click("a");
  report.push("unfolded " + boxes().length);
  click("two");
  report.push("selected " + document.querySelector("#panel h2").textContent);
  search.value = "SCRIPT";
  search.dispatchEvent(new Event("input"));
  document.querySelector("#panel button").click();
  report.push("found " + encodeURIComponent(document.querySelector("#panel h2").textContent));
  report.push("highlighted " + document.querySelectorAll(".selected").length);
  setTimeout(() => document.title = report.join("; ") + "; requests " + performance.getEntriesByType("resource").length);
</script></body>)";

using Viewer = ProgramTest;

TEST_F(Viewer, UnfoldsSelectsAndSearchesWithoutErrorsOrRequests) {
  if (Shell("command -v chromium").status != 0) GTEST_SKIP() << "needs the package chromium";
  scratch_.Write(
      "m.pbtxt",
      ToPbtxt(R"(
    x = Placeholder() dtype=float32 shape=shape[2]
    a/one = Neg(x)
    a/two = Neg(a/one)
    b/one = Neg(a/two))") +
          R"(node { name: "b/</script><script>report.push(1)</script>" op: "Neg" input: "b/one" })");
  const std::string page = Output("tracefuse dump m.pbtxt --format html");
  scratch_.Write("page.html",
                 absl::StrReplaceAll(page, {{"</head>", kWatcher}, {"</body>", kUser}}));
  EXPECT_THAT(
      Output("chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
             "--user-data-dir=profile --virtual-time-budget=1000 --dump-dom "
             "\"file://$PWD/page.html\" | grep '<title>'"),
      ::testing::HasSubstr("<title>folded 3; unfolded 5; selected a/two; "
                           "found b%2F%3C%2Fscript%3E%3Cscript%3Ereport.push(1)%3C%2Fscript%3E; "
                           "highlighted 1; requests 0</title>"));
}

}  // namespace
}  // namespace tracefuse::testing
