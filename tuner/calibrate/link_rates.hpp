#pragma once

#include <span>

#include "model/machine/machine.hpp"
#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

/// Sets the rates that timed copies give directly, each to the median of its copies: those of the
/// GPU links, of PCIe and of each NIC. Returns the names of the parameters that it set.
std::vector<std::string> take_link_rates(Machine& machine,
                                         std::span<const TimedTransfer> transfers);

}  // namespace lockstep::tuner
