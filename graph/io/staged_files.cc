#include "graph/io/staged_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "graph/base/interrupt.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

namespace fs = std::filesystem;

// Leaves room for a prefix and a suffix within a file name's 255 bytes.
constexpr size_t kLongestName = 200;
constexpr useconds_t kLockPollUs = 10'000;
// As many as Linux follows.
constexpr int kMostLinks = 40;

absl::Status CannotWrite(const fs::path& path, int error = errno) {
  return InvalidArgument("cannot write '", path.string(),
                         "': ", std::generic_category().message(error));
}

// Errors name `shown`, the path that the user knows.
absl::Status WriteBytes(const std::string& path, absl::string_view bytes, const fs::path& shown) {
  if (IsInterrupted()) return Interrupted();
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) return CannotWrite(shown);
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  return std::fclose(file) == 0 && written ? absl::OkStatus() : CannotWrite(shown);
}

using OpenFolder = std::unique_ptr<DIR, decltype([](DIR* folder) { closedir(folder); })>;

// Removes a staging folder, which holds only files. It allocates nothing, so it also works once
// memory has run out.
bool RemoveStaging(DIR* folder, const fs::path& path) {
  rewinddir(folder);
  while (const dirent* entry = readdir(folder)) {  // NOLINT(concurrency-mt-unsafe)
    unlinkat(dirfd(folder), entry->d_name, 0);
  }
  return rmdir(path.c_str()) == 0;
}

// Makes the folder anew and locks it. The lock ends with its process, so an existing folder whose
// lock can be taken is one that a killed writer left.
absl::StatusOr<OpenFolder> ClaimStaging(const fs::path& path, const fs::path& shown) {
  while (true) {
    const bool is_new = mkdir(path.c_str(), S_IRWXU) == 0;
    if (!is_new && errno != EEXIST) return CannotWrite(shown);
    const int descriptor = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0 && errno == ENOENT) continue;  // Its writer has just finished.
    OpenFolder folder(descriptor < 0 ? nullptr : fdopendir(descriptor));
    if (folder == nullptr) return CannotWrite(path);
    while (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (IsInterrupted()) return Interrupted();
      usleep(kLockPollUs);
    }
    struct stat locked{};
    struct stat named{};
    if (fstat(descriptor, &locked) != 0) return CannotWrite(path);
    if (lstat(path.c_str(), &named) != 0 || named.st_ino != locked.st_ino) continue;
    if (is_new) return folder;
    if (!RemoveStaging(folder.get(), path)) return CannotWrite(path);
  }
}

// Gives `file` the owner and permissions of the old file, as far as this user may, and never lets
// more people read it.
void CopyPermissions(const fs::path& old_path, const struct stat& old, int file) {
  constexpr char kAccessList[] = "system.posix_acl_access";
  mode_t mode = old.st_mode & ACCESSPERMS;
  bool keeps_group = fchown(file, old.st_uid, old.st_gid) == 0 ||
                     fchown(file, static_cast<uid_t>(-1), old.st_gid) == 0;
  // With an access list, the mode's bits for the group bound what the list grants.
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(old_path.c_str(), kAccessList, list.data(), list.size());
  fremovexattr(file, kAccessList);
  if (size > 0 && fsetxattr(file, kAccessList, list.data(), size, 0) != 0) keeps_group = false;
  if (!keeps_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(file, mode);  // It fails only where the file system keeps no modes.
}

// Readies `staged` to take the place of whatever is at `place`.
absl::Status PrepareToReplace(const fs::path& place, const std::string& staged) {
  struct stat old{};
  if (stat(place.c_str(), &old) != 0) return absl::OkStatus();
  if (S_ISDIR(old.st_mode)) return CannotWrite(place, EISDIR);
  const int file = open(staged.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return CannotWrite(place);
  const absl::Cleanup closer = [&] { close(file); };
  CopyPermissions(place, old, file);
  // The old file goes only once the new one would survive a power cut.
  return fsync(file) == 0 || errno == EINVAL ? absl::OkStatus() : CannotWrite(place);
}

}  // namespace

absl::Status StagedFiles::Replace(const fs::path& folder, const std::string& name,
                                  absl::FunctionRef<absl::Status(StagedFiles&)> stage) {
  // The path is absolute so that the linker cannot take it for an option.
  std::error_code error;
  const fs::path staging =
      fs::absolute(folder / Cat(".", name.substr(0, kLongestName), ".new-", geteuid()), error);
  if (error) return CannotWrite(folder / name, error.value());
  const PendingWrite pending;
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenFolder claimed, ClaimStaging(staging, folder / name));
  const absl::Cleanup tidy = [&] {
    RemoveStaging(claimed.get(), staging);
    flock(dirfd(claimed.get()), LOCK_UN);  // Closing would leave the lock to a forked child.
  };
  StagedFiles files(folder, staging);
  TRACEFUSE_RETURN_IF_ERROR(stage(files));
  return files.Commit();
}

