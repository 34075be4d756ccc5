// From the public description of a job to the library's own types.
#pragma once

#include <lockstep/job.hpp>
#include <stdexcept>

#include "model/plan/plan.hpp"
#include "tuner/select/select.hpp"

namespace lockstep {

class ResolvedJob {
 public:
  explicit ResolvedJob(const api::Job& job);

  const Topology& topology() const { return topology_; }
  const tuner::Selector& selector() const { return selector_; }

  Call call_of(Rank rank) const;
  Plan plan_of(Rank rank) const;
  api::Choice choice() const;

 private:
  ResolvedJob(const api::Job& job, const tuner::Settings& settings);

  Collective collective_;
  Bytes bytes_;
  DataType type_;
  Topology topology_;
  tuner::Selector selector_;
};

/// Callers cannot name BadInput, so it leaves the library as a standard exception.
template <typename Body>
auto with_resolved(const api::Job& job, Body body) {
  try {
    return body(ResolvedJob(job));
  } catch (const BadInput& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace lockstep
