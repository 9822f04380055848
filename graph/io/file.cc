#include "graph/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

absl::Status SystemError(const char* verb, const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  return InvalidArgument("cannot ", verb, " '", path, "': ", reason);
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

}  // namespace tracefuse
