// What a fit cannot slide towards, and so tries one value at a time: the thresholds among a
// machine's figures, and the facts that change a stock library's choices.
#pragma once

#include <functional>
#include <span>

#include "model/machine/machine.hpp"
#include "tuner/calibrate/observations.hpp"

namespace lockstep::tuner {

using Variation = std::function<void(Machine&)>;

/// The names under which `--hold` keeps the machine's StockSetup, or only its library's version.
inline constexpr std::string_view kStockSetup = "stock";
inline constexpr std::string_view kStockVersion = "stock.library";

struct Variations {
  /// The stock library's version and setup, the machine's own first. These facts hide each other's
  /// effects, so there is one for every combination.
  std::vector<Variation> setups;
  /// Each changes one threshold, and can be judged with the others as they are.
  std::vector<Variation> thresholds;
};

/// Those that the observations could tell apart, less those of what is `held`.
Variations variations_of(const Machine& machine, bool stock,
                         std::span<const Observation> observations,
                         std::span<const std::string> held);

}  // namespace lockstep::tuner
