// Runs LLVM's archiver and lld, inside this process.
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <system_error>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "codegen/aot/platforms/format.h"
#include "graph/base/status.h"
#include "lld/Common/Driver.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

LLD_HAS_DRIVER(coff)
LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(wasm)

namespace tracefuse::aot {
namespace {

constexpr unsigned kPlainFile = 0666;
constexpr unsigned kExecutableFile = 0777;

// Has `write` fill a new file through a stream of ours. Where LLVM writes a file itself, a full
// disk ends the process: by SIGBUS if it maps the file, and otherwise by a fatal error.
absl::Status WriteStream(const std::string& path, const std::string& name, unsigned mode,
                         absl::FunctionRef<absl::Status(llvm::raw_ostream&)> write) {
  int descriptor = -1;
  std::error_code error = llvm::sys::fs::openFileForWrite(
      path, descriptor, llvm::sys::fs::CD_CreateAlways, llvm::sys::fs::OF_None, mode);
  if (!error) {
    llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true, /*unbuffered=*/true);
    const absl::Cleanup disarm = [&] { out.clear_error(); };
    TRACEFUSE_RETURN_IF_ERROR(write(out));
    out.close();
    error = out.error();
  }
  return error ? absl::UnavailableError(Cat("cannot write '", name, "': ", error.message()))
               : absl::OkStatus();
}

// Copies until every writer has closed the pipe.
void Drain(llvm::sys::fs::file_t pipe, llvm::raw_ostream& out) {
  char bytes[1 << 16];
  while (const size_t count =
             llvm::expectedToOptional(llvm::sys::fs::readNativeFile(pipe, bytes)).value_or(0)) {
    out.write(bytes, count);
  }
}

// A path that leads to the pipe and ends in `name`, since a DLL is named after its path. It lies
// among the temporary files, as the user's folder may be on a disk without symbolic links.
std::filesystem::path NamedLink(const std::string& pipe, const std::string& name) {
  llvm::SmallString<128> folder;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("tracefuse", folder))
    throw std::system_error(error, "cannot make a temporary folder");
  const std::filesystem::path link = std::filesystem::path(folder.c_str()) / name;
  std::filesystem::create_symlink(pipe, link);
  return link;
}

// lld takes only a path for its output, so it is given a pipe's. That cannot fill up for good.
absl::Status LinkInto(llvm::raw_ostream& out, Flavor flavor, const std::string& name,
                      const std::vector<std::string>& arguments) try {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  const absl::Cleanup close_reading = [&] { close(ends[0]); };
  std::jthread drainer;
  const absl::Cleanup close_writing = [&] { close(ends[1]); };
  drainer = std::jthread(Drain, ends[0], std::ref(out));

  const std::string pipe = Cat("/proc/self/fd/", ends[1]);
  const std::filesystem::path link = flavor == Flavor::kCoff ? NamedLink(pipe, name) : "";
  const absl::Cleanup remove_link = [&] {
    std::error_code ignored;
    if (!link.empty()) std::filesystem::remove_all(link.parent_path(), ignored);
  };
  const std::string dll = "/out:" + link.string();
  std::vector<const char*> argv = {"lld-link", "/threads:1", dll.c_str()};
  if (flavor != Flavor::kCoff)
    argv = {flavor == Flavor::kElf ? "ld.lld" : "wasm-ld", "--threads=1", "-o", pipe.c_str()};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream log(messages);
  // lld keeps its state in globals.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const lld::Result result = lld::lldMain(argv, log, log,
                                          {{lld::Gnu, &lld::elf::link},
                                           {lld::WinLink, &lld::coff::link},
                                           {lld::Wasm, &lld::wasm::link}});
  return result.retCode == 0 ? absl::OkStatus()
                             : absl::InternalError("linking failed: " + messages);
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(Cat("cannot start the linker: ", error.what()));
}

}  // namespace

absl::Status RunLld(Flavor flavor, const std::string& path, const std::string& name,
                    const std::vector<std::string>& arguments) {
  return WriteStream(
      path, name, flavor == Flavor::kWasm ? kPlainFile : kExecutableFile,
      [&](llvm::raw_ostream& out) { return LinkInto(out, flavor, name, arguments); });
}

absl::Status WriteStaticLibrary(const std::string& path, const LinkJob& job) {
  const std::string name = job.library.File(&Platform::static_library);
  const auto failure = [&](llvm::Error error) {
    return absl::UnavailableError(
        Cat("cannot write '", name, "': ", llvm::toString(std::move(error))));
  };
  std::vector<llvm::NewArchiveMember> members;
  for (const std::string& object : job.objects) {
    auto member = llvm::NewArchiveMember::getFile(object, /*Deterministic=*/true);
    if (!member) return failure(member.takeError());
    member->MemberName = llvm::sys::path::filename(object);
    members.push_back(std::move(*member));
  }
  const auto kind =
      members.empty() ? llvm::object::Archive::K_GNU : members[0].detectKindFromObject();
  return WriteStream(path, name, kPlainFile, [&](llvm::raw_ostream& out) {
    llvm::Error error =
        llvm::writeArchiveToStream(out, members, llvm::SymtabWritingMode::NormalSymtab, kind,
                                   /*Deterministic=*/true, /*Thin=*/false);
    return error ? failure(std::move(error)) : absl::OkStatus();
  });
}

}  // namespace tracefuse::aot
