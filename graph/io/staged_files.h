// Replacing files so that a failure leaves the old ones as they were. Every writer goes through it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tracefuse {

// Files that belong together, such as a library and its header. They are made in a hidden folder
// that only this user can read, and move to their places once all are complete.
class StagedFiles {
 public:
  // Has `stage` make the files, and moves them into `folder`, which must exist. Each keeps the
  // permissions of the one that it replaces. The folder never holds old and new files together.
  //
  // Writers that give the same `name` take turns, and each removes what a killed one left behind.
  static absl::Status Replace(const std::filesystem::path& folder, const std::string& name,
                              absl::FunctionRef<absl::Status(StagedFiles&)> stage);

  // `file` is relative to the folder. The one that is added last appears last.
  absl::Status Write(const std::string& file, absl::string_view bytes);
  // The same for a file that the caller makes itself, at the path that this returns.
  std::string Add(const std::string& file);
  // Names a file that went with the old ones and has no successor. It need not exist.
  void Remove(const std::string& file);

  // A file that is needed only to make others. Both return its path.
  absl::StatusOr<std::string> WriteScratch(const std::string& name, absl::string_view bytes) const;
  std::string Scratch(const std::string& name) const;

 private:
  struct Entry {
    std::filesystem::path place;
    std::string staged;  // Empty for a file that is only removed.
  };

  StagedFiles(std::filesystem::path folder, std::filesystem::path staging)
      : folder_(std::move(folder)), staging_(std::move(staging)) {}
  absl::Status Commit() const;

  std::filesystem::path folder_;
  std::filesystem::path staging_;
  std::vector<Entry> entries_;
};

// Replaces one file in that way, or the file that a symbolic link names. What is not a regular
// file, such as a pipe, is written directly.
absl::Status WriteFile(const std::string& path, absl::string_view bytes);
// The same for a file that `make` writes at the path that it is given.
absl::Status MakeFile(const std::string& path,
                      absl::FunctionRef<absl::Status(const std::string&)> make);

}  // namespace tracefuse
