// The flags that `sim` and `replay` share, and the files that they write.
#pragma once

#include <string>
#include <vector>

#include "backend/sim/replay.hpp"
#include "cli/choice_options.hpp"
#include "cli/output.hpp"
#include "report/report.hpp"

namespace lockstep::cli {

enum class Placement : std::uint8_t { block, cyclic, random, scattered };

struct SimOptions {
  ShapeOptions shape;
  ChoiceOptions choice;
  Format format = Format::table;
  bool exact = false;
  std::vector<std::string> faults;
  Placement placement = Placement::block;
  std::optional<std::uint64_t> seed;
  std::string trace;
  std::string report;

  /// The object must stay in place until the flags are parsed.
  void add_to(CLI::App& app);

  /// The ranks of `where`, placed as the flags say, on its machine under `settings`.
  Topology topology(const ShapeOptions& where, const tuner::Settings& settings) const;
  /// All but the progress function and the trace. Throws BadInput.
  sim::Options simulation() const;
};

/// Plans each rank's call as the selector, which must outlive the result, chooses. The choice is
/// rank 0's, with its channels.
sim::Planned plan_selected(const tuner::Selector& selector,
                           const std::function<Call(Rank)>& call_of);

/// "gpu_link 1.75 GiB (at most 96% busy: node 0 xGMI 0>1); nic ..."
std::string traffic_summary(std::span<const sim::LinkUse> links);

void add_utilisation(report::Report& report, std::string_view title,
                     std::span<const sim::LinkUse> links);

/// In Chrome's trace event format, which Perfetto opens.
void save_trace(const std::string& path, const sim::Trace& trace);

}  // namespace lockstep::cli

template <>
struct lockstep::Spelling<lockstep::cli::Placement> {
  static constexpr std::string_view what = "placement";
  static constexpr std::array names{"block", "cyclic", "random", "scattered"};
};
