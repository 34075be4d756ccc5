// Where a replayed job's time went.
//
// No one rank shows the cause of a slow step: a rank that waits may be held up by a GPU or a link
// that it never touches. So the account follows the *critical path*, from the operation that ends
// last back through whatever each one waited for, on whichever rank. That path is computation and
// calls, with no gaps. What it computes beyond a mean rank is the bubble if the job has a pipeline,
// and otherwise a straggler's doing; so is all that a slow or hot GPU adds to it. Its calls are
// exposed, except as far as the mean rank computes beside them.
#pragma once

#include "backend/sim/replay.hpp"
#include "backend/sim/streams.hpp"

namespace lockstep::sim {

struct PlayedStep {
  const Cluster& cluster;
  const Workload& workload;
  const LinkDemands& demands;
  const Visits& visits;

  const WorkloadOperation& operation(VisitId id) const {
    return workload.operations[demands.program(id.rank).entries[id.entry].operation];
  }
};

JobReplay account_for(const PlayedStep& step, int job);

}  // namespace lockstep::sim
