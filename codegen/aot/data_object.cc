// An ELF object with one section of data and one symbol.
#include <cstring>

#include "codegen/aot/objects.h"
#include "llvm/BinaryFormat/ELF.h"

namespace tracefuse::aot {
namespace {

using namespace llvm::ELF;  // NOLINT(google-build-using-namespace)

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

std::pair<std::string, std::string> DataObjectHeadAndTail(const std::string& symbol, uint64_t bytes,
                                                          const plan::Target& target) {
  enum Section : uint8_t { kNull, kData, kSymbols, kNames, kStackNote, kCount };
  std::string names(1, '\0');
  const auto name = [&](const std::string& text) {
    const auto offset = static_cast<Elf64_Word>(names.size());
    names += text + '\0';
    return offset;
  };
  // The linker puts a "large" section last, so that weights do not push other data out of reach.
  const uint64_t data_flags = SHF_ALLOC | (target.IsX86() ? uint64_t{SHF_X86_64_LARGE} : 0);
  const Elf64_Sym symbols[] = {
      {}, {name(symbol), STB_GLOBAL << 4 | STT_OBJECT, STV_HIDDEN, kData, 0, bytes}};
  const uint64_t headers_at = kDataObjectHeadBytes + bytes;
  const uint64_t symbols_at = headers_at + kCount * sizeof(Elf64_Shdr);
  Elf64_Shdr sections[kCount] = {
      {},
      {name(target.IsX86() ? ".lrodata" : ".rodata"), SHT_PROGBITS, data_flags, 0,
       kDataObjectHeadBytes, bytes, 0, 0, TRACEFUSE_ALIGNMENT, 0},
      {name(".symtab"), SHT_SYMTAB, 0, 0, symbols_at, sizeof symbols, kNames, 1, 8,
       sizeof(Elf64_Sym)},
      {name(".strtab"), SHT_STRTAB, 0, 0, symbols_at + sizeof symbols, 0, 0, 0, 1, 0},
      {name(".note.GNU-stack"), SHT_PROGBITS, 0, 0, headers_at, 0, 0, 0, 1, 0}};
  sections[kNames].sh_size = names.size();

  Elf64_Ehdr header{};
  static_assert(sizeof header == kDataObjectHeadBytes);
  std::memcpy(header.e_ident, ElfMagic, 4);
  header.e_ident[EI_CLASS] = ELFCLASS64;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_ident[EI_VERSION] = EV_CURRENT;
  header.e_type = ET_REL;
  header.e_machine = target.IsX86() ? EM_X86_64 : EM_AARCH64;
  header.e_version = EV_CURRENT;
  header.e_shoff = headers_at;
  header.e_ehsize = sizeof header;
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = kCount;
  header.e_shstrndx = kNames;
  return {BytesOf(header), BytesOf(sections) + BytesOf(symbols) + names};
}

}  // namespace tracefuse::aot
