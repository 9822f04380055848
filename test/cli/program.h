// Running the tracefuse program in a folder of its own.
#pragma once

#include <sys/wait.h>

#include "graph/io/numpy/npy.h"
#include "test/support/scratch.h"
#include "test/support/text_graph.h"

namespace tracefuse::testing {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

class ProgramTest : public ::testing::Test {
 protected:
  // `tracefuse` in the command is the program under test.
  Outcome Shell(const std::string& command) const {
    const std::string script =
        scratch_.Write(".script", Cat("PATH='", TRACEFUSE_PROGRAM_FOLDER, "':$PATH\ncd '",
                                      scratch_.Path(), "'\n{ ", command, "\n} >.out 2>.err"));
    const int status = std::system(("bash " + script).c_str());  // NOLINT(concurrency-mt-unsafe)
    return {WEXITSTATUS(status), ReadText(scratch_.Path(".out")), ReadText(scratch_.Path(".err"))};
  }

  // The standard output of a command that must succeed.
  std::string Output(const std::string& command) const {
    const Outcome outcome = Shell(command);
    EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
    return outcome.out;
  }

  void WriteArray(const std::string& name, const Tensor& tensor) const {
    scratch_.Write(name, Must(SerializeNpy(tensor)));
  }

  Scratch scratch_;
};

}  // namespace tracefuse::testing
