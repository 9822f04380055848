// The controls of a stand-in for libcuda.so.1. It runs no kernel: it holds each call against the
// driver API's rules, and can fail any of them.
#pragma once

#include <string>
#include <utility>
#include <vector>

struct StandIn {
  int failing_call = -1;  // Counted from 0.
  std::string failing_name;
  int failure = 999;
  int compute_capability = 9;
  int device_count = 2;
  int failing_times = -1;  // How often the call with that name fails. -1 for always.
  std::string jit_log;     // What a module that fails to load leaves in the log.

  std::vector<std::string> calls;
  std::vector<std::string> complaints;
  std::vector<std::string> modules;             // The PTX that was loaded.
  std::vector<size_t> uploads;                  // The bytes of each copy to the device.
  std::vector<std::pair<void*, void*>> orders;  // The second stream was made to wait for the first.
  int device = -1;                              // That of the last context.
};

extern "C" {
StandIn* StandInControls();
// Handles that have not been released, and contexts that are still current.
int StandInLeaks();
// As another part of the program would get them. The first gives memory on that device.
char* StandInAllocate(size_t bytes, int device);
void* StandInStream();
void StandInRelease(void* handle);
}
