#include "codegen/aot/platforms/platform.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "codegen/aot/platforms/format.h"
#include "graph/base/status.h"

namespace tracefuse::aot {
namespace {

#if defined(__x86_64__)
constexpr const char* kHostTriple = "x86_64-linux-gnu";
#else
constexpr const char* kHostTriple = "aarch64-linux-gnu";
#endif

constexpr const char* kLibc =
    "close free getpid lseek madvise memcmp memmove memset mmap munmap open pread sched_yield "
    "syscall write";
constexpr const char* kLoader = "dlopen dlsym";
constexpr const char* kThreads = "pthread_create pthread_join";
constexpr const char* kLibm =
    "atan2 atan2f cos cosf erf erfc exp expm1 fmod fmodf log log1p pow powf sin sinf tanh";
constexpr const char* kLaterLibc = "aligned_alloc clock_gettime getauxval memcpy sched_getaffinity";

// The versions are those of glibc 2.17. Each port's oldest is the release that it began with.
constexpr Imports kGlibcX86[] = {
    {"libm.so.6", "GLIBC_2.2.5", kLibm},
    {"libdl.so.2", "GLIBC_2.2.5", kLoader},
    {"libpthread.so.0", "GLIBC_2.2.5", kThreads},
    {"libc.so.6", "GLIBC_2.2.5", kLibc},
    {"libc.so.6", "GLIBC_2.3.4", "sched_getaffinity"},
    {"libc.so.6", "GLIBC_2.14", "memcpy"},
    {"libc.so.6", "GLIBC_2.16", "aligned_alloc"},
    {"libc.so.6", "GLIBC_2.17", "clock_gettime"},
};
constexpr Imports kGlibcAarch64[] = {
    {"libm.so.6", "GLIBC_2.17", kLibm},          {"libdl.so.2", "GLIBC_2.17", kLoader},
    {"libpthread.so.0", "GLIBC_2.17", kThreads}, {"libc.so.6", "GLIBC_2.17", kLibc},
    {"libc.so.6", "GLIBC_2.17", kLaterLibc},
};
constexpr Imports kGlibcArmV7[] = {
    {"libm.so.6", "GLIBC_2.4", kLibm},
    {"libpthread.so.0", "GLIBC_2.4", kThreads},
    {"libc.so.6", "GLIBC_2.4", kLibc},
    {"libc.so.6", "GLIBC_2.4", "memcpy sched_getaffinity"},
    {"libc.so.6", "GLIBC_2.16", "aligned_alloc"},
    {"libc.so.6", "GLIBC_2.17", "clock_gettime"},
};
// musl's loader takes this name for itself, whatever a distribution calls the file.
constexpr Imports kMusl[] = {
    {"libc.so", "", kLibm},
    {"libc.so", "", kThreads},
    {"libc.so", "", kLibc},
    {"libc.so", "", kLaterLibc},
};
// All three are parts of Windows, so a DLL needs nothing installed.
constexpr Imports kWindows[] = {
    {"kernel32.dll", "",
     "AcquireSRWLockExclusive CloseHandle CreateFileMappingW CreateFileW CreateThread "
     "GetCurrentProcess GetFileSizeEx GetProcessAffinityMask GetStdHandle MapViewOfFile "
     "MultiByteToWideChar QueryPerformanceCounter QueryPerformanceFrequency "
     "ReleaseSRWLockExclusive SleepConditionVariableSRW SwitchToThread UnmapViewOfFile "
     "VirtualAlloc VirtualFree WaitForSingleObject WakeAllConditionVariable WriteFile"},
    {"msvcrt.dll", "", "memcpy memset rand_s"},
    {"ntdll.dll", "", "__chkstk"},
};
constexpr Imports kJavaScript[] = {{"env", "", "getentropy write"}};

constexpr Platform Linux(const char* triple, int pointer_bytes, const char* runtime,
                         absl::Span<const Imports> imports, bool has_cuda = false) {
  return {.triple = triple,
          .format = &kElf,
          .pointer_bytes = pointer_bytes,
          .runtime = runtime,
          .imports = imports,
          .shared_library = "lib@.so",
          .link_flags = " -lm -pthread",
          .has_threads = true,
          .has_libm = true,
          .has_cuda = has_cuda};
}

constexpr Platform Windows(const char* triple, const char* static_library,
                           const char* import_library) {
  return {.triple = triple,
          .format = &kCoff,
          .pointer_bytes = 8,
          .runtime = "x86_64_windows",
          .imports = kWindows,
          .static_library = static_library,
          .shared_library = "@.dll",
          .import_library = import_library,
          .has_threads = true};
}

constexpr Platform NoSystem(const char* triple, int pointer_bytes, const char* runtime) {
  return {.triple = triple,
          .format = &kElf,
          .pointer_bytes = pointer_bytes,
          .runtime = runtime,
          .has_system = false};
}

constexpr Platform kPlatforms[] = {
    Linux("x86_64-linux-gnu", 8, "x86_64_linux", kGlibcX86, /*has_cuda=*/true),
    Linux("aarch64-linux-gnu", 8, "aarch64_linux", kGlibcAarch64, /*has_cuda=*/true),
    Linux("armv7-linux-gnueabihf", 4, "armv7_linux", kGlibcArmV7),
    Linux("x86_64-linux-musl", 8, "x86_64_linux", kMusl),
    Linux("aarch64-linux-musl", 8, "aarch64_linux", kMusl),
    Windows("x86_64-windows-gnu", "lib@.a", "lib@.dll.a"),
    Windows("x86_64-windows-msvc", "@.lib", "@.dll.lib"),
    {.triple = "wasm32-wasip1",
     .format = &kWasm,
     .pointer_bytes = 4,
     .runtime = "wasm32",
     .imports = kJavaScript,
     .shared_library = "@.wasm",
     .script = "@.mjs",
     .script_types = "@.d.mts",
     .holds_many_levels = false},
    NoSystem("x86_64-none-elf", 8, "x86_64_none"),
    NoSystem("aarch64-none-elf", 8, "aarch64_none"),
    NoSystem("armv7-none-eabihf", 4, "armv7_none"),
};

// Without the vendor, and with our words for the architecture and the system.
std::string Canonical(const std::string& triple) {
  const std::string bare = absl::StrReplaceAll(
      triple, {{"-unknown-", "-"}, {"-pc-", "-"}, {"-w64-", "-"}, {"-alpine-", "-"}});
  if (bare == "wasm32-wasi" || bare == "wasm32-emscripten") return "wasm32-wasip1";
  if (bare.ends_with("-none")) return bare + "-elf";
  return absl::StrReplaceAll(bare, {{"-mingw32", "-windows-gnu"},
                                    {"arm64-", "aarch64-"},
                                    {"armv7a-", "armv7-"},
                                    {"armv7l-", "armv7-"},
                                    {"arm-linux-", "armv7-linux-"}});
}

}  // namespace

absl::StatusOr<plan::Target> Platform::TargetFor(const std::string& level) const {
  TRACEFUSE_ASSIGN_OR_RETURN(plan::Target target, plan::FindTarget(triple, level));
  target.triple = triple;
  target.runtime = runtime;
  target.has_libm = has_libm;
  return target;
}

absl::Span<const Platform> AllPlatforms() { return kPlatforms; }

absl::StatusOr<const Platform*> FindPlatform(const std::string& triple) {
  const std::string wanted = triple.empty() ? kHostTriple : Canonical(triple);
  std::vector<std::string> triples;
  for (const Platform& platform : kPlatforms) {
    if (platform.triple == wanted) return &platform;
    triples.emplace_back(platform.triple);
  }
  return InvalidArgument("unknown target '", triple, "': choose from ",
                         absl::StrJoin(triples, ", "));
}

absl::StatusOr<plan::Target> FindTarget(const std::string& triple, const std::string& level) {
  TRACEFUSE_ASSIGN_OR_RETURN(const Platform* platform, FindPlatform(triple));
  return platform->TargetFor(level);
}

}  // namespace tracefuse::aot
