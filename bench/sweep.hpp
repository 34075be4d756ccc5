// Runs a sweep on all ranks, with Lockstep or with another library, and makes dataset rows of it.
#pragma once

#include "bench/ranks.hpp"
#include "bench/timing.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::bench {

using RowSink = std::function<void(const tuner::Measurement&)>;

/// `sink` runs once in this process for each size. Throws BadInput, before any row, if what the
/// sweep forces cannot run.
void run_sweep(Ranks& ranks, const Sweep& sweep, const RowSink& sink);

/// The sweep once for each algorithm, protocol and channel count that its options allow, forced.
std::vector<Sweep> forced_sweeps(const Sweep& sweep);

}  // namespace lockstep::bench