std::string StagedFiles::Add(const std::string& file) {
  return entries_.emplace_back(folder_ / file, Scratch(Cat(entries_.size(), ".new"))).staged;
}

absl::Status StagedFiles::Write(const std::string& file, absl::string_view bytes) {
  return WriteBytes(Add(file), bytes, folder_ / file);
}

void StagedFiles::Remove(const std::string& file) {
  std::error_code ignored;
  if (fs::is_regular_file(folder_ / file, ignored)) entries_.push_back({folder_ / file});
}

std::string StagedFiles::Scratch(const std::string& name) const { return staging_ / name; }

absl::StatusOr<std::string> StagedFiles::WriteScratch(const std::string& name,
                                                      absl::string_view bytes) const {
  TRACEFUSE_RETURN_IF_ERROR(WriteBytes(Scratch(name), bytes, folder_ / name));
  return Scratch(name);
}

absl::Status StagedFiles::Commit() const {
  struct Move {
    std::string from;
    std::string to;
    const Entry* entry;
  };
  // All the old files leave before a new one arrives, so that not even a kill can mix them. A
  // single file is replaced in one step.
  std::vector<Move> moves;
  const bool is_one_step = entries_.size() == 1 && !entries_[0].staged.empty();
  for (const Entry& entry : std::views::reverse(entries_)) {
    std::error_code ignored;
    if (!is_one_step && exists(fs::symlink_status(entry.place, ignored)))
      moves.push_back({entry.place, Scratch(Cat(moves.size(), ".old")), &entry});
  }
  for (const Entry& entry : entries_) {
    if (entry.staged.empty()) continue;
    TRACEFUSE_RETURN_IF_ERROR(PrepareToReplace(entry.place, entry.staged));
    moves.push_back({entry.staged, entry.place, &entry});
  }
  if (IsInterrupted()) return Interrupted();
  for (size_t done = 0; done < moves.size(); ++done) {
    const Move& move = moves[done];
    if (std::rename(move.from.c_str(), move.to.c_str()) == 0) continue;
    const int error = errno;
    while (done-- > 0) std::rename(moves[done].to.c_str(), moves[done].from.c_str());
    return CannotWrite(move.entry->place, error);
  }
  return absl::OkStatus();
}

absl::Status MakeFile(const std::string& path,
                      absl::FunctionRef<absl::Status(const std::string&)> make) {
  std::error_code ignored;
  if (const fs::file_status old = fs::status(path, ignored); exists(old) && !is_regular_file(old))
    return make(path);
  // Renaming over a symbolic link would replace the link, and not the file that it names.
  fs::path place = path;
  for (int links = 0; fs::is_symlink(place, ignored); ++links) {
    if (links == kMostLinks) return CannotWrite(path, ELOOP);
    place = place.parent_path() / fs::read_symlink(place, ignored);
  }
  const std::string name = place.filename();
  if (name.empty()) return CannotWrite(path, ENOENT);
  return StagedFiles::Replace(place.parent_path(), name,
                              [&](StagedFiles& files) { return make(files.Add(name)); });
}

absl::Status WriteFile(const std::string& path, absl::string_view bytes) {
  return MakeFile(path, [&](const std::string& staged) { return WriteBytes(staged, bytes, path); });
}

}  // namespace tracefuse
