// The collectives of a training job as measurements, to calibrate a cluster from.
#pragma once

#include "traces/profile.hpp"
#include "tuner/data/import.hpp"

namespace lockstep::traces {

/// A row for each call whose ranks end together, with the shortest of their times. Of
/// `corrections`, `nodes` is the whole job's. Throws BadInput unless the profile has all ranks.
tuner::Dataset dataset_of(const Profile& profile, const tuner::Corrections& corrections = {});

/// As tuner::load_dataset, but it takes traces too. They must all be of one job.
tuner::Dataset load_measurements(std::span<const std::string> paths,
                                 const tuner::Corrections& corrections,
                                 std::span<const std::string> name_patterns,
                                 const OnProgress& on_progress);

}  // namespace lockstep::traces
