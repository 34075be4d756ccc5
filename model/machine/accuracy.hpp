// How well a machine's figures describe the runs that they were fitted to. model/cost/range.hpp
// turns this into a correction and a range for any other call.
#pragma once

#include <memory>
#include <vector>

#include "model/kinds.hpp"

namespace lockstep {

/// What settles how far one call's error resembles another's.
struct CallPoint {
  Collective collective = Collective::allreduce;
  Algorithm algorithm = Algorithm::ring;
  Protocol protocol = Protocol::simple;
  int nodes = 1;
  int ranks = 1;
  Bytes bytes;  ///< the nominal size
};

struct ResidualPoint {
  CallPoint call;
  double ratio = 1;  ///< measured time over the fitted model's
};

/// The spreads are standard deviations of the logarithm of a time. The defaults are those of a
/// machine that was fitted to nothing.
struct Accuracy {
  bool stock = true;     ///< the runs were RCCL's or NCCL's, not Lockstep's
  double scatter = 0.3;  ///< of the runs about the model
  /// What the uncertainty of the fitted parameters makes of a time, on one node and on several.
  PerProtocol<double> fit_on_one_node;
  PerProtocol<double> fit_on_network;
  /// Null if there are none. Shared, since machines are copied often.
  std::shared_ptr<const std::vector<ResidualPoint>> residuals;
};

}  // namespace lockstep
