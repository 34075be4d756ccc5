#include <algorithm>

#include "model/names.hpp"
#include "model/workload/kernel_statement.hpp"
#include "model/workload/statement.hpp"
#include "model/workload/workload.hpp"

namespace lockstep {
namespace {

bool fits_version_one(const Workload& workload) {
  const auto is_plain = [](const WorkloadOperation& what) {
    return what.activity == Activity::plain && what.on == 0 && what.needs.empty() && !what.skew &&
           !what.counts && what.calls == 1 && what.slowdown == 1 && what.measured == Time{} &&
           what.label.empty();
  };
  return workload.jobs[0].ranks.empty() && workload.steps == 1 && workload.measured == Time{} &&
         workload.kernels.empty() && std::ranges::all_of(workload.operations, is_plain);
}

std::string group_line(const CommunicatorGroup& group, bool with_ranges) {
  std::string text = "group " + group.name;
  if (!group.ranks.empty()) {
    text += with_ranges ? " ranks=" + ranks_text(group.ranks)
                        : fmt::format(" ranks={}", fmt::join(group.ranks, ","));
  }
  if (group.size > 0) text += fmt::format(" size={}", group.size);
  return text + (group.stride > 1 ? fmt::format(" stride={}\n", group.stride) : "\n");
}

std::string call_words(const WorkloadOperation& call) {
  std::string text = fmt::format(" {}", call.bytes);
  if (call.counts) {
    text = " counts";
    for (char before = '='; const std::vector<Bytes>& row : *call.counts) {
      text += fmt::format("{}{}", before, fmt::join(row, ","));
      before = '/';
    }
  }
  text += fmt::format(" dtype={}", call.type);
  if (has_root(*call.collective)) text += fmt::format(" root={}", call.root);
  if (call.is_message()) {
    text +=
        fmt::format(" {}={}{}", call.activity == Activity::send ? "to" : "from",
                    call.peer.relative && call.peer.position >= 0 ? "+" : "", call.peer.position);
  }
  if (call.calls != 1) text += fmt::format(" calls={}", call.calls);
  if (call.slowdown != 1) text += fmt::format(" slowdown={}", call.slowdown);
  if (call.measured > Time{}) text += fmt::format(" measured={}us", call.measured.count());
  return text;
}

std::string computation_words(const Workload& workload, const WorkloadOperation& what) {
  if (!what.kernels) return fmt::format(" {}us", what.duration.count());
  std::vector<std::string> items;
  for (const auto [kernel, times] : *what.kernels) {
    const std::string& name = workload.kernels[kernel].name;
    items.push_back(times == 1 ? name : fmt::format("{}*{}", times, name));
  }
  return fmt::format(" kernels={}", fmt::join(items, ","));
}

/// All of its line but the ids.
std::string operation_words(const Workload& workload, const WorkloadOperation& what) {
  std::string text(what.verb());
  text += what.collective ? call_words(what) : computation_words(workload, what);
  if (what.skew) {
    text += fmt::format(" skew={} hot={}{}", what.skew->factor, what.root,
                        what.skew->of_sends ? " skewed=sends" : "");
  }
  const std::string& group = workload.groups[what.group].name;
  if (group != "all") text += " group=" + group;
  if (!what.after.empty()) text += fmt::format(" after={}", fmt::join(what.after, ","));
  text += " stream=" + what.stream;
  return what.label.empty() ? text : text + " label=" + what.label;
}

std::string operation_lines(const Workload& workload, int job) {
  std::vector<bool> needed(workload.operations.size());
  for (const WorkloadOperation& what : workload.operations) {
    for (const int earlier : what.needs) needed[earlier] = true;
  }
  std::string text;
  int on = 0;
  for (std::size_t i = 0; i < needed.size(); ++i) {
    const WorkloadOperation& what = workload.operations[i];
    if (workload.groups[what.group].job != job) continue;
    if (what.on != on && on != 0) text += "end\n";
    if (what.on != on && what.on != 0)
      text += fmt::format("on {}\n", ranks_text(workload.rank_sets[what.on]));
    on = what.on;
    text += (on != 0 ? "  " : "") + operation_words(workload, what);
    if (!what.needs.empty()) text += fmt::format(" needs={}", fmt::join(what.needs, ","));
    text += needed[i] ? fmt::format(" id={}\n", i) : "\n";
  }
  return on != 0 ? text + "end\n" : text;
}

}  // namespace

std::string workload_text(const Workload& workload) {
  const int version = fits_version_one(workload) ? 1 : kWorkloadVersion;
  std::string text = fmt::format("lockstep-workload {}\n", version);
  if (workload.ranks > 0) text += fmt::format("ranks {}\n", workload.ranks);
  if (workload.measured > Time{}) {
    text += fmt::format("steps {} measured={}us\n", workload.steps, workload.measured.count());
  } else if (workload.steps > 1) {
    text += fmt::format("steps {}\n", workload.steps);
  }
  for (const auto& [name, kernel] : workload.kernels)
    text += fmt::format("kernel {} {}\n", name, kernel_words(kernel));
  for (int number = 0; number < std::ssize(workload.jobs); ++number) {
    const WorkloadJob& job = workload.jobs[number];
    if (!job.ranks.empty())
      text += fmt::format("job {} ranks={}\n", job.name, ranks_text(job.ranks));
    for (const CommunicatorGroup& group : workload.groups) {
      if (group.job == number && group.name != "all") text += group_line(group, version > 1);
    }
    text += operation_lines(workload, number);
    if (!job.ranks.empty()) text += "end\n";
  }
  return text;
}

}  // namespace lockstep
