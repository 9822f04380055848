// The source of a library's self-test.
#include <cstring>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "codegen/aot/interface.h"
#include "graph/base/status.h"

namespace tracefuse::aot {
namespace {

constexpr const char* kProgram =
    R"($OPENING, and times it.
 *
 *   cc -O2 @_self_test.c $LIBRARIES -o @_self_test && ./@_self_test [THREADS]
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "@.h"

/* The arrays' bytes, in little-endian words. */
$ARRAYS
enum kind { EXACT, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };

static const void* const inputs[] = {$INPUTSNULL};
static const struct {
  const char* name;
  const void* data;
  size_t bytes;
  size_t room;
  enum kind kind;
} expected[] = {
$EXPECTED};
enum { OUTPUTS = sizeof expected / sizeof *expected };

static const size_t widths[] = {1, 2, 2, 4, 8};
/* Of the largest element: other processors sum in another order. */
static const double tolerances[] = {0, 1e-2, 5e-2, 1e-3, 1e-9};

static double element(enum kind kind, const void* data, size_t index) {
  uint64_t bits = 0;
  float single;
  double wide;
  memcpy(&bits, (const char*)data + index * widths[kind], widths[kind]);
  if (kind == EXACT) return (double)bits;
  if (kind == FLOAT16) {
    const int exponent = (int)(bits >> 10 & 31);
    wide = ldexp((double)(bits & 1023) + (exponent ? 1024 : 0), (exponent ? exponent : 1) - 25);
    if (exponent == 31) wide = bits & 1023 ? NAN : INFINITY;
    return bits >> 15 ? -wide : wide;
  }
  if (kind == BFLOAT16) bits <<= 16;
  memcpy(&single, &bits, sizeof single);
  memcpy(&wide, &bits, sizeof wide);
  return kind == FLOAT64 ? wide : single;
}

static int is_right(int output, const void* result) {
  const enum kind kind = expected[output].kind;
  const size_t count = expected[output].bytes / widths[kind];
  double largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const double want = fabs(element(kind, expected[output].data, i));
    if (isfinite(want) && want > largest) largest = want;
  }
  for (size_t i = 0; i < count; ++i) {
    const double got = element(kind, result, i), want = element(kind, expected[output].data, i);
    if (got == want || (isnan(got) && isnan(want))) continue;
    if (fabs(got - want) <= tolerances[kind] * largest) continue;
    printf("FAILED: %s has %g at %s %lu, and should have %g\n", expected[output].name, got,
           kind == EXACT ? "byte" : "element", (unsigned long)i, want);
    return 0;
  }
  return 1;
}

static double seconds(void) {
#ifdef _WIN32
  return (double)clock() / CLOCKS_PER_SEC; /* There, that is the time on the wall. */
#else
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
#endif
}

static int compute(@_context* context, void* const* outputs) {
$UNSEED  return $CALL;
}

int main(int argc, char** argv) {
  @_context* context = NULL;
  void* outputs[OUTPUTS];
  @_options options;
  int passed = 1;
  memset(&options, 0, sizeof options);
  options.threads = argc > 1 ? atoi(argv[1]) : 0;
$ARENA  for (int i = 0; i < OUTPUTS; ++i) passed &= (outputs[i] = malloc(expected[i].room + 1)) != NULL;
  if (!passed || @_create_with(&options, &context) != 0 ||
      compute(context, outputs) != 0) {
    printf("FAILED: %s\n", passed ? @_error(context) : "not enough memory");
    passed = 0;
  }
  for (int i = 0; i < OUTPUTS && passed; ++i) passed = is_right(i, outputs[i]);
  if (passed) {
    const double start = seconds();
    long calls = 0;
    do {
      $CALL;
      ++calls;
    } while (seconds() - start < 0.5);
    printf("passed; %.1f us per call\n", (seconds() - start) * 1e6 / (double)calls);
  }
  for (int i = 0; i < OUTPUTS; ++i) free(outputs[i]);
  @_destroy(context);
  free(options.arena);
  return !passed;
}
)";

constexpr const char* kUnseed = R"(  /* The results were recorded with a random seed of zero. */
  static char state[$BYTES];
  @_get_state(context, state);
  memset(state + $OFFSET, 0, sizeof(int64_t));
  @_set_state(context, state);
)";

constexpr const char* kArena = R"(  options.seed = 1;
  options.arena_bytes = @_arena_bytes(1);
  passed = (options.arena = malloc(options.arena_bytes)) != NULL;
)";

std::string Array(const std::string& name, const Tensor& tensor) {
  constexpr int kWordsPerLine = 4;
  std::vector<uint64_t> words(tensor.bytes() / sizeof(uint64_t) + 1);
  std::memcpy(words.data(), tensor.data(), tensor.bytes());
  std::ostringstream out;
  out << "static const uint64_t " << name << "[] = {" << std::hex;
  for (size_t i = 0; i < words.size(); ++i) {
    out << (i % kWordsPerLine == 0 ? "\n    0x" : " 0x") << words[i] << "u,";
  }
  return std::move(out).str() + "\n};\n";
}

const char* KindOf(DType dtype) {
  switch (RealDType(dtype)) {
    case DType::kFloat16:
      return "FLOAT16";
    case DType::kBFloat16:
      return "BFLOAT16";
    case DType::kFloat32:
      return "FLOAT32";
    case DType::kFloat64:
      return "FLOAT64";
    default:
      return "EXACT";
  }
}

}  // namespace

std::string SelfTestOpening(const Interface& library) {
  return Cat("/* Checks lib", library.name, " against results recorded when it was compiled");
}

std::string SelfTest(const Interface& library, const std::vector<Tensor>& inputs, DimsView sizes,
                     const std::vector<Tensor>& outputs) {
  std::string arrays;
  std::string pointers;
  std::string expected;
  for (size_t i = 0; i < library.entries[0].inputs.size(); ++i) {
    arrays += Array(Cat("input", i), inputs[i]);
    pointers += Cat("input", i, ", ");
  }
  for (size_t i = 0; i < library.entries[0].outputs.size(); ++i) {
    const Port& port = library.entries[0].outputs[i];
    arrays += Array(Cat("output", i), outputs[i]);
    expected += Cat("    {", Quoted(port.name), ", output", i, ", ", outputs[i].bytes(), ", ",
                    port.bytes(), ", ", KindOf(port.dtype), "},\n");
  }
  const std::string unseed = absl::StrReplaceAll(kUnseed, {{"@", library.name},
                                                           {"$BYTES", Cat(library.state_bytes)},
                                                           {"$OFFSET", Cat(library.seed_offset)}});
  if (!sizes.empty())
    arrays += Cat("static const int64_t dims[] = {", absl::StrJoin(sizes, ", "), "};\n");
  const std::string call =
      library.name + (sizes.empty() ? "_run(context, inputs, outputs)"
                                    : "_run_sized(context, dims, inputs, outputs)");
  return absl::StrReplaceAll(
      kProgram,
      {{"$CALL", call},
       {"@", library.name},
       {"$OPENING", SelfTestOpening(library)},
       {"$UNSEED", library.seed_offset < 0 ? "" : unseed},
       {"$ARENA",
        library.platform->has_system ? "" : absl::StrReplaceAll(kArena, {{"@", library.name}})},
       {"$LIBRARIES", library.File(&Platform::static_library) + library.LinkFlags()},
       {"$ARRAYS", arrays},
       {"$INPUTS", pointers},
       {"$EXPECTED", expected}});
}

}  // namespace tracefuse::aot
