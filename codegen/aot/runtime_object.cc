// Gives the embedded bitcode of runtime/core a model's tables and a model's name.
#include "absl/strings/str_join.h"
#include "codegen/aot/objects.h"
#include "codegen/emit/headroom.h"
#include "graph/base/size.h"
#include "graph/base/status.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"
#include "runtime/core/library.h"

namespace tracefuse::aot {
namespace {

using llvm::Constant;

// Writes the structs of runtime/core as constants, field by field.
class TableWriter {
 public:
  explicit TableWriter(llvm::Module& module) : module_(module), context_(module.getContext()) {}

  Constant* Library(const Interface& library, const Contents& contents) {
    std::vector<Constant*> kernels;
    for (const std::string& symbol : contents.kernel_symbols) {
      if (!library.is_gpu) kernels.push_back(Kernel(symbol));
    }
    Constant* kernel_table = Global(Struct(kernels));
    std::vector<Constant*> variants;
    for (const Variant& variant : contents.variants) {
      variants.push_back(Struct(
          {Program(variant.tables, kernel_table), Word(variant.cpu_features), Word(variant.batch),
           Array(std::vector(variant.bounds.begin(), variant.bounds.end())), Word(variant.entry)}));
    }
    std::vector<Constant*> entries;
    for (const Entry& entry : library.entries) entries.push_back(Describe(entry));
    static_assert(sizeof(tracefuse_library) == 16 * sizeof(int64_t));
    Constant* variant_table = Global(Struct(variants));
    Constant* null = Constant::getNullValue(kernel_table->getType());
    return Struct({variant_table, Global(Struct(entries)), Text(contents.initial_state),
                   contents.constants_symbol.empty() ? null : External(contents.constants_symbol),
                   Text(library.weights_file),
                   Text("this CPU is too old: the library was compiled for " +
                        absl::StrJoin(library.levels, " or ")),
                   library.is_gpu ? Gpu(library, contents, variant_table) : null,
                   Word(variants.size()), Word(entries.size()), Word(contents.initial_state.size()),
                   Word(library.state_bytes), Word(library.seed_offset),
                   Word(contents.constant_bytes), Word(contents.checksum),
                   Word(TableWords(library)), Word(library.platform->has_system)});
  }

 private:
  Constant* Describe(const Entry& entry) {
    std::vector<int64_t> ports;
    for (const std::vector<Port>* side : {&entry.inputs, &entry.outputs}) {
      for (const Port& port : *side) ports.push_back(port.is_batched ? port.bytes() : 0);
    }
    ports.insert(ports.end(), entry.state_offsets.begin(), entry.state_offsets.end());
    std::vector<int64_t> shapes;
    std::vector<int64_t> starts = {0};
    const Dims& sizes = entry.output_sizes;
    for (const Port& port : entry.outputs) {
      for (const int64_t dim : port.dims)
        shapes.push_back(Varies(dim) ? ~(std::ranges::find(sizes, dim) - sizes.begin()) : dim);
      starts.push_back(std::ssize(shapes));
    }
    static_assert(sizeof(tracefuse_entry) == 8 * sizeof(int64_t));
    return Struct({Array(ports), Array(shapes), Array(starts), Word(entry.inputs.size()),
                   Word(entry.outputs.size()), Word(entry.dims.size()), Word(sizes.size()),
                   Word(entry.state_offsets.size())});
  }

  Constant* Gpu(const Interface& library, const Contents& contents, Constant* variant_table) {
    const auto modules =
        llvm::map_to_vector(contents.ptx, [&](const std::string& text) { return Text(text); });
    std::vector<Constant*> kernels;
    for (const auto& [symbol, placement] :
         llvm::zip(contents.kernel_symbols, contents.placements)) {
      kernels.push_back(
          Struct({modules[placement.object], Text(symbol), Word(placement.shared_bytes)}));
    }
    std::vector<Constant*> programs;
    for (const Variant& variant : contents.variants) {
      Constant* program =
          llvm::ConstantExpr::getGetElementPtr(llvm::Type::getInt8Ty(context_), variant_table,
                                               Word(programs.size() * sizeof(tracefuse_variant)));
      const Tables& tables = variant.tables;
      static_assert(sizeof(tracefuse_gpu_program) == 7 * sizeof(int64_t));
      programs.push_back(
          Struct({program, Array(tables.port_bytes), Array(tables.varying_dims),
                  Word(tables.varying_dims.size()), Word(tables.input_count),
                  Word(tables.state_count), Word(tables.port_bytes.size() - tables.input_count)}));
    }
    const auto function = [&](const char* name) {
      return module_.getFunction(Cat("tracefuse_gpu_", name));
    };
    static_assert(sizeof(tracefuse_library_gpu) == 11 * sizeof(int64_t));
    return Global(Struct({function("open"), function("run"), function("state"),
                          function("move_state"), function("close"), Global(Struct(kernels)),
                          Global(Struct(programs)), Word(kernels.size()), Word(programs.size()),
                          Word(contents.constant_bytes), Word(library.state_bytes)}));
  }

