// The quickest ways to train a model on a given number of GPUs.
#pragma once

#include "base/progress.hpp"
#include "training/predictor.hpp"

namespace lockstep::training {

/// What a search may vary. The rest is as in the layout that it starts from.
struct SearchSpace {
  bool tp = true;
  bool pp = true;
  bool vpp = true;
  bool cp = true;
  bool ep = true;
  bool micro_batch = true;
  bool sharding = true;
  bool recompute = true;
};

struct SearchResult {
  std::vector<StepPrediction> best;  ///< the quickest first; empty if nothing fits
  int layouts = 0;                   ///< that divide the model and the batch
  int fitting = 0;                   ///< of those, that fit in memory
  int played = 0;                    ///< of those, that could not be ruled out by computation alone
};

/// Finds the `count` quickest layouts that fit. `start` must have a global batch. Throws BadInput.
SearchResult search_layouts(StepPredictor& predictor, const Transformer& model, const Layout& start,
                            const SearchSpace& space, int count,
                            const OnProgress& on_progress = {});

}  // namespace lockstep::training
