// What every writer promises about the files that it replaces.
#include "graph/io/staged_files.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <future>
#include <map>

#include "graph/base/interrupt.h"
#include "graph/io/tensorflow/saved_model.h"
#include "graph/ir/builder.h"
#include "test/support/scratch.h"
#include "test/support/text_graph.h"

namespace tracefuse::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using Contents = std::map<std::string, std::string>;

class Writing : public ::testing::Test {
 protected:
  // Hidden folders count too.
  Contents Files() const {
    Contents files;
    for (const fs::path& path : fs::recursive_directory_iterator(scratch_.Path())) {
      if (fs::is_regular_file(path) || path.filename().string().starts_with("."))
        files[path.lexically_relative(scratch_.Path())] = ReadText(path);
    }
    return files;
  }

  absl::Status WritePair(const std::string& text, absl::FunctionRef<void()> then = [] {}) const {
    return StagedFiles::Replace(scratch_.Path(), "a", [&](StagedFiles& files) {
      absl::Status status = files.Write("a", text);
      status.Update(files.Write("b", text));
      then();
      return status;
    });
  }

  absl::Status WriteModel() const {
    Builder builder;
    const Value variable = builder.Parameter({DType::kInt32, Shape::Scalar()});
    return WriteSavedModel({.graph = Must(builder.Finish({variable})),
                            .output_keys = {"y"},
                            .variables = {{"v", Tensor::Scalar(7)}}},
                           scratch_.Path());
  }

  Scratch scratch_;
};

TEST_F(Writing, AFailedWriteLeavesTheOldFileAndNoOther) {
  const std::string path = scratch_.Write("a.pb", "old");
  const auto write_past_quota = [&] {
    const rlimit limit = {512, 512};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    std::_Exit(WriteFile(path, std::string(4096, 'x')).ok() ? 0 : 1);
  };
  EXPECT_EXIT(write_past_quota(), ::testing::ExitedWithCode(1), "");
  EXPECT_EQ(Files(), (Contents{{"a.pb", "old"}}));
}

TEST_F(Writing, AnInterruptedWriteLeavesTheOldFilesAndNoOther) {
  ASSERT_EQ(WritePair("old"), absl::OkStatus());
  EXPECT_EQ(WritePair("new", [] { SetInterruptTest(PendingWrite::Exists); }), Interrupted());
  SetInterruptTest(nullptr);
  EXPECT_EQ(Files(), (Contents{{"a", "old"}, {"b", "old"}}));
}

TEST_F(Writing, AFileThatCannotArriveBringsTheOldOnesBack) {
  const Contents old = {{"a", "old"}, {"stale", "old"}};
  for (const auto& [name, bytes] : old) scratch_.Write(name, bytes);
  const absl::Status status = StagedFiles::Replace(scratch_.Path(), "a", [](StagedFiles& files) {
    files.Remove("stale");
    absl::Status written;
    for (const char* name : {"a", "fresh", "no/folder"}) written.Update(files.Write(name, "new"));
    return written;
  });
  EXPECT_THAT(std::string(status.message()), HasSubstr("no/folder"));
  EXPECT_EQ(Files(), old);
}

TEST_F(Writing, TheNextWriterRemovesWhatAKilledOneLeft) {
  EXPECT_EXIT(WritePair("lost", [] { std::raise(SIGKILL); }).IgnoreError(),
              ::testing::KilledBySignal(SIGKILL), "");
  ASSERT_FALSE(Files().empty());
  ASSERT_EQ(WritePair("new"), absl::OkStatus());
  EXPECT_EQ(Files(), (Contents{{"a", "new"}, {"b", "new"}}));
}

TEST_F(Writing, WritersOfOneSetTakeTurns) {
  const auto write_often = [&](const char* text) {
    for (int i = 0; i < 10; ++i) EXPECT_EQ(WritePair(text), absl::OkStatus());
  };
  std::future<void> other = std::async(std::launch::async, write_often, "first");
  write_often("second");
  other.get();
  ASSERT_THAT(Files(), ElementsAre(Key("a"), Key("b")));
  EXPECT_EQ(Files()["a"], Files()["b"]);
}

TEST_F(Writing, EveryWriterKeepsAFilesMode) {
  const std::map<std::string, mode_t> modes = {{"a.pb", 0600},
                                               {"a.npz", 0640},
                                               {"saved_model.pb", 0666},
                                               {"variables/variables.data-00000-of-00001", 0400}};
  for (const auto& [name, mode] : modes) chmod(scratch_.Write(name, "old").c_str(), mode);
  ASSERT_EQ(WriteFile(scratch_.Path("a.pb"), "new"), absl::OkStatus());
  ASSERT_EQ(WriteNpz(scratch_.Path("a.npz"), {{"x", Tensor::Scalar(1)}}), absl::OkStatus());
  ASSERT_EQ(WriteModel(), absl::OkStatus());
  for (const auto& [name, mode] : modes) {
    EXPECT_NE(Files()[name], "old");
    EXPECT_EQ(fs::status(scratch_.Path(name)).permissions(), static_cast<fs::perms>(mode)) << name;
  }
}

TEST_F(Writing, NobodyElseCanReadAFileWhileItIsMade) {
  const absl::Status status = MakeFile(scratch_.Path("a"), [](const std::string& path) {
    EXPECT_EQ(fs::status(fs::path(path).parent_path()).permissions(), fs::perms::owner_all);
    return absl::CancelledError();
  });
  EXPECT_TRUE(absl::IsCancelled(status));
}

TEST_F(Writing, ALinkToAFileThatIsStillToComeStaysALink) {
  fs::create_symlink("target", scratch_.Path("link"));
  ASSERT_EQ(WriteFile(scratch_.Path("link"), "new"), absl::OkStatus());
  EXPECT_EQ(ReadText(scratch_.Path("target")), "new");
}

TEST_F(Writing, AFileMayHaveTheLongestName) {
  const std::string name(255, 'n');
  ASSERT_EQ(WriteFile(scratch_.Path(name), "new"), absl::OkStatus());
  EXPECT_EQ(Files(), (Contents{{name, "new"}}));
}

TEST_F(Writing, ASavedModelLeavesNothingOfAnOlderOneButTheUsersFiles) {
  for (const char* name : {"fingerprint.pb", "keras_metadata.pb", "saved_model.pbtxt", "notes.txt",
                           "assets/words.txt", "variables/variables.data-00001-of-00002"}) {
    scratch_.Write(name, "old");
  }
  ASSERT_EQ(WriteModel(), absl::OkStatus());
  EXPECT_THAT(Files(), ElementsAre(Key("assets/words.txt"), Key("notes.txt"), Key("saved_model.pb"),
                                   Key("variables/variables.data-00000-of-00001"),
                                   Key("variables/variables.index")));
}

}  // namespace
}  // namespace tracefuse::testing
