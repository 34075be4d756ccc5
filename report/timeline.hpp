// Timelines for Perfetto.
#pragma once

#include <string>

#include "base/trace.hpp"

namespace lockstep::report {

/// The trace in Chrome's trace event format: a process for each group, a thread for each track.
std::string perfetto_json(const Trace& trace);

}  // namespace lockstep::report
