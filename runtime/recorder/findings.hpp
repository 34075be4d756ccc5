// What is wrong with a job, from all its ranks' records. It is the same for one that runs and for
// the dumps of one that has ended.
#pragma once

#include "runtime/recorder/arrivals.hpp"

namespace lockstep::runtime {

struct Finding {
  enum class Kind : std::uint8_t { missing, differs, stuck, deadlock, failed, straggler };

  Kind kind;
  std::vector<Rank> ranks;  ///< at fault; those that only wait for them are not
  std::string text;
};

struct Findings {
  std::vector<Finding> all;
  Arrivals arrivals;
};

Findings examine(const JobRecords& job);

}  // namespace lockstep::runtime

template <>
struct lockstep::Spelling<lockstep::runtime::Finding::Kind> {
  static constexpr std::string_view what = "finding";
  static constexpr std::array names{"missing",  "differs", "stuck",
                                    "deadlock", "failed",  "straggler"};
};
