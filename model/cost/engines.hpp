// How long copy engines take. The simulator follows these rules copy by copy, and engine_cost sums
// them.
//
// A stream needs CopyEngines::batch to start each wave, and each launch of signals. A copy waits
// for a free engine of its GPU. It holds that engine for CopyEngines::copy, and then until its
// bytes have crossed their route, with Simple's efficiency and at no more than the engine's rate.
#pragma once

#include "model/cost/cost.hpp"
#include "model/plan/call.hpp"

namespace lockstep::cost {

/// The time that an engine needs for `bytes` if no link holds it back.
inline Time engine_time(const CopyEngines& engines, Bytes bytes) {
  return engines.rate == Rate{} ? Time{} : bytes / engines.rate;
}

/// For a call by Algorithm::ce on two ranks or more, under `performance`.
Cost engine_cost(const Topology& topology, const Call& call, const Performance& performance);

}  // namespace lockstep::cost
