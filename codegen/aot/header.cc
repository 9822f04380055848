// A library's header: C99, with a C++11 class below it. In the templates, @ is the library's name.
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "codegen/aot/interface.h"
#include "graph/base/status.h"

namespace tracefuse::aot {
namespace {

constexpr const char* kStart = R"(/* The model @, compiled by tracefuse for $TARGET.
 *
 * Link lib@.a with -lm -pthread, or lib@.so. Functions that return an int give 0 on success. */
#ifndef TRACEFUSE_MODEL_@_H
#define TRACEFUSE_MODEL_@_H

#include <stddef.h>
)";

constexpr const char* kFunctions = R"(
#ifdef __cplusplus
extern "C" {
#endif

/* Serves one call at a time. Contexts are independent, and share the weights. */
typedef struct @_context @_context;

/* Zero in any field gives its default. */
typedef struct @_options {
  int threads;        /* Default: the cores that the process may use, within its CPU quota.
                       * With 1, no thread starts. */
  int verify_weights; /* Default: read all of an external weights file, to find damage. -1: don't. */
  void* arena;        /* Memory for temporaries, which must outlive the context. Any alignment. */
  size_t arena_bytes; /* At least @_arena_bytes(threads). */
  const char* weights_path; /* Of external weights. Default: @.weights in the working folder. */
} @_options;

int @_create(int threads, @_context** context);
int @_create_with(const @_options* options, @_context** context);
size_t @_arena_bytes(int threads);
void @_destroy(@_context* context);

/* Takes one buffer per input and output, at its _INDEX. Buffers are dense and row-major, need only
 * their element's alignment, and must not overlap. A call allocates nothing. */
int @_run(@_context* context, const void* const* inputs, void* const* outputs);

/* Why the context's last failed call failed. For NULL: why the last failed create did. */
const char* @_error(const @_context* context);
)";

constexpr const char* kGpuNote = R"(
/* This library runs on the first CUDA device, and loads libcuda.so.1 itself (link with -ldl). Each
 * context keeps its own weights and arena there, and ignores `threads` and `arena`. An input or
 * output may be in device memory, aligned to 16 bytes, and is then used where it is. Work that writes
 * such an input must have finished before the call. */
)";

constexpr const char* kBatchFunctions = R"(
/* As @_run, which runs a batch of one. Each batched buffer holds `batch` times its _SIZE. */
int @_run_batch(@_context* context, size_t batch, const void* const* inputs, void* const* outputs);
)";

constexpr const char* kStateFunctions = R"(
/* State changes only when a call succeeds. A copy of it takes $_STATE_BYTES. */
void @_reset(@_context* context);
void @_get_state(const @_context* context, void* state);
void @_set_state(@_context* context, const void* state);
)";

constexpr const char* kClass = R"(
#ifdef __cplusplus
} /* extern "C" */

#include <complex>
#include <cstdint>
#include <memory>

/* A context with a buffer for each input and output: fill the inputs, run, and read the outputs.
 * The 16-bit floats are given as their bits. */
class @_model {
 public:
  explicit @_model($BATCH_PARAMETERint threads = 0)
      : @_model($BATCH_ARGUMENT@_options{threads, 0, nullptr, 0, nullptr}) {}
  explicit @_model($BATCH_PARAMETERconst @_options& options)$BATCH_INITIALIZER {
    @_context* context = nullptr;
    if (@_create_with(&options, &context) == 0) context_.reset(context);
  }

  /* False if the context could not be created. error() then says why. */
  bool ok() const { return context_ != nullptr; }
  const char* error() const { return @_error(context_.get()); }

$RUN
    const void* inputs[] = {$INPUTSnullptr};
    void* outputs[] = {$OUTPUTSnullptr};
    return ok() && $CALL == 0;
  }
$METHODS
 private:
  struct Destroy {
    void operator()(@_context* context) const { @_destroy(context); }
  };

  std::unique_ptr<@_context, Destroy> context_;
$MEMBERS};
#endif

#endif
)";

constexpr const char* kStateMethods = R"(
  void reset() { @_reset(context_.get()); }
  void get_state(void* state) const { @_get_state(context_.get(), state); }
  void set_state(const void* state) { @_set_state(context_.get(), state); }
)";

std::string CppType(DType dtype) {
  if (IsComplex(dtype)) return "std::complex<" + CppType(RealDType(dtype)) + ">";
  if (dtype == DType::kBool) return "bool";
  if (dtype == DType::kFloat32) return "float";
  if (dtype == DType::kFloat64) return "double";
  return IsInteger(dtype) ? Cat("std::", dtype, "_t") : "std::uint16_t";
}

