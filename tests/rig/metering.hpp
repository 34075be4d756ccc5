// Calls under the meter, as the library would make them on MI355X.
#pragma once

#include "tests/rig/emulated_rig.hpp"
#include "tuner/select/job.hpp"

namespace lockstep::test {

struct MeteredCall {
  Collective collective = Collective::allreduce;
  Bytes bytes;  ///< as nccl-tests counts them
  int ranks = 8;
  tuner::JobOptions options;
  bool interpreted = false;  ///< even where a short kernel could run the plan
};

struct Metered {
  Choice choice;
  emulator::Reading reading;
  std::string listing;  ///< only if it was asked for
};

/// Throws Failure if the result is wrong.
Metered meter_call(emulator::CodeObject& code, const MeteredCall& call,
                   emulator::Latencies latencies = emulator::kNominal, bool lists = false);

/// What 16 more bytes of message cost one rank, from `call` to one twice as large, in instructions
/// of a thread. The channels stay those of the smaller call.
double steady_instructions(emulator::CodeObject& code, MeteredCall call);

}  // namespace lockstep::test
