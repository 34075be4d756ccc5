// The flags that `sim`, `replay` and `step` share, and the files that they write.
#pragma once

#include <string>
#include <vector>

#include "backend/sim/simulator.hpp"
#include "model/machine/placement.hpp"
#include "report/report.hpp"
#include "tasks/choice_options.hpp"
#include "tasks/session.hpp"

namespace lockstep::tasks {

/// What to say of a time for which sim::RunResult::settled is false.
inline constexpr std::string_view kUnsettled =
    "extrapolated from shorter jobs, too few to confirm the trend";

struct SimOptions {
  ShapeOptions shape;  ///< but for its machine and its nodes, which are lists
  std::vector<std::string> machines;
  std::vector<int> node_counts;  ///< empty if the flag was not given
  tuner::JobOptions choice;
  Format format = Format::table;
  bool exact = false;
  std::vector<std::string> faults;
  bool adapt = false;
  Placement placement = Placement::block;
  std::optional<std::uint64_t> seed;
  std::string trace;
  std::string report;

  /// The object must stay in place until the flags are parsed.
  void add_to(CLI::App& app);

  /// One for each machine and node count. Throws BadInput.
  std::vector<ShapeOptions> shapes() const;
  /// The ranks of `where`, placed as the flags say. With --adapt, it knows of the faults.
  Topology topology(Session& session, const ShapeOptions& where) const;
  /// Likewise, for ranks that fill each node in turn.
  Topology topology(Topology in_order) const;
  /// Those that the job plans for: none without --adapt.
  std::vector<sim::Fault> known_faults() const;
  /// All but the trace. Its progress function shows nothing, but lets a long run be stopped.
  /// Throws BadInput.
  sim::RunOptions simulation() const;
};

/// "gpu_link 1.75 GiB (at most 96% busy: node 0 xGMI 0>1); nic ..."
std::string traffic_summary(std::span<const sim::LinkUse> links);

void add_utilisation(report::Report& report, std::string_view title,
                     std::span<const sim::LinkUse> links);

/// Writes a file for Perfetto, and warns if the trace is cut short.
void save_trace(Session& session, const std::string& path, const Trace& trace);

}  // namespace lockstep::tasks
