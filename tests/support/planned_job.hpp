// One launch of every rank, for tests that prove plans or corrupt them.
#pragma once

#include <vector>

#include "model/algorithms/planner.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep::test {

struct PlannedJob {
  PlannedJob(Topology where, Collective collective, Bytes size, Choice choice,
             DataType type = DataType::float32, Rank root = {}, bool registered = false)
      : topology(std::move(where)) {
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      Call call = benchmark_call(collective, size, type, topology.ranks(), Rank{rank});
      call.root = root;
      call.registered = registered;
      plans.push_back(plan(topology, call, choice, Rank{rank}));
      groups.push_back({call});
    }
  }

  Proof prove(Depth depth = Depth::shapes) const { return verify(topology, groups, plans, depth); }

  Topology topology;
  std::vector<std::vector<Call>> groups;
  std::vector<Plan> plans;
};

}  // namespace lockstep::test
