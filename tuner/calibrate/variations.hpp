// What a fit cannot slide towards, and so tries one value at a time: the thresholds among a
// machine's figures, and the facts that change a stock library's choices.
#pragma once

#include <functional>
#include <span>

#include "model/machine/machine.hpp"
#include "tuner/calibrate/observations.hpp"

namespace lockstep::tuner {

using Variation = std::function<void(Machine&)>;

/// The name under which `--hold` keeps the machine's StockSetup.
inline constexpr std::string_view kStockSetup = "stock";

/// Those that the observations could tell apart, less those of what is `held`.
std::vector<Variation> variations_of(const Machine& machine, bool stock,
                                     std::span<const Observation> observations,
                                     std::span<const std::string> held);

}  // namespace lockstep::tuner
