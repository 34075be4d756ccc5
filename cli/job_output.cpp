#include "cli/job_output.hpp"

#include "base/files.hpp"
#include "base/plural.hpp"
#include "report/timeline.hpp"
#include "runtime/recorder/findings.hpp"

namespace lockstep::cli {
namespace {

using runtime::CallProgress;
using runtime::CallRecord;
using runtime::FlightRecord;

Cell milliseconds_cell(std::chrono::microseconds span) {
  return static_cast<double>(span.count()) / 1e3;
}

/// Since the call came to its present state.
Cell age_of(const CallRecord& call, runtime::Instant now) {
  const CallProgress& progress = call.progress;
  const runtime::Instant since = std::max({progress.issued, progress.started, progress.ended});
  return milliseconds_cell(now - since);
}

std::vector<Cell> row_of_rank(const FlightRecord& record, const runtime::Findings& findings) {
  const auto whole = [](auto number) { return Cell(static_cast<std::int64_t>(number)); };
  std::vector<std::string_view> kinds;
  for (const runtime::Finding& finding : findings.all) {
    if (std::ranges::count(finding.ranks, record.rank) > 0) kinds.push_back(name_of(finding.kind));
  }
  const CallRecord* call = record.current_call();
  std::string_view state = call != nullptr ? name_of(call->progress.state) : "idle";
  if (!record.is_here()) state = name_of(record.whereabouts);
  const bool is_collective = call != nullptr && call->role == CallRecord::Role::collective;
  const bool is_timed = record.is_here() && findings.arrivals.calls > 0;
  const runtime::Punctuality& punctuality = findings.arrivals.ranks[index(record.rank)];
  return {whole(record.job),
          whole(index(record.rank)),
          record.host,
          record.is_here() ? whole(record.process) : Cell(),
          std::string(state),
          call != nullptr ? age_of(*call, record.taken) : Cell(),
          fmt::format("{}", fmt::join(record.awaited, " ")),
          is_timed ? whole(punctuality.last_in) : Cell(),
          is_timed ? milliseconds_cell(punctuality.usual) : Cell(),
          fmt::format("{}", fmt::join(kinds, " ")),
          is_collective ? whole(call->ordinal) : Cell(),
          call != nullptr ? Cell(describe(*call)) : Cell()};
}

}  // namespace

void JobOutput::add_to(CLI::App& app) {
  app.add_option("--trace", trace, "Write the calls as a timeline for Perfetto")->type_name("FILE");
  add_format_option(app, format);
}

Exit JobOutput::print(std::span<const runtime::JobRecords> jobs) const {
  if (!trace.empty()) write_file(trace, report::perfetto_json(runtime::timeline_of(jobs)));
  RowPrinter printer(format, {{"job", "job", 9},
                              {"rank", "rank", 5},
                              {"host", "host", 12},
                              {"pid", "pid", 8},
                              {"state", "state", 8},
                              {"for_ms", "for(ms)", 10, 1},
                              {"waits_for", "waits for", 9},
                              {"last_in", "last in", 7},
                              {"late_ms", "late(ms)", 8},
                              {"finding", "finding", 9},
                              {"sequence", "sequence", 8},
                              {"call", "call", 4}});
  Exit exit = Exit::fine;
  for (const runtime::JobRecords& job : jobs) {
    const runtime::Findings findings = runtime::examine(job);
    for (const FlightRecord& record : job) printer.print(row_of_rank(record, findings));
    for (const runtime::Finding& finding : findings.all) {
      printer.remark(fmt::format("job {}, {}: {}", job.front().job, finding.kind, finding.text));
      if (finding.kind != runtime::Finding::Kind::straggler) exit = Exit::finding;
    }
    if (!findings.all.empty()) continue;
    printer.remark(fmt::format("job {}: no rank is missing, stuck or late; {} timed on all ranks",
                               job.front().job, counted(findings.arrivals.calls, "collective")));
  }
  return exit;
}

}  // namespace lockstep::cli
