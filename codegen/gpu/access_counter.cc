#include "codegen/gpu/access_counter.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "codegen/plan/gpu_model.h"

namespace tracefuse::gpu {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;
constexpr int kSectorBytes = 32;

// The banks serve 128 bytes at a time: the whole warp, or a half or a quarter of it if its accesses
// are wider. Each further word in one bank takes another pass, and equal words are broadcast.
int64_t BankConflicts(const std::vector<Access>& request) {
  const int lanes_at_once = kBanks * kBankBytes / std::max(request[0].bytes, kBankBytes);
  std::map<int, std::array<std::set<uintptr_t>, kBanks>> phases;
  for (const Access& access : request) {
    for (int at = 0; at < access.bytes; at += kBankBytes) {
      const uintptr_t word = (access.address + at) / kBankBytes;
      phases[access.lane / lanes_at_once][word % kBanks].insert(word);
    }
  }
  int64_t conflicts = 0;
  for (const auto& [phase, banks] : phases)
    conflicts += std::ssize(std::ranges::max(banks, {}, &std::set<uintptr_t>::size)) - 1;
  return conflicts;
}

void CountSectors(const std::vector<Access>& request, GpuCounts::Traffic& traffic) {
  std::set<uintptr_t> addresses;
  std::set<uintptr_t> sectors;
  for (const Access& access : request) {
    addresses.insert(access.address);
    sectors.insert(access.address / kSectorBytes);
  }
  ++traffic.requests;
  traffic.sectors += std::ssize(sectors);
  traffic.least_sectors += plan::CeilDiv(std::ssize(addresses) * request[0].bytes, kSectorBytes);
}

}  // namespace

void CountRequests(const std::vector<Access>& accesses, GpuCounts& counts) {
  // One instruction may both read global memory and write shared memory.
  using Site = std::pair<const void*, bool>;
  std::map<Site, std::array<size_t, plan::kGpuWarpThreads>> runs;
  std::map<std::pair<Site, size_t>, std::vector<Access>> requests;
  for (const Access& access : accesses) {
    const Site site{access.instruction, access.is_shared};
    requests[{site, runs[site][access.lane]++}].push_back(access);
  }
  for (const auto& [key, request] : requests) {
    if (request[0].is_shared) {
      ++counts.shared_requests;
      counts.bank_conflicts += BankConflicts(request);
    } else {
      CountSectors(request, request[0].is_store ? counts.stores : counts.loads);
    }
  }
}

}  // namespace tracefuse::gpu
