// A probe's results on standard output.
#pragma once

#include "cli/output.hpp"
#include "probe/results.hpp"

namespace lockstep::cli {

/// Whether the table would run over many screens.
bool is_long(const probe::Results& results);

/// A table starts with the verdict in one line and ends with it in full. A `summary` leaves out the
/// single transfers, but for the worst.
/// CSV and JSON have a row for each transfer, which `import` and `calibrate` read. The verdict then
/// goes to standard error.
void print_probe(Format format, const probe::Results& results, probe::Preset preset, bool summary);

}  // namespace lockstep::cli
