#include "graph/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "graph/interrupt.h"
#include "graph/status.h"

namespace tracefuse {
namespace {

absl::Status SystemError(const char* verb, const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  return InvalidArgument("cannot ", verb, " '", path, "': ", reason);
}

bool WriteBytes(const std::string& path, const char* mode, absl::string_view bytes) {
  std::FILE* file = std::fopen(path.c_str(), mode);
  if (file == nullptr) return false;
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  return std::fclose(file) == 0 && written;
}

}  // namespace

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return SystemError("open", path);
  const absl::Cleanup closer = [&] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return SystemError("read", path);
  if (!S_ISREG(info.st_mode)) return InvalidArgument("'", path, "' is not a regular file");

  MappedFile file;
  const size_t size = file.size_ = info.st_size;
  if (size == 0) return file;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) return SystemError("read", path);
  file.data_.reset(static_cast<const char*>(data),
                   [data, size](const char*) { munmap(data, size); });
  return file;
}

absl::Status WriteFile(const std::string& path, absl::string_view bytes) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (const fs::file_status old = fs::status(path, ignored); exists(old) && !is_regular_file(old)) {
    return WriteBytes(path, "wb", bytes) ? absl::OkStatus() : SystemError("write", path);
  }
  // Renaming over a symbolic link would replace the link, and not the file that it names.
  const std::string target =
      fs::is_symlink(path, ignored) ? fs::weakly_canonical(path, ignored).string() : path;
  static std::atomic<int> count;
  const std::string temporary = Cat(target, ".", getpid(), "-", count++, ".tmp");
  const PendingWrite pending;
  const bool written = WriteBytes(temporary, "wbx", bytes);
  const bool stopped = written && IsInterrupted();
  if (written && !stopped && std::rename(temporary.c_str(), target.c_str()) == 0)
    return absl::OkStatus();
  absl::Status error = stopped ? Interrupted() : SystemError("write", path);
  fs::remove(temporary, ignored);
  return error;
}

}  // namespace tracefuse
