// What `status` and `dumps` print: a row for each rank, and the findings.
#pragma once

#include "cli/command.hpp"
#include "cli/output.hpp"
#include "runtime/recorder/flight_record.hpp"

namespace lockstep::cli {

struct JobOutput {
  Format format = Format::table;
  std::string trace;

  /// The object must stay in place until the flags are parsed.
  void add_to(CLI::App& app);

  /// A straggler alone is no reason for Exit::finding.
  Exit print(std::span<const runtime::JobRecords> jobs) const;
};

}  // namespace lockstep::cli
