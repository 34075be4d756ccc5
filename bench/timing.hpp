// One rank's part in timing and checking a sweep of sizes.
#pragma once

#include "bench/participant.hpp"

namespace lockstep::bench {

struct Sweep : Setup {
  Collective collective{};
  std::vector<Bytes> sizes;
  int iterations = 0;  ///< 0 for a number that suits the size
  int warmups = 3;
  bool in_place = false;
  bool uneven = false;  ///< for putsignal
};

/// One size's result. It is the same on every rank, and holds no pointers, so it can be sent.
struct Timing {
  Bytes bytes;
  Time time{};  ///< of one call, on the slowest rank
  std::uint64_t wrong = 0;
  int ranks = 0;
  int nodes = 0;
  std::optional<Choice> choice;  ///< known only for Lockstep itself
  runtime::Name device;
};

using TimingSink = std::function<void(const Timing&)>;

/// Collective over `mesh`, which carries control messages only. `local_rank` picks the GPU.
void time_sweep(const Sweep& sweep, const Library& library, runtime::Mesh& mesh, int local_rank,
                const TimingSink& sink);

}  // namespace lockstep::bench
