// The arguments of the kernels in yardsticks.hip.
#pragma once

#include <cstdint>

namespace lockstep::benchmarks {

inline constexpr int kYardstickRanks = 8;

struct YardstickArguments {
  float* inputs[kYardstickRanks];
  float* outputs[kYardstickRanks];
  std::uint64_t* flags[kYardstickRanks];  ///< by thread block, meeting and sender
  char* inboxes[kYardstickRanks];         ///< two halves, which calls use by turns
  std::uint64_t call;                     ///< counts from 1
  int rank;
  int packs;  ///< the message, in units of 16 bytes
  int thread_blocks;
  int threads;
};

inline constexpr unsigned kInboxHalf = 1U << 20U;

}  // namespace lockstep::benchmarks
