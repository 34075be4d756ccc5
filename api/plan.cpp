#include <lockstep/plan.hpp>

#include "api/job.hpp"
#include "model/plan/listing.hpp"

namespace lockstep::api {

Explanation explain(const Job& job) {
  return with_job(job, [](const tuner::Job& own, Collective collective, Bytes size) {
    const tuner::Explanation found = own.explain(collective, size);
    return Explanation{public_choice(own.choice(collective, size)), found.reasons, found.cost.time};
  });
}

std::string plan_listing(const Job& job, int rank) {
  return with_job(job, [rank](const tuner::Job& own, Collective collective, Bytes size) {
    return listing(own.plan(collective, size, Rank{rank}));
  });
}

void verify(const Job& job) {
  with_job(job, [](const tuner::Job& own, Collective collective, Bytes size) {
    own.prove(collective, size);
  });
}

}  // namespace lockstep::api
