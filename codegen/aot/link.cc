// Links objects with LLVM's archiver and lld, inside this process.
//
// A shared library is linked against stubs of glibc, which give each import its library and symbol
// version. With -z defs, their list is also all that generated code may import.
#include <map>
#include <mutex>

#include "absl/strings/str_split.h"
#include "codegen/aot/objects.h"
#include "graph/io/file.h"
#include "graph/status.h"
#include "lld/Common/Driver.h"
#include "llvm/IR/Module.h"
#include "llvm/Object/ArchiveWriter.h"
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
     "syscall"},
    {"libc.so.6", "GLIBC_2.3.4", "sched_getaffinity"},
    {"libc.so.6", "GLIBC_2.14", "memcpy"},
    {"libc.so.6", "GLIBC_2.16", "aligned_alloc"},
    {"libc.so.6", "GLIBC_2.17", "clock_gettime"},
    {"libdl.so.2", "GLIBC_2.2.5", "dlopen dlsym"},
    {"libpthread.so.0", "GLIBC_2.2.5", "pthread_create pthread_join"},
    {"libm.so.6", "GLIBC_2.2.5",
     "atan2 atan2f cos cosf erf erfc exp expm1 fmod fmodf log log1p pow powf sin sinf tanh"},
};

absl::Status RunLld(std::vector<std::string> arguments) {
  // lld keeps its state in globals.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  // Writing through a mapping would turn a full disk into a signal.
  std::vector<const char*> argv = {"ld.lld", "--shared", "--threads=1", "--no-mmap-output-file"};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream out(messages);
  const lld::Result result = lld::lldMain(argv, out, out, {{lld::Gnu, &lld::elf::link}});
  return result.retCode == 0 ? absl::OkStatus()
                             : absl::InternalError("linking failed: " + messages);
}

// Returns its path.
absl::StatusOr<std::string> WriteStub(const std::string& library, const plan::Target& target,
                                      const std::string& folder) {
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
  const std::string path = folder + "/" + library;
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string object,
                             ir::Compile(module, target, "verify", ir::Output::kObject));
  TRACEFUSE_RETURN_IF_ERROR(WriteFile(path + ".o", object));
  TRACEFUSE_RETURN_IF_ERROR(WriteFile(path + ".map", script));
  TRACEFUSE_RETURN_IF_ERROR(
      RunLld({"--soname", library, "--version-script", path + ".map", "-o", path, path + ".o"}));
  return path;
}

}  // namespace

absl::Status WriteStaticLibrary(const std::string& path, const std::vector<std::string>& objects) {
  const auto failure = [&](llvm::Error error) {
    return absl::UnavailableError(
        Cat("cannot write ", path, ": ", llvm::toString(std::move(error))));
  };
  std::vector<llvm::NewArchiveMember> members;
  for (const std::string& object : objects) {
    auto member = llvm::NewArchiveMember::getFile(object, /*Deterministic=*/true);
    if (!member) return failure(member.takeError());
    member->MemberName = llvm::sys::path::filename(object);
    members.push_back(std::move(*member));
  }
  auto archive = llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive) return failure(archive.takeError());
  return WriteFile(path, {(*archive)->getBufferStart(), (*archive)->getBufferSize()});
}

absl::Status WriteSharedLibrary(const std::string& path, const std::vector<std::string>& objects,
                                const Interface& library, const plan::Target& target,
                                const std::string& scratch_folder) {
  std::vector<std::string> arguments = {
      "-o",         path,          "--soname",    "lib" + library.name + ".so",
      "-z",         "defs",        "-z",          "now",
      "-z",         "noexecstack", "--Bsymbolic", "--eh-frame-hdr",
      "--as-needed"};
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  for (const char* stub : {"libm.so.6", "libdl.so.2", "libpthread.so.0", "libc.so.6"}) {
    TRACEFUSE_ASSIGN_OR_RETURN(arguments.emplace_back(), WriteStub(stub, target, scratch_folder));
  }
  return RunLld(std::move(arguments));
}

}  // namespace tracefuse::aot