  Constant* Program(const Tables& tables, Constant* kernels) {
    static_assert(sizeof(tracefuse_program) == 10 * sizeof(int64_t));
    const tracefuse_program& sizes = tables.sizes;
    Constant* print = sizes.print != nullptr ? module_.getFunction("tracefuse_print")
                                             : Constant::getNullValue(kernels->getType());
    return Struct({Array(tables.steps), Array(tables.operands), kernels, Text(tables.messages),
                   print, Word(sizes.step_count), Word(sizes.most_operands),
                   Word(sizes.arena_bytes), Word(sizes.scratch_bytes), Word(sizes.is_parallel)});
  }

  Constant* Word(uint64_t value) {
    return llvm::ConstantInt::get(context_, llvm::APInt(64, value));
  }
  Constant* Struct(llvm::ArrayRef<Constant*> fields) {
    return llvm::ConstantStruct::getAnon(context_, fields);
  }
  Constant* Global(Constant* value) {
    auto* global = new llvm::GlobalVariable(module_, value->getType(), /*isConstant=*/true,
                                            llvm::GlobalValue::PrivateLinkage, value);
    global->setAlignment(llvm::Align(sizeof(int64_t)));
    return global;
  }
  Constant* Text(llvm::StringRef text) {
    return Global(llvm::ConstantDataArray::getString(context_, text));
  }
  template <typename T>
  Constant* Array(const std::vector<T>& rows) {
    return Text({reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(T)});
  }
  // The reference makes the symbol hidden in whatever the object is linked into.
  static Constant* Hidden(llvm::GlobalValue* global) {
    global->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return global;
  }
  Constant* External(const std::string& symbol) {
    return Hidden(module_.getOrInsertGlobal(symbol, llvm::Type::getInt8Ty(context_)));
  }
  // WebAssembly's linker checks a function's type, which is that of a tracefuse_kernel.
  Constant* Kernel(const std::string& symbol) {
    llvm::Type* pointer = llvm::PointerType::getUnqual(context_);
    llvm::Type* word = llvm::Type::getInt64Ty(context_);
    auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context_),
                                         {pointer, word, word, pointer}, false);
    return Hidden(
        llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, symbol, module_));
  }

  llvm::Module& module_;
  llvm::LLVMContext& context_;
};

}  // namespace

int64_t TableWords(const Interface& library) {
  size_t most = 0;
  for (const Entry& entry : library.entries) {
    // Besides the caller's ports, a program has the dims, the sizes, and the state on both sides.
    size_t words = entry.inputs.size() + entry.outputs.size() + 2 + 2 * entry.state_offsets.size();
    for (const Port& port : entry.outputs) words += port.dims.size();
    most = std::max(most, words);
  }
  return static_cast<int64_t>(most);
}

absl::StatusOr<std::string> RuntimeObject(const Interface& library, const Contents& contents,
                                          const plan::Target& target) {
  // LLVM holds a few copies of the tables.
  TRACEFUSE_RETURN_IF_ERROR(CheckHeadroom(kLlvmHeadroomBytes + 6 * contents.initial_state.size()));
  llvm::LLVMContext context;
  TRACEFUSE_ASSIGN_OR_RETURN(const auto loaded, ir::LoadRuntime(target.runtime, context));
  llvm::Module& module = *loaded;
  llvm::cantFail(module.materializeAll());

  llvm::GlobalVariable* declared = module.getGlobalVariable("tracefuse_model");
  Constant* tables = TableWriter(module).Library(library, contents);
  declared->replaceInitializer(tables);
  for (llvm::GlobalObject& object : module.global_objects()) {
    if (object.isDeclaration() || object.hasPrivateLinkage()) continue;
    object.setLinkage(llvm::GlobalValue::InternalLinkage);
    object.setName("core." + object.getName().str());
  }
  for (const std::string& suffix : library.Functions()) {
    const std::string name = library.name + "_" + suffix;
    if (module.getNamedValue(name) != nullptr) {
      return InvalidArgument("the name '", library.name, "' would hide the C library's ", name);
    }
    llvm::Function* function = module.getFunction("core.model_" + suffix);
    function->setName(name);
    function->setLinkage(llvm::GlobalValue::ExternalLinkage);
  }
  // Each function keeps the oldest instruction set, which it was compiled with. Folding the tables
  // in removes what this model does not use, with its imports.
  return ir::Compile(module, target, "globaldce,function(instsimplify,simplifycfg),globaldce",
                     ir::Output::kObject);
}

}  // namespace tracefuse::aot
