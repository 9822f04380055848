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
 * Link $LINK. Functions that return an int give 0 on success. */
#ifndef TRACEFUSE_MODEL_@_H
#define TRACEFUSE_MODEL_@_H

#include <stddef.h>
#include <stdint.h>
)";

constexpr const char* kFunctions = R"(
#ifdef __cplusplus
extern "C" {
#endif

struct tracefuse_pool;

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
  const void* weights;      /* Or that file's bytes, aligned to 64, which must outlive the context. */
  size_t weights_bytes;
  struct tracefuse_pool* pool; /* Another context's threads, to use instead of `threads` new ones. */
  uint64_t seed; /* For random ops that have none. By default, the operating system gives one. */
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

constexpr const char* kPoolFunctions = R"(
/* The context's threads, or NULL if it has none, for `pool` in the options of this or another model.
 * They last until the last context that uses them is destroyed. A call that finds them busy runs
 * on its caller's thread alone, with the same results. */
struct tracefuse_pool* @_pool(const @_context* context);
)";

constexpr const char* kNoSystemNote = R"(
/* This library needs no operating system, and calls only memcpy and memset. It has one thread and no
 * heap, so create a context with @_create_with. Its arena then holds the context and the state too. */
#define $_ARENA_BYTES $ARENA
)";

constexpr const char* kGpuNote = R"(
/* This library runs on a CUDA device, and loads libcuda.so.1 itself (link with -ldl). Each context
 * keeps its own weights, state and arena there, and ignores `threads` and `arena`. An input or output
 * may be in that device's memory. If it is aligned to 16 bytes, it is used where it is. */

/* As @_create_with, which takes the device with the index 0. */
int @_create_on(int device, const @_options* options, @_context** context);

/* Until this is called, a call with a buffer on the device first waits for all other work there, and
 * its outputs are complete when it returns. From then on, its work is ordered within this CUstream or
 * cudaStream_t (NULL is the legacy default stream), and it may return as soon as it cannot fail,
 * unless an output is in the host's memory. Inputs in the host's memory are read before it returns. */
void @_set_stream(@_context* context, void* stream);
)";

constexpr const char* kBatchFunctions = R"(
/* As @_run, which runs a batch of one. Each batched buffer holds `batch` times its _SIZE. */
int @_run_batch(@_context* context, size_t batch, const void* const* inputs, void* const* outputs);
)";

constexpr const char* kSizedFunctions = R"(
/* Takes the place of @_run. `dims` holds the size of each dim, at its _INDEX, and a size out of
 * range fails the call. Each input is dense at these sizes. */
int @_run_sized(@_context* context, const int64_t* dims, const void* const* inputs, void* const* outputs);
)";

constexpr const char* kEntryFunctions = R"(
/* Runs the $_ENTRY that is given. `dims` holds the size of each of its dims, at its _INDEX, or is NULL
 * if it has none. The entries share the state. @_run runs the first. */
int @_run_entry(@_context* context, int entry, const int64_t* dims, const void* const* inputs,
    void* const* outputs);
)";

constexpr const char* kShapeFunctions = R"(
/* The output's _RANK dims in the last call that succeeded. Where they vary, _SHAPE, _SIZE and
 * _BYTES are the largest, and the result is dense from the start of a buffer that large. */
const int64_t* @_output_shape(const @_context* context, int output);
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
#endif

#if defined(__cplusplus) && __STDC_HOSTED__
#include <complex>
#include <cstdint>
#include <memory>

/* A context with a buffer for each input and output: fill the inputs, run, and read the outputs.
 * The 16-bit floats are given as their bits. */
class @_model {
 public:
  explicit @_model($BATCH_PARAMETERint threads = 0)
      : @_model($BATCH_ARGUMENT@_options{threads, 0, nullptr, 0, nullptr, nullptr, 0, nullptr, 0}) {}
  explicit @_model($BATCH_PARAMETERconst @_options& options)$BATCH_INITIALIZER {
    @_context* context = nullptr;
    if (@_create_with(&options, &context) == 0) context_.reset(context);
  }

