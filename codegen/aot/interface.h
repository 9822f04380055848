// What a library shows to its users, and the text files that say so.
#pragma once

#include <string>
#include <vector>

#include "codegen/aot/platforms/platform.h"
#include "graph/base/size.h"
#include "graph/base/tensor.h"

namespace tracefuse::aot {

// An input, an output or a piece of state.
struct Port {
  std::string name;        // The user's text.
  std::string identifier;  // Valid in C, in lower case, and unique among the ports of its kind.
  DType dtype = DType::kInvalid;
  Dims dims;  // For a batch of one. They may vary.
  bool is_batched = false;
  int64_t state_offset = 0;

  // These two are the most that it can have.
  int64_t size() const { return ElementCount(Bounds(dims)); }
  int64_t bytes() const { return size() * SizeOf(dtype); }
};

// One of the functions that a library computes.
struct Entry {
  std::string name;
  std::string identifier;  // As a port's. Empty if there is no other entry.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> dims;  // Those that the caller gives, each as a port with that one dim.
  Dims output_sizes;       // The outputs' dims that vary, each once.
  Dims state_offsets;      // Of the pieces that it uses.
};

struct Interface {
  std::string name;
  const Platform* platform = nullptr;
  std::vector<std::string> levels;
  std::vector<Entry> entries;
  std::vector<Port> state;
  int64_t state_bytes = 0;
  int64_t seed_offset = -1;  // Of the seed that the operating system gives, if the state has one.
  bool dynamic_batch = false;
  bool is_gpu = false;
  std::string weights_file;  // Empty if the weights are in the library.
  int64_t arena_bytes = 0;   // What one thread's context needs of a caller.

  bool reports_shapes() const;
  // The exported functions, without the library's name: "create", "run" and so on.
  std::vector<std::string> Functions() const;
  // The same with it.
  std::vector<std::string> Exports() const;
  // The name of one of the platform's files, or nothing if it has no such file.
  std::string File(const char* Platform::* kind) const;
  // Whether a C program can link the shared library.
  bool has_shared_library() const {
    return *platform->shared_library != '\0' && *platform->script == '\0';
  }
  // What it must link beside the static one, with a space before each flag.
  std::string LinkFlags() const {
    return platform->link_flags + std::string(is_gpu ? " -ldl" : "");
  }
};

// Fills in the identifiers.
void NamePorts(std::vector<Port>& ports);
// A C string literal of any bytes, which is also harmless inside a comment.
std::string Quoted(const std::string& text);

// Such as "float32[batch, 3]", which is harmless there too.
std::string TypeText(const Port& port);

std::string Header(const Interface& library);
std::string Manifest(const Interface& library);
std::string CMakeConfig(const Interface& library);
std::string PkgConfig(const Interface& library);
std::string EsModule(const Interface& library);
std::string TypeScriptTypes(const Interface& library);
// A C program that checks one call against `outputs`, and times more.
std::string SelfTest(const Interface& library, const std::vector<Tensor>& inputs, DimsView sizes,
                     const std::vector<Tensor>& outputs);
// How every such program begins.
std::string SelfTestOpening(const Interface& library);

}  // namespace tracefuse::aot
