// WebAssembly's loads and stores take a constant offset, but LLVM uses it only where it knows that
// the sum does not wrap round. So the accesses of a block that lie at constant distances are made
// to count from the lowest of them, which is a real address:
//
//   load p[i - 4];  load p[i + 8]    =>    q = &p[i - 4];  load q, offset 0;  load q, offset 48
#include "codegen/emit/lower.h"
#include "llvm/Analysis/AssumptionCache.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace tracefuse::ir {
namespace {

// An access is compared with only so many earlier groups, which keeps a long block quick.
constexpr size_t kMostCandidates = 32;

struct Group {
  const llvm::SCEV* first;
  std::vector<std::pair<llvm::Use*, int64_t>> addresses;  // With their distances from the first.
};

std::vector<Group> GroupAccesses(llvm::BasicBlock& block, llvm::ScalarEvolution& evolution) {
  std::vector<Group> groups;
  for (llvm::Instruction& op : block) {
    if (!llvm::isa<llvm::LoadInst, llvm::StoreInst>(op)) continue;
    llvm::Use* use = &op.getOperandUse(op.getNumOperands() - 1);
    const llvm::SCEV* address = evolution.getSCEV(*use);
    const auto joins = [&](Group& group) {
      const auto distance = evolution.computeConstantDifference(address, group.first);
      if (distance) group.addresses.emplace_back(use, distance->getSExtValue());
      return distance.has_value();
    };
    const auto recent = llvm::MutableArrayRef(groups).take_back(kMostCandidates);
    if (llvm::none_of(recent, joins)) groups.push_back({address, {{use, 0}}});
  }
  return groups;
}

void CountFromLowest(const Group& group) {
  const int64_t lowest = llvm::min_element(group.addresses, llvm::less_second())->second;
  llvm::Use& first = *group.addresses[0].first;
  llvm::IRBuilder<> builder(llvm::cast<llvm::Instruction>(first.getUser()));
  // The freeze keeps loop strength reduction from writing the sums again, without their flag.
  llvm::Value* base = builder.CreateFreeze(
      builder.CreatePtrAdd(first, llvm::ConstantInt::getSigned(builder.getInt32Ty(), lowest)));
  for (const auto& [use, distance] : group.addresses) {
    use->set(builder.CreatePtrAdd(base, builder.getInt32(distance - lowest), "",
                                  llvm::GEPNoWrapFlags::noUnsignedWrap()));
  }
}

}  // namespace

void UseWasmOffsets(llvm::Module& module) {
  const llvm::TargetLibraryInfoImpl known(module.getTargetTriple());
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    llvm::TargetLibraryInfo library(known);
    llvm::AssumptionCache assumptions(function);
    llvm::DominatorTree dominators(function);
    llvm::LoopInfo loops(dominators);
    llvm::ScalarEvolution evolution(function, library, assumptions, dominators, loops);
    for (llvm::BasicBlock& block : function) {
      for (const Group& group : GroupAccesses(block, evolution)) {
        if (group.addresses.size() > 1) CountFromLowest(group);
      }
    }
  }
}

}  // namespace tracefuse::ir
