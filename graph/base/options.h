// Everything that a user can ask of the compiler. Each front end fills these in, with the same
// names as the command line's flags, and each stage reads what concerns it.
#pragma once

#include <compare>
#include <string>
#include <vector>

namespace tracefuse {

// How to compile, for a call or for a library.
struct JitOptions {
  std::string device = "cpu";  // Or "reference", "cuda" or "cuda-sim".
  int threads = 0;             // 0 for every core that the process may use.
  bool constant_folding = true;
  int min_cluster_size = 1;  // Smaller clusters of ops are evaluated instead of compiled.
  bool winograd = true;
  std::vector<std::string> disabled_passes;
  std::string cpu;      // Such as "x86-64-v2"; empty for the best that this machine runs.
  bool verify = false;  // Whether to check each pass's graph and the plan, for our own faults.
  bool tf32 = false;    // Whether a GPU's float32 products may round their operands to 10 bits.
  bool fma = false;     // Whether an elementwise `a * b + c` may round only once.

  // "bf16" lets products and convolutions round their operands to bfloat16.
  std::string precision;
  std::string weights;  // "int8", "int4", "f16" or "bf16" stores products' weights at that size.

  auto operator<=>(const JitOptions&) const = default;
};

// What a library is to be.
struct CompileOptions {
  std::string name = "model";  // A C identifier, which begins every file's and symbol's name.
  std::string folder = ".";
  std::string target;            // A triple; empty for this machine's.
  std::vector<std::string> cpu;  // Levels; empty for this machine's, or another triple's oldest.
  bool external_weights = false;
  std::vector<std::string> shapes;  // Such as "ids=1,length".
  std::vector<std::string> dims;    // Such as "length=1..512".
  std::vector<std::string> state;   // Such as "h=next_h", which feeds that output back.
};

}  // namespace tracefuse
