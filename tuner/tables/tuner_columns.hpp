// The columns of the tuner format of RCCL and NCCL, which has one rule to a line.
#pragma once

#include "tuner/tables/table.hpp"

namespace lockstep::tuner {

inline constexpr std::array<std::string_view, 10> kTunerColumns{
    "collective_type", "min_bytes", "max_bytes", "algorithm",  "protocol",
    "channels",        "nNodes",    "nRanks",    "numPipeOps", "regBuff"};
/// The facts of the three columns from nNodes on.
inline constexpr std::array kCountColumns{Fact::nodes, Fact::ranks, Fact::pipe_ops};

}  // namespace lockstep::tuner
