// What a fit leaves unknown: the Accuracy that goes into the machine file, and the further sweep
// that would improve it most.
#pragma once

#include "tuner/calibrate/fit.hpp"

namespace lockstep::tuner {

/// Sets the scatter and the residuals of the machine's Accuracy. `observations` are in the order of
/// merge_repeats().
void record_residuals(Machine& machine, std::span<const Observation> observations);

/// Sets the rest of it, from the uncertainty that `fitted` leaves in some typical all-reduces.
/// `largest` is a row of the largest job.
std::optional<Advice> record_fit_uncertainty(Machine& machine, const Fit& fitted,
                                             Observer& observer, const Measurement& largest);

}  // namespace lockstep::tuner
