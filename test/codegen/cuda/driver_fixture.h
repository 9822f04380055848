// What the tests against the driver's stand-in share. Their program links it, and its name is
// libcuda.so.1, so that is what the runtime finds on any machine.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>

#include "graph/primitives/primitive_ops.h"
#include "test/codegen/cuda/stand_in/stand_in.h"

namespace tracefuse {

class Driver : public ::testing::Test {
 protected:
  void SetUp() override { controls_ = {}; }
  void TearDown() override {
    std::ranges::for_each(handles_, StandInRelease);
    EXPECT_THAT(controls_.complaints, ::testing::IsEmpty());
    EXPECT_EQ(StandInLeaks(), 0);
  }

  // These last until the test ends.
  char* OnDevice(size_t bytes, int device = 0) {
    return static_cast<char*>(handles_.emplace_back(StandInAllocate(bytes, device)));
  }
  void* Stream() { return handles_.emplace_back(StandInStream()); }

  int64_t Count(const char* call) const { return std::ranges::count(controls_.calls, call); }
  // The position of the first such call.
  int64_t First(const char* call) const {
    return std::ranges::find(controls_.calls, call) - controls_.calls.begin();
  }
  void Forget() {
    controls_.calls.clear();
    controls_.uploads.clear();
    controls_.orders.clear();
  }

  StandIn& controls_ = *StandInControls();

 private:
  std::vector<void*> handles_;
};

}  // namespace tracefuse
