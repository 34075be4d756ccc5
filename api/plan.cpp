#include <lockstep/plan.hpp>

#include "api/job.hpp"
#include "model/plan/listing.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep::api {

Explanation explain(const Job& job) {
  return with_resolved(job, [](const ResolvedJob& resolved) {
    const tuner::Explanation found =
        resolved.selector().explain(resolved.call_of(Rank{0}), Rank{0});
    return Explanation{resolved.choice(), found.reasons, found.cost.time};
  });
}

std::string plan_listing(const Job& job, int rank) {
  return with_resolved(job, [&](const ResolvedJob& resolved) {
    const int ranks = resolved.topology().ranks();
    if (rank < 0 || rank >= ranks) throw BadInput("a job of {} ranks has no rank {}", ranks, rank);
    return listing(resolved.plan_of(Rank{rank}));
  });
}

void verify(const Job& job) {
  with_resolved(job, [](const ResolvedJob& resolved) {
    const Topology& topology = resolved.topology();
    require_provable(topology, resolved.plan_of(Rank{0}));
    std::vector<std::vector<Call>> groups;
    std::vector<Plan> plans;
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      groups.push_back({resolved.call_of(Rank{rank})});
      plans.push_back(resolved.plan_of(Rank{rank}));
    }
    lockstep::verify(topology, groups, plans);
  });
}

}  // namespace lockstep::api
