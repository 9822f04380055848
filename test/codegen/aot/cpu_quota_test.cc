// Reading the CPU quota, from a made-up /proc and /sys.
#include <gtest/gtest.h>

#include <map>

#include "runtime/core/pool.h"
#include "test/support/scratch.h"

namespace tracefuse::testing {
namespace {

// `files` are below /sys/fs/cgroup.
int64_t Quota(const std::string& groups, const std::map<std::string, std::string>& files) {
  const Scratch root;
  root.Write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) root.Write("sys/fs/cgroup/" + name, text + "\n");
  return tracefuse_cpu_quota(root.Path().c_str());
}

TEST(CpuQuota, IsRoundedUpToWholeCores) {
  EXPECT_EQ(Quota("0::/\n", {{"cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(Quota("0::/\n", {{"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(Quota("0::/\n", {{"cpu.max", "1000 50000"}}), 1);
}

TEST(CpuQuota, IsTheTightestOfAGroupAndItsAncestors) {
  EXPECT_EQ(Quota("0::/pods/a:b/c\n", {{"pods/cpu.max", "800000 100000"},
                                       {"pods/a:b/cpu.max", "300000 100000"},
                                       {"pods/a:b/c/cpu.max", "max 100000"},
                                       {"pods/other/cpu.max", "100000 100000"}}),
            3);
}

TEST(CpuQuota, ComesFromTheCpuControllerInVersionOne) {
  const std::string groups = "5:cpuset:/set\n4:cpuacct,cpu:/docker/1f\n3:memory:/set\n0::/\n";
  EXPECT_EQ(Quota(groups, {{"cpu/cpu.cfs_quota_us", "-1"},
                           {"cpu/set/cpu.cfs_quota_us", "1"},
                           {"cpu/set/cpu.cfs_period_us", "1"},
                           {"cpu/docker/1f/cpu.cfs_quota_us", "200000"},
                           {"cpu/docker/1f/cpu.cfs_period_us", "50000"}}),
            4);
  // A container may have its own group mounted as the top.
  EXPECT_EQ(Quota(groups, {{"cpu/cpu.cfs_quota_us", "20"}, {"cpu/cpu.cfs_period_us", "10"}}), 2);
}

TEST(CpuQuota, IsZeroWithoutALimitThatCanBeRead) {
  EXPECT_EQ(Quota("0::/\n", {{"cpu.max", "max 100000"}}), 0);
  EXPECT_EQ(Quota("0::/\n", {{"cpu.max", "100000 0"}}), 0);
  EXPECT_EQ(Quota("0::/" + std::string(9000, 'x'), {}), 0);
  EXPECT_EQ(Quota("cpu", {}), 0);
  EXPECT_EQ(Quota("", {}), 0);
}

}  // namespace
}  // namespace tracefuse::testing
