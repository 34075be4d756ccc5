// What a machine's residuals say about a call that was not measured: a correction to the model's
// time, and a range that should hold 80% of measurements.
//
// A model's errors are not independent. A ring that was slow for blocks of 8 KiB on 8 nodes will be
// slow for such blocks on 256. So the logarithm of measured over modelled time is taken as a
// Gaussian process, and kriged from the residuals of the calls that are most alike. Far from all of
// them the correction fades to 1, and the range opens.
#pragma once

#include "model/machine/machine.hpp"

namespace lockstep {

/// Factors on a time.
struct Range {
  double low = 1;
  double high = 1;
};

struct Outlook {
  double correction = 1;  ///< on the model's time
  Range range;            ///< about the corrected time
  bool unfitted = false;  ///< the machine was calibrated, but on no call of this kind
};

/// `stock` says whose call it is. Residuals correct only the library that they came from.
Outlook outlook_for(const Machine& machine, const CallPoint& call, bool stock);

}  // namespace lockstep
