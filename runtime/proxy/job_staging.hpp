// The staging estimate for a whole job: every collective that it runs, at every size.
#pragma once

#include "base/progress.hpp"
#include "runtime/proxy/staging_estimate.hpp"
#include "tuner/select/job.hpp"

namespace lockstep::runtime {

/// For the NICs of the node with most ranks. `sizes` rise. Throws BadInput.
std::vector<NicDemand> staging_of(const tuner::Job& job, std::span<const Collective> collectives,
                                  std::span<const Bytes> sizes, const OnProgress& on_progress = {});

}  // namespace lockstep::runtime
