// Timelines for Perfetto.
#pragma once

#include <string>

#include "base/trace.hpp"

namespace lockstep::report {

inline constexpr std::string_view kPerfettoStart = R"({"displayTimeUnit": "ns", "traceEvents": [)";

/// The trace in Chrome's trace event format: a process for each group, a thread for each track.
std::string perfetto_json(const Trace& trace);

}  // namespace lockstep::report
