#include "sweep/step_range.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::sweep {
namespace {

/// The mean of the lines' ranges, each weighted by one of its times.
Range mean_range(const sim::JobReplay& job, Time sim::LineReport::* weight) {
  Time total{};
  Time low{};
  Time high{};
  for (const sim::LineReport& line : job.lines) {
    total += line.*weight;
    low += line.*weight * line.range.low;
    high += line.*weight * line.range.high;
  }
  return total > Time{} ? Range{low / total, high / total} : Range{};
}

double share_of_calls(const Workload& workload, std::span<const sim::CriticalTime> path) {
  Time total{};
  Time calls{};
  for (const auto& [operation, time] : path) {
    total += time;
    if (workload.operations[operation].collective) calls += time;
  }
  return total > Time{} ? calls / total : 0;
}

}  // namespace

// Each holds about 80% of the published runs: see docs/training.md.
Range kernel_range(const ComputeFigures& figures) {
  constexpr Range kGeneric{0.8, 1.3};
  constexpr Range kFitted{0.92, 1.1};
  return figures.fitted_runs > 0 ? kFitted : kGeneric;
}

Range step_range(const Workload& workload, const sim::JobReplay& job, Range computation) {
  if (job.step <= Time{}) return {};
  const double calls = share_of_calls(workload, job.critical_path);
  const double hidden_too = job.communication / job.step;
  const Range exposed = mean_range(job, &sim::LineReport::exposed);
  const Range all = mean_range(job, &sim::LineReport::running);

  // Quicker calls save no more than computation leaves exposed. Slower ones lengthen the critical
  // path, and at worst outlast the computation that hid them.
  const double saved = std::min(calls * (1 - exposed.low), 1 - job.computation / job.step);
  const double lost = std::max(calls * (exposed.high - 1), hidden_too * all.high - 1);
  return {1 - std::hypot(saved, (1 - calls) * (1 - computation.low)),
          1 + std::hypot(lost, (1 - calls) * (computation.high - 1))};
}

}  // namespace lockstep::sweep
