// COFF, for Windows.
#include "llvm/Object/COFF.h"

#include <filesystem>

#include "absl/strings/str_split.h"
#include "codegen/aot/platforms/format.h"
#include "graph/base/status.h"
#include "llvm/Object/COFFImportFile.h"

namespace tracefuse::aot {
namespace {

namespace COFF = llvm::COFF;

// More than any import library takes.
constexpr size_t kImportLibraryBytes = 32 << 10;

DataObject WrapData(const std::string& name, uint64_t bytes, const plan::Target& /*target*/) {
  llvm::object::coff_file_header header{};
  header.Machine = COFF::IMAGE_FILE_MACHINE_AMD64;
  header.NumberOfSections = 1;
  header.PointerToSymbolTable = kMostHeadBytes + bytes;
  header.NumberOfSymbols = 1;
  llvm::object::coff_section section{.Name = ".rdata"};
  section.SizeOfRawData = bytes;
  section.PointerToRawData = bytes > 0 ? kMostHeadBytes : 0;
  section.Characteristics = COFF::IMAGE_SCN_CNT_INITIALIZED_DATA | COFF::IMAGE_SCN_ALIGN_64BYTES |
                            COFF::IMAGE_SCN_MEM_READ;
  // The table of names begins with its own length.
  const auto names_bytes = static_cast<uint32_t>(sizeof(uint32_t) + name.size() + 1);
  llvm::object::coff_symbol16 symbol{};
  symbol.Name.Offset = {};
  symbol.Name.Offset.Offset = sizeof names_bytes;
  symbol.SectionNumber = 1;
  symbol.StorageClass = COFF::IMAGE_SYM_CLASS_EXTERNAL;
  std::string head = BytesOf(header) + BytesOf(section);
  head.resize(kMostHeadBytes);
  return {head, BytesOf(symbol) + BytesOf(names_bytes) + name + '\0'};
}

absl::Status WriteImports(const std::string& path, const std::string& dll,
                          const std::vector<std::string>& functions, const StagedFiles& files) {
  // LLVM writes this file itself, and would end the process on a full disk. So we try first.
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string trial,
                             files.WriteScratch("room", std::string(kImportLibraryBytes, ' ')));
  std::error_code ignored;
  std::filesystem::remove(trial, ignored);
  std::vector<llvm::object::COFFShortExport> exports;
  for (const std::string& function : functions) exports.emplace_back().Name = function;
  if (llvm::Error error = llvm::object::writeImportLibrary(
          dll, path, exports, COFF::IMAGE_FILE_MACHINE_AMD64, /*MinGW=*/false)) {
    return absl::UnavailableError(
        Cat("cannot write the import library of '", dll, "': ", llvm::toString(std::move(error))));
  }
  return absl::OkStatus();
}

absl::Status WriteImportLibrary(const std::string& path, const LinkJob& job) {
  return WriteImports(path, job.library.File(&Platform::shared_library), job.library.Exports(),
                      job.files);
}

absl::Status WriteDll(const std::string& path, const LinkJob& job) {
  // MinGW has its own name for the function that probes a large frame. Code for MSVC refers to
  // _fltused, and never reads it.
  std::vector<std::string> arguments = {"/dll",
                                        "/noentry",
                                        "/nodefaultlib",
                                        "/noimplib",
                                        "/machine:x64",
                                        "/Brepro",
                                        "/lldignoreenv",
                                        "/alternatename:___chkstk_ms=__chkstk",
                                        "/alternatename:_fltused=__ImageBase"};
  for (const std::string& function : job.library.Exports())
    arguments.push_back("/export:" + function);
  std::vector<std::string> inputs = job.objects;
  for (const Imports& imports : job.library.platform->imports) {
    inputs.push_back(job.files.Scratch(Cat(imports.library, ".stub")));
    TRACEFUSE_RETURN_IF_ERROR(WriteImports(inputs.back(), imports.library,
                                           absl::StrSplit(imports.functions, ' '), job.files));
  }
  // A path such as /opt/models or /debug/out would be taken for an option.
  for (const std::string& input : inputs)
    arguments.push_back(input[0] == '/' ? "/." + input : input);
  return RunLld(Flavor::kCoff, path, job.library.File(&Platform::shared_library), arguments);
}

}  // namespace

const Format kCoff = {WrapData, WriteDll, WriteImportLibrary};

}  // namespace tracefuse::aot
