// A flight record as text. Its lines start with "#@", so that they can follow the same calls as a
// workload, to which they are comments. docs/diagnosing.md has the format.
#pragma once

#include <filesystem>

#include "runtime/recorder/flight_record.hpp"

namespace lockstep::runtime {

inline constexpr Bytes kMaxDumpFile = 64_MiB;

std::string record_text(const FlightRecord& record);

/// Throws BadInput, starting with `origin` and the line.
FlightRecord parse_record(std::string_view text, const std::string& origin);

/// Reads these dumps, and the *.workload files of any folder among them. Ranks without one get a
/// record that says so. Throws BadInput.
std::vector<JobRecords> load_dumps(std::span<const std::string> paths);

}  // namespace lockstep::runtime