  /* False if the context could not be created. error() then says why. */
  bool ok() const { return context_ != nullptr; }
  const char* error() const { return @_error(context_.get()); }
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

constexpr const char* kGpuMethods = R"(
  /* For calls with buffers of your own, such as those on the device. */
  @_context* context() { return context_.get(); }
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
  return Cat("/* ", Quoted(port.name), ": ", TypeText(port), " */\n");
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
    if (!port.dims.empty()) define("SHAPE", "{" + absl::StrJoin(Bounds(port.dims), ", ") + "}");
    define("SIZE",
           Cat(port.size(), port.is_batched ? " /* Elements per row of the batch. */" : ""));
    define("BYTES", port.bytes());
  }
  return text;
}

std::string DimConstants(const std::string& prefix, const std::vector<Port>& dims) {
  std::string text = Cat("\n#define ", prefix, "_COUNT ", dims.size(), "\n");
  for (const Port& dim : dims) {
    const std::string start = Cat("#define ", prefix, "_", absl::AsciiStrToUpper(dim.identifier));
    text += Cat("\n/* ", Quoted(dim.name), " */\n", start, "_INDEX ", &dim - dims.data(), "\n",
                start, "_MIN ", Least(dim.dims[0]), "\n", start, "_MAX ", dim.size(), "\n");
  }
  return text;
}

// The parts of the class that one kind of port adds.
struct Accessors {
  std::string pointers;
  std::string methods;
  std::string members;
};

Accessors AccessorsOf(const Interface& library, const Entry& entry, bool is_output) {
  const std::vector<Port>& ports = is_output ? entry.outputs : entry.inputs;
  Accessors parts;
  for (const Port& port : ports) {
    const std::string name = Cat(entry.identifier, entry.identifier.empty() ? "" : "_",
                                 is_output ? "output_" : "input_", port.identifier);
    const std::string type = CppType(port.dtype);
    parts.pointers += name + "_.get(), ";
    parts.methods += Cat("\n  ", Described(port), is_output ? "  const " : "  ", type, "* ", name,
                         is_output ? "() const" : "()", " { return ", name, "_.get(); }\n");
    if (is_output && Varies(port.dims)) {
      parts.methods +=
          Cat("  const std::int64_t* shape_of_", name, "() const { return ", library.name,
              "_output_shape(context_.get(), ", &port - ports.data(), "); }\n");
    }
    parts.members += Cat("  std::unique_ptr<", type, "[]> ", name, "_{new ", type, "[",
                         port.is_batched ? "most_rows_ * " : "", port.size(), "]()};\n");
  }
  return parts;
}

std::string RunMethod(const Interface& library, const Entry& entry, const Accessors& in,
                      const Accessors& out) {
  const auto sizes = [&](const char* type) {
    return absl::StrJoin(entry.dims, ", ", [&](std::string* text, const Port& dim) {
      *text += Cat(type, "size_", dim.identifier);
    });
  };
  const bool is_sized = !entry.dims.empty();
  std::string note =
      is_sized ? "  /* Fill each input densely for these sizes, from its start. */\n" : "";
  std::string parameters = sizes("std::int64_t ");
  std::string call =
      library.name + (is_sized ? "_run_sized(context_.get(), dims" : "_run(context_.get()");
  if (library.dynamic_batch) {
    note = "  /* Also false for more rows than the buffers hold. */\n";
    parameters = "size_t rows";
    call =
        Cat("rows <= most_rows_ &&\n           ", library.name, "_run_batch(context_.get(), rows");
  } else if (library.entries.size() > 1) {
    call = Cat(library.name, "_run_entry(context_.get(), ", &entry - library.entries.data(),
               is_sized ? ", dims" : ", nullptr");
  }
  return Cat("\n", note, "  bool run", entry.identifier.empty() ? "" : "_", entry.identifier, "(",
             parameters, ") {\n",
             is_sized ? Cat("    const std::int64_t dims[] = {", sizes(""), "};\n") : "",
             "    const void* inputs[] = {", in.pointers, "nullptr};\n    void* outputs[] = {",
             out.pointers, "nullptr};\n    return ok() && ", call,
             ", inputs, outputs) == 0;\n  }\n");
}

