// The controls of a stand-in for libcuda.so.1. It runs no kernel: it holds each call against the
// driver API's rules, and can fail any of them.
#pragma once

#include <string>
#include <vector>

struct StandIn {
  int failing_call = -1;  // Counted from 0.
  std::string failing_name;
  int failure = 999;
  int compute_capability = 9;

  std::vector<std::string> calls;
  std::vector<std::string> complaints;
  std::vector<std::string> modules;  // The PTX that was loaded.
};

extern "C" {
StandIn* StandInControls();
// Handles that have not been released, and contexts that are still current.
int StandInLeaks();
}
