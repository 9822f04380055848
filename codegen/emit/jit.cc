#include "codegen/emit/jit.h"

#include "codegen/emit/headroom.h"
#include "codegen/emit/lower.h"
#include "graph/base/status.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

namespace tracefuse::ir {
namespace {

absl::Status ToStatus(llvm::Error error) {
  return absl::InternalError("generated code could not be loaded: " +
                             llvm::toString(std::move(error)));
}

}  // namespace

absl::StatusOr<LoadedCode> LoadObjects(const std::vector<std::string>& objects,
                                       const std::vector<std::string>& names,
                                       const std::map<std::string, void*>& imports) {
  if (names.empty()) return LoadedCode();
  TRACEFUSE_RETURN_IF_ERROR(CheckHeadroom());
  InitializeLlvm();
  // The platform runs static initialisers, which kernels don't have.
  auto jit = llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create();
  if (!jit) return ToStatus(jit.takeError());
  for (const auto& [name, address] : imports) {
    llvm::cantFail((*jit)->getMainJITDylib().define(llvm::orc::absoluteSymbols(
        {{(*jit)->mangleAndIntern(name),
          {llvm::orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported}}})));
  }
  for (const std::string& object : objects) {
    if (llvm::Error error = (*jit)->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object))) {
      return ToStatus(std::move(error));
    }
  }
  LoadedCode code;
  for (const std::string& name : names) {
    llvm::Expected<llvm::orc::ExecutorAddr> address = (*jit)->lookup(name);
    if (!address) return ToStatus(address.takeError());
    code.addresses.push_back(address->toPtr<void*>());
  }
  code.owner = std::move(*jit);
  return code;
}

}  // namespace tracefuse::ir
