// Rows, boiled down to one time and its noise for each job, arm and size.
#pragma once

#include <map>
#include <span>

#include "tuner/data/dataset.hpp"
#include "tuner/tables/choice_set.hpp"

namespace lockstep::tuner {

struct JobShape {
  Collective collective;
  int nodes;
  int ranks;

  friend auto operator<=>(const JobShape&, const JobShape&) = default;
};

/// "allreduce, 16 ranks on 2 nodes"
std::string job_name(JobShape job);

/// What a run forced. The default arm forced nothing.
struct Arm {
  ChoiceSet choices;
  int channels = 0;

  static Arm of(const Measurement& row);
  friend auto operator<=>(const Arm&, const Arm&) = default;
};

/// Times are compared by their ratios, so they are kept as natural logarithms.
struct LogTime {
  double value = 0;
  double error = 0;      ///< the standard error of `value`
  bool guessed = false;  ///< the arm was not measured as far out as its rivals were
};

using ArmTimes = std::map<Bytes, LogTime>;
using JobTimes = std::map<Arm, ArmTimes>;

/// The result does not depend on the order of the rows. `noise` is the relative standard deviation
/// of one row; without it, that comes from the repeats, or else from how ragged the curves are.
std::map<JobShape, JobTimes> gather_times(std::span<const Measurement> rows,
                                          std::optional<double> noise);

/// The time at `bytes` on the straight line through two measured points.
double log_time_between(const ArmTimes::value_type& below, const ArmTimes::value_type& above,
                        Bytes bytes);

}  // namespace lockstep::tuner
