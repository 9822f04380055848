// ELF, for Linux and for processors without a system.
#include "llvm/BinaryFormat/ELF.h"

#include <cstring>
#include <map>

#include "absl/strings/str_split.h"
#include "codegen/aot/platforms/format.h"
#include "codegen/emit/lower.h"
#include "graph/base/status.h"
#include "llvm/IR/Module.h"
#include "runtime/core/program.h"

namespace tracefuse::aot {
namespace {

using namespace llvm::ELF;  // NOLINT(google-build-using-namespace)

template <typename Header, typename Section, typename Symbol>
DataObject WrapDataAs(const std::string& name, uint64_t bytes, const plan::Target& target) {
  enum Index : uint8_t { kNull, kData, kSymbols, kNames, kStackNote, kCount };
  std::string names(1, '\0');
  const auto add_name = [&](const std::string& text) {
    const auto offset = static_cast<uint32_t>(names.size());
    names += text + '\0';
    return offset;
  };
  Symbol symbols[2] = {};
  symbols[1].st_name = add_name(name);
  symbols[1].setBindingAndType(STB_GLOBAL, STT_OBJECT);
  symbols[1].st_other = STV_HIDDEN;
  symbols[1].st_shndx = kData;
  symbols[1].st_size = bytes;

  Section sections[kCount] = {};
  const auto describe = [&](Index index, const char* title, uint32_t type, uint64_t at,
                            uint64_t size, int alignment) {
    sections[index].sh_name = add_name(title);
    sections[index].sh_type = type;
    sections[index].sh_offset = at;
    sections[index].sh_size = size;
    sections[index].sh_addralign = alignment;
  };
  const uint64_t sections_at = kMostHeadBytes + bytes;
  const uint64_t symbols_at = sections_at + sizeof sections;
  // The linker puts a "large" section last, so that weights do not push other data out of reach.
  describe(kData, target.IsX86() ? ".lrodata" : ".rodata", SHT_PROGBITS, kMostHeadBytes, bytes,
           TRACEFUSE_ALIGNMENT);
  sections[kData].sh_flags = SHF_ALLOC | (target.IsX86() ? uint64_t{SHF_X86_64_LARGE} : 0);
  describe(kSymbols, ".symtab", SHT_SYMTAB, symbols_at, sizeof symbols, alignof(Symbol));
  sections[kSymbols].sh_link = kNames;
  sections[kSymbols].sh_info = 1;
  sections[kSymbols].sh_entsize = sizeof(Symbol);
  describe(kStackNote, ".note.GNU-stack", SHT_PROGBITS, sections_at, 0, 1);
  describe(kNames, ".strtab", SHT_STRTAB, symbols_at + sizeof symbols, 0, 1);
  sections[kNames].sh_size = names.size();

  Header header{};
  std::memcpy(header.e_ident, ElfMagic, 4);
  header.e_ident[EI_CLASS] = target.IsArm32() ? ELFCLASS32 : ELFCLASS64;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_ident[EI_VERSION] = EV_CURRENT;
  header.e_type = ET_REL;
  header.e_machine = target.IsX86() ? EM_X86_64 : target.IsArm32() ? EM_ARM : EM_AARCH64;
  header.e_flags = target.IsArm32() ? uint32_t{EF_ARM_EABI_VER5} : 0;
  header.e_version = EV_CURRENT;
  header.e_shoff = sections_at;
  header.e_ehsize = sizeof header;
  header.e_shentsize = sizeof(Section);
  header.e_shnum = kCount;
  header.e_shstrndx = kNames;
  return {BytesOf(header) + std::string(kMostHeadBytes - sizeof header, '\0'),
          BytesOf(sections) + BytesOf(symbols) + names};
}

DataObject WrapData(const std::string& symbol, uint64_t bytes, const plan::Target& target) {
  return target.IsArm32() ? WrapDataAs<Elf32_Ehdr, Elf32_Shdr, Elf32_Sym>(symbol, bytes, target)
                          : WrapDataAs<Elf64_Ehdr, Elf64_Shdr, Elf64_Sym>(symbol, bytes, target);
}

absl::Status Link(const std::string& path, const std::string& soname,
                  std::vector<std::string> arguments) {
  arguments.insert(arguments.end(), {"--shared", "--soname", soname});
  return RunLld(Flavor::kElf, path, soname, arguments);
}

// A library of the platform's with empty functions, which gives each import its library and its
// symbol version. Returns its path.
absl::StatusOr<std::string> WriteStub(const std::string& library, const LinkJob& job) {
  llvm::LLVMContext context;
  llvm::Module module("stub", context);
  std::map<std::string, std::string> versions;
  for (const Imports& imports : job.library.platform->imports) {
    if (imports.library != library) continue;
    for (absl::string_view name : absl::StrSplit(imports.functions, ' ')) {
      module.appendModuleInlineAsm(
          Cat(".globl ", name, "\n.type ", name, ", %function\n", name, ": nop"));
      versions[imports.version] += Cat(name, "; ");
    }
  }
  std::string script;
  for (const auto& [version, names] : versions) script += Cat(version, " { ", names, "};\n");
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string object,
                             ir::Compile(module, job.target, "verify", ir::Output::kObject));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string object_path,
                             job.files.WriteScratch(library + ".o", object));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string script_path,
                             job.files.WriteScratch(library + ".map", script));
  const std::string path = job.files.Scratch(library + ".stub");
  TRACEFUSE_RETURN_IF_ERROR(Link(path, library, {"--version-script", script_path, object_path}));
  return path;
}

absl::Status WriteSharedLibrary(const std::string& path, const LinkJob& job) {
  std::vector<std::string> arguments = {
      "-z",          "defs",           "-z",         "now", "-z", "noexecstack",
      "--Bsymbolic", "--eh-frame-hdr", "--as-needed"};
  arguments.insert(arguments.end(), job.objects.begin(), job.objects.end());
  std::string last;
  for (const Imports& imports : job.library.platform->imports) {
    if (std::exchange(last, imports.library) == imports.library) continue;
    TRACEFUSE_ASSIGN_OR_RETURN(arguments.emplace_back(), WriteStub(last, job));
  }
  return Link(path, job.library.File(&Platform::shared_library), std::move(arguments));
}

}  // namespace

const Format kElf = {WrapData, WriteSharedLibrary};

}  // namespace tracefuse::aot
