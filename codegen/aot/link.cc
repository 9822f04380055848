// Links objects with LLVM's archiver and lld, inside this process.
//
// A shared library is linked against stubs of glibc, which give each import its library and symbol
// version. With -z defs, their list is also all that generated code may import.
#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "codegen/aot/objects.h"
#include "graph/base/status.h"
#include "lld/Common/Driver.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

LLD_HAS_DRIVER(elf)

namespace tracefuse::aot {
namespace {

struct Imports {
  const char* library;
  const char* x86_version;  // AArch64's glibc begins at 2.17, and has them all there.
  const char* functions;
};

constexpr Imports kImports[] = {
    {"libc.so.6", "GLIBC_2.2.5",
     "close free getpid lseek madvise memcmp memmove memset mmap munmap open pread sched_yield "
     "syscall getauxval"},
    {"libc.so.6", "GLIBC_2.2.5", "dprintf snprintf strtod"},  // Only for a model that prints.
    {"libc.so.6", "GLIBC_2.3.4", "sched_getaffinity"},
    {"libc.so.6", "GLIBC_2.14", "memcpy"},
    {"libc.so.6", "GLIBC_2.16", "aligned_alloc"},
    {"libc.so.6", "GLIBC_2.17", "clock_gettime"},
    {"libdl.so.2", "GLIBC_2.2.5", "dlopen dlsym"},
    {"libpthread.so.0", "GLIBC_2.2.5", "pthread_create pthread_join"},
    {"libm.so.6", "GLIBC_2.2.5",
     "atan2 atan2f cos cosf erf erfc exp expm1 fmod fmodf log log1p pow powf sin sinf tanh"},
};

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

// lld takes only a path for its output, so it is given a pipe's. That cannot fill up for good.
absl::Status LinkInto(llvm::raw_ostream& out, const std::vector<std::string>& arguments) try {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  const absl::Cleanup close_reading = [&] { close(ends[0]); };
  std::jthread drainer;
  const absl::Cleanup close_writing = [&] { close(ends[1]); };
  drainer = std::jthread(Drain, ends[0], std::ref(out));

  const std::string path = Cat("/proc/self/fd/", ends[1]);
  std::vector<const char*> argv = {"ld.lld", "--shared", "--threads=1", "-o", path.c_str()};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream log(messages);
  // lld keeps its state in globals.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const lld::Result result = lld::lldMain(argv, log, log, {{lld::Gnu, &lld::elf::link}});
  return result.retCode == 0 ? absl::OkStatus()
                             : absl::InternalError("linking failed: " + messages);
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(Cat("cannot start the linker: ", error.what()));
}

// Writes the shared library `soname` at `path`.
absl::Status RunLld(const std::string& path, const std::string& soname,
                    std::vector<std::string> arguments) {
  arguments.insert(arguments.end(), {"--soname", soname});
  return WriteStream(path, soname, kExecutableFile,
                     [&](llvm::raw_ostream& out) { return LinkInto(out, arguments); });
}

// Returns its path.
absl::StatusOr<std::string> WriteStub(const std::string& library, const plan::Target& target,
                                      const StagedFiles& files) {
  llvm::LLVMContext context;
  llvm::Module module("stub", context);
  std::map<std::string, std::string> versions;
  for (const Imports& imports : kImports) {
    if (imports.library != library) continue;
    for (absl::string_view name : absl::StrSplit(imports.functions, ' ')) {
      module.appendModuleInlineAsm(
          Cat(".globl ", name, "\n.type ", name, ", %function\n", name, ": ret"));
      versions[target.IsX86() ? imports.x86_version : "GLIBC_2.17"] += Cat(name, "; ");
    }
  }
  std::string script;
  for (const auto& [version, names] : versions) script += Cat(version, " { ", names, "};\n");
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string object,
                             ir::Compile(module, target, "verify", ir::Output::kObject));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string object_path,
                             files.WriteScratch(library + ".o", object));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string script_path,
                             files.WriteScratch(library + ".map", script));
  const std::string path = files.Scratch(library);
  TRACEFUSE_RETURN_IF_ERROR(RunLld(path, library, {"--version-script", script_path, object_path}));
  return path;
}

}  // namespace

absl::Status WriteStaticLibrary(const std::string& path, const std::vector<std::string>& objects,
                                const Interface& library) {
  const std::string name = "lib" + library.name + ".a";
  const auto failure = [&](llvm::Error error) {
    return absl::UnavailableError(
        Cat("cannot write '", name, "': ", llvm::toString(std::move(error))));
  };
  std::vector<llvm::NewArchiveMember> members;
  for (const std::string& object : objects) {
    auto member = llvm::NewArchiveMember::getFile(object, /*Deterministic=*/true);
    if (!member) return failure(member.takeError());
    member->MemberName = llvm::sys::path::filename(object);
    members.push_back(std::move(*member));
  }
  return WriteStream(path, name, kPlainFile, [&](llvm::raw_ostream& out) {
    llvm::Error error = llvm::writeArchiveToStream(
        out, members, llvm::SymtabWritingMode::NormalSymtab, llvm::object::Archive::K_GNU,
        /*Deterministic=*/true, /*Thin=*/false);
    return error ? failure(std::move(error)) : absl::OkStatus();
  });
}

absl::Status WriteSharedLibrary(const std::string& path, const std::vector<std::string>& objects,
                                const Interface& library, const plan::Target& target,
                                const StagedFiles& files) {
  std::vector<std::string> arguments = {
      "-z",          "defs",           "-z",         "now", "-z", "noexecstack",
      "--Bsymbolic", "--eh-frame-hdr", "--as-needed"};
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  for (const char* stub : {"libm.so.6", "libdl.so.2", "libpthread.so.0", "libc.so.6"}) {
    TRACEFUSE_ASSIGN_OR_RETURN(arguments.emplace_back(), WriteStub(stub, target, files));
  }
  return RunLld(path, "lib" + library.name + ".so", std::move(arguments));
}

}  // namespace tracefuse::aot