std::string Described(const Port& port) {
  std::vector<std::string> dims;
  for (int64_t dim : port.dims)
    dims.push_back(dims.empty() && port.is_batched ? "batch" : Cat(dim));
  return Cat("/* ", Quoted(port.name), ": ", port.dtype, "[", absl::StrJoin(dims, ", "), "] */\n");
}

std::string Constants(const std::string& prefix, const std::vector<Port>& ports, bool is_state) {
  std::string text = Cat("\n#define ", prefix, "_COUNT ", ports.size(), "\n");
  for (size_t index = 0; index < ports.size(); ++index) {
    const Port& port = ports[index];
    const auto define = [&](const char* suffix, const auto& value) {
      text += Cat("#define ", prefix, "_", absl::AsciiStrToUpper(port.identifier), "_", suffix, " ",
                  value, "\n");
    };
    text += "\n" + Described(port);
    define("NAME", Quoted(port.name));
    define(is_state ? "OFFSET" : "INDEX", is_state ? port.state_offset : index);
    define("RANK", port.dims.size());
    if (!port.dims.empty()) define("SHAPE", "{" + absl::StrJoin(port.dims, ", ") + "}");
    define("SIZE",
           Cat(port.size(), port.is_batched ? " /* Elements per row of the batch. */" : ""));
    define("BYTES", port.bytes());
  }
  return text;
}

// The parts of the class that one kind of port adds.
struct Accessors {
  std::string pointers;
  std::string methods;
  std::string members;
};

Accessors AccessorsOf(const std::string& kind, const std::vector<Port>& ports) {
  Accessors parts;
  for (const Port& port : ports) {
    const std::string name = kind + "_" + port.identifier;
    const std::string type = CppType(port.dtype);
    const bool is_output = kind == "output";
    parts.pointers += name + "_.get(), ";
    parts.methods += Cat("\n  ", Described(port), is_output ? "  const " : "  ", type, "* ", name,
                         is_output ? "() const" : "()", " { return ", name, "_.get(); }\n");
    parts.members += Cat("  std::unique_ptr<", type, "[]> ", name, "_{new ", type, "[",
                         port.is_batched ? "most_rows_ * " : "", port.size(), "]()};\n");
  }
  return parts;
}

std::string Class(const Interface& library) {
  const Accessors in = AccessorsOf("input", library.inputs);
  const Accessors out = AccessorsOf("output", library.outputs);
  const bool batched = library.dynamic_batch;
  const auto named = [&](const char* text) {
    return absl::StrReplaceAll(text, {{"@", library.name}});
  };
  // One pass, so that nothing in a user's name is taken for a marker.
  return absl::StrReplaceAll(
      kClass,
      {{"@", library.name},
       {"$BATCH_PARAMETER", batched ? "size_t most_rows, " : ""},
       {"$BATCH_ARGUMENT", batched ? "most_rows, " : ""},
       {"$BATCH_INITIALIZER", batched ? " : most_rows_(most_rows)" : ""},
       {"$RUN",
        batched
            ? "  /* Also false for more rows than the buffers hold. */\n  bool run(size_t rows) {"
            : "  bool run() {"},
       {"$CALL", named(batched ? "rows <= most_rows_ &&\n           @_run_batch(context_.get(), "
                                 "rows, inputs, outputs)"
                               : "@_run(context_.get(), inputs, outputs)")},
       {"$INPUTS", in.pointers},
       {"$OUTPUTS", out.pointers},
       {"$METHODS", in.methods + out.methods + (library.state.empty() ? "" : named(kStateMethods))},
       {"$MEMBERS", (batched ? "  size_t most_rows_;\n" : "") + in.members + out.members}});
}

}  // namespace

std::string Header(const Interface& library) {
  const std::string prefix = absl::AsciiStrToUpper(library.name);
  const std::string target = Cat(library.triple, " (", absl::StrJoin(library.levels, ", "), ")");
  const auto filled = [&](const char* text) {
    return absl::StrReplaceAll(text,
                               {{"@", library.name}, {"$TARGET", target}, {"$_", prefix + "_"}});
  };
  std::string text = filled(kStart) + Constants(prefix + "_INPUT", library.inputs, false) +
                     Constants(prefix + "_OUTPUT", library.outputs, false);
  if (!library.state.empty()) {
    text += Cat("\n#define ", prefix, "_STATE_BYTES ", library.state_bytes,
                Constants(prefix + "_STATE", library.state, true));
  }
  text += filled(kFunctions);
  if (library.is_gpu) text += kGpuNote;
  if (library.dynamic_batch) text += filled(kBatchFunctions);
  if (!library.state.empty()) text += filled(kStateFunctions);
  return text + Class(library);
}

}  // namespace tracefuse::aot