std::string Class(const Interface& library) {
  const bool batched = library.dynamic_batch;
  std::string methods;
  std::string members = batched ? "  size_t most_rows_;\n" : "";
  for (const Entry& entry : library.entries) {
    const Accessors in = AccessorsOf(library, entry, false);
    const Accessors out = AccessorsOf(library, entry, true);
    methods += RunMethod(library, entry, in, out) + in.methods + out.methods;
    members += in.members + out.members;
  }
  if (library.is_gpu) methods += absl::StrReplaceAll(kGpuMethods, {{"@", library.name}});
  if (!library.state.empty()) methods += absl::StrReplaceAll(kStateMethods, {{"@", library.name}});
  // One pass, so that nothing in a user's name is taken for a marker.
  return absl::StrReplaceAll(kClass,
                             {{"@", library.name},
                              {"$BATCH_PARAMETER", batched ? "size_t most_rows, " : ""},
                              {"$BATCH_ARGUMENT", batched ? "most_rows, " : ""},
                              {"$BATCH_INITIALIZER", batched ? " : most_rows_(most_rows)" : ""},
                              {"$METHODS", methods},
                              {"$MEMBERS", members}});
}

}  // namespace

std::string Header(const Interface& library) {
  const std::string prefix = absl::AsciiStrToUpper(library.name);
  const std::string target =
      Cat(library.platform->triple, " (", absl::StrJoin(library.levels, ", "), ")");
  const std::string imports = library.File(&Platform::import_library);
  std::string link = library.File(&Platform::static_library);
  if (!library.LinkFlags().empty()) link += " with" + library.LinkFlags();
  if (library.has_shared_library())
    link += ", or " + (imports.empty() ? library.File(&Platform::shared_library) : imports);
  const auto filled = [&](const char* text) {
    return absl::StrReplaceAll(text, {{"@", library.name},
                                      {"$TARGET", target},
                                      {"$LINK", link},
                                      {"$ARENA", Cat(library.arena_bytes)},
                                      {"$_", prefix + "_"}});
  };
  std::string text = filled(kStart);
  for (const Entry& entry : library.entries) {
    const std::string name = absl::AsciiStrToUpper(entry.identifier);
    const std::string start = name.empty() ? prefix : Cat(prefix, "_", name);
    if (!name.empty())
      text += Cat("\n/* The entry ", Quoted(entry.name), " */\n#define ", prefix, "_ENTRY_", name,
                  " ", &entry - library.entries.data(), "\n");
    text += Constants(start + "_INPUT", entry.inputs, false) +
            Constants(start + "_OUTPUT", entry.outputs, false);
    if (!entry.dims.empty()) text += DimConstants(start + "_DIM", entry.dims);
  }
  if (!library.state.empty()) {
    text += Cat("\n#define ", prefix, "_STATE_BYTES ", library.state_bytes,
                Constants(prefix + "_STATE", library.state, true));
  }
  text += filled(kFunctions);
  if (library.platform->has_threads) text += filled(kPoolFunctions);
  if (!library.platform->has_system) text += filled(kNoSystemNote);
  if (library.is_gpu) text += filled(kGpuNote);
  if (library.dynamic_batch) text += filled(kBatchFunctions);
  if (!library.entries[0].dims.empty()) text += filled(kSizedFunctions);
  if (library.entries.size() > 1) text += filled(kEntryFunctions);
  if (library.reports_shapes()) text += filled(kShapeFunctions);
  if (!library.state.empty()) text += filled(kStateFunctions);
  return text + Class(library);
}

}  // namespace tracefuse::aot
