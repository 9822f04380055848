// The ES module of a WebAssembly library, and its TypeScript types.
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "codegen/aot/interface.h"
#include "graph/base/status.h"

namespace tracefuse::aot {
namespace {

constexpr const char* kModule =
#include "module.inc"
    ;

constexpr const char* kTypes = R"(// The types of $NAME.mjs, written by tracefuse.

/** Dense and row-major. The 16-bit floats are given as their bits, and a complex number as two elements. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

/** A bare array will do if at most one of the input's dims varies. */
export type Input<Data> = Data | { data: Data; shape: readonly number[] };

/** Sizes that no input's shape gives. */
export type Dims = Record<string, number>;
$PORTS
export interface Model {
  /** One call, which throws if an input is wrong or a check fails. The results are copies. */
$RUNS  /** State changes only when a call succeeds. */
  reset(): void;
  getState(): Uint8Array;
  setState(state: Uint8Array): void;
}

/** Bytes, or where to get them: a URL, or in Node a path too. */
export type Source = string | URL | ArrayBuffer | ArrayBufferView | Blob | Response | Promise<Response>;

/** Each model has its own memory and state. By default, the files lie beside the module. */
export function load(options?: { wasm?: Source | WebAssembly.Module; weights?: Source }): Promise<Model>;

/** What $NAME.json holds. */
export const manifest: Record<string, unknown>;
)";

std::string ArrayType(DType dtype) {
  dtype = RealDType(dtype);
  const int bits = 8 * SizeOf(dtype);
  if (IsFloat(dtype) && bits > 16) return Cat("Float", bits, "Array");
  const bool is_signed = IsInteger(dtype) && IsSigned(dtype);
  return Cat(bits == 64 ? "Big" : "", is_signed ? "Int" : "Uint", bits, "Array");
}

// A string literal that is also harmless inside a comment.
std::string Literal(const std::string& text) {
  const std::string json = nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true,
                                                     nlohmann::json::error_handler_t::replace);
  return absl::StrReplaceAll(json, {{"*", "\\u002a"}});
}

std::string PortTypes(const std::string& name, const char* kind, const std::vector<Port>& ports) {
  std::string text = Cat("\nexport interface ", name, " {\n");
  std::set<std::string> seen;
  for (const Port& port : ports) {
    if (!seen.insert(port.name).second) continue;
    text += Cat("  /** ", TypeText(port), " */\n  ", Literal(port.name), ": ", kind, "<",
                ArrayType(port.dtype), ">;\n");
  }
  return text + "}\n";
}

}  // namespace

std::string EsModule(const Interface& library) {
  std::set<std::string> arrays;
  for (const Entry& entry : library.entries) {
    for (const std::vector<Port>* ports : {&entry.inputs, &entry.outputs}) {
      for (const Port& port : *ports) arrays.insert(Cat(port.dtype, ": ", ArrayType(port.dtype)));
    }
  }
  // One pass, so that nothing in a user's name is taken for a marker.
  return absl::StrReplaceAll(kModule,
                             {{"$NAME", library.name},
                              {"$MANIFEST", absl::StripTrailingAsciiWhitespace(Manifest(library))},
                              {"$ARRAYS", Cat("{ ", absl::StrJoin(arrays, ", "), " }")}});
}

std::string TypeScriptTypes(const Interface& library) {
  std::string ports;
  std::string runs;
  for (const Entry& entry : library.entries) {
    const std::string suffix = entry.identifier.empty() ? "" : "_" + entry.identifier;
    ports += PortTypes("Inputs" + suffix, "Input", entry.inputs) +
             PortTypes("Outputs" + suffix, "Tensor", entry.outputs);
    const char* optional = &entry == library.entries.data() ? "?" : "";
    runs += Cat("  run(inputs: Inputs", suffix, ", options", optional, ": { ",
                suffix.empty() ? "" : Cat("entry", optional, ": ", Literal(entry.name), "; "),
                "dims?: Dims }): Outputs", suffix, ";\n");
  }
  return absl::StrReplaceAll(kTypes, {{"$NAME", library.name}, {"$PORTS", ports}, {"$RUNS", runs}});
}

}  // namespace tracefuse::aot
