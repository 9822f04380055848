// Where a library can run. All that depends on an operating system is in these records, in the
// object formats that they point to, and in runtime/core's system_*.c.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "codegen/plan/target.h"

namespace tracefuse::aot {

struct Format;

// Functions that a shared library may take from another. It is linked against stubs of these, so
// any other import is an error.
struct Imports {
  const char* library;
  const char* version;    // Of the symbols, or empty.
  const char* functions;  // With spaces between them.
};

// In the names of files, @ stands for the library's name. An empty name means that there is none.
struct Platform {
  const char* triple;
  const Format* format;
  int pointer_bytes;
  const char*
      runtime;  // runtime/core with this platform's system calls, as CMakeLists.txt names it.
  absl::Span<const Imports> imports;
  const char* static_library = "lib@.a";
  const char* shared_library = "";
  const char* import_library = "";
  const char* script = "";  // An ES module that runs the shared library, which no C program links.
  const char* script_types = "";
  const char* link_flags = "";  // What a program needs beside the static library.
  bool has_system = true;       // A heap, files, a console and random numbers.
  bool has_threads = false;
  bool has_libm = false;
  bool has_cuda = false;
  // A WebAssembly engine refuses a whole module for one instruction that it does not know.
  bool holds_many_levels = true;

  // As plan::FindTarget.
  absl::StatusOr<plan::Target> TargetFor(const std::string& level) const;
};

absl::Span<const Platform> AllPlatforms();

// An empty triple means this machine's. Other tools' spellings are understood too, such as
// x86_64-w64-mingw32 and wasm32-unknown-emscripten.
absl::StatusOr<const Platform*> FindPlatform(const std::string& triple);

// Both of those in turn.
absl::StatusOr<plan::Target> FindTarget(const std::string& triple, const std::string& level);

}  // namespace tracefuse::aot
