// The cost model's part in a selection. Sizes fall into *bands*, four to each doubling, and all
// calls in a band get the choice that is best for its largest size. A band is worked out when a
// call first falls in it, so any later size there is a look-up.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "model/cost/cost.hpp"

namespace lockstep::tuner {

/// The largest size in the band of `size`.
Bytes band_top(Bytes size);

struct Standing {
  Choice choice;  ///< with other channels than the planner's, if those are better
  /// Its predicted time, weighed with its connections. If it was too slow to be worth a prediction,
  /// a time that it cannot beat.
  Time score{};
  bool predicted = false;
};

/// May be used from several threads.
class SizeBands {
 public:
  explicit SizeBands(const Topology& topology) : topology_(topology) {}

  /// One for each of `rivals`, in order. Those that leave their channels open may be given any
  /// number from `fewest_channels` on; without that they keep the planner's. The result lasts as
  /// long as this.
  const std::vector<Standing>& standings(const Call& call, const std::vector<Choice>& rivals,
                                         std::optional<int> fewest_channels) const;

 private:
  const Topology& topology_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<std::uint64_t>, std::vector<Standing>> known_;
};

}  // namespace lockstep::tuner
