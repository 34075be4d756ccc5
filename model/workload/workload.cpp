#include "model/workload/workload.hpp"

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "model/machine/topology.hpp"
#include "model/names.hpp"

namespace lockstep {
namespace {

Bytes bytes_between(const WorkloadOperation& exchange, int members, int sender, int receiver) {
  if (exchange.counts) {
    const SendCounts& rows = *exchange.counts;
    return rows[rows.size() == 1 ? 0 : sender][receiver];
  }
  const bool hot = (exchange.skew->of_sends ? sender : receiver) == index(exchange.root);
  const double even = static_cast<double>(exchange.bytes.count) / members;
  return round_down({static_cast<std::uint64_t>(even * exchange.skew->share(hot, members))},
                    size_of(exchange.type));
}

void add_message(std::vector<Message>& messages, int peer, Bytes bytes) {
  const Bytes offset = messages.empty() ? 0_B : messages.back().offset + messages.back().bytes;
  if (bytes > 0_B) messages.push_back({Rank{peer}, offset, bytes});
}

/// Appends the jobs of `part`, whose ranks follow those that `whole` has.
void append_jobs(Workload& whole, const Workload& part, const std::string& name) {
  const auto size = [](const auto& list) { return static_cast<int>(list.size()); };
  const int sets = size(whole.rank_sets) - 1;
  const int operations = size(whole.operations);
  for (WorkloadOperation operation : part.operations) {
    operation.group += size(whole.groups);
    if (operation.on > 0) operation.on += sets;
    for (int& needed : operation.needs) needed += operations;
    if (operation.kernels) {
      auto moved = std::make_shared<std::vector<KernelLaunches>>(*operation.kernels);
      for (KernelLaunches& launches : *moved) launches.kernel += size(whole.kernels);
      operation.kernels = std::move(moved);
    }
    whole.operations.push_back(std::move(operation));
  }
  for (const NamedKernel& named : part.kernels)
    whole.kernels.push_back({fmt::format("k{}", whole.kernels.size()), named.kernel});
  whole.rank_sets.insert(whole.rank_sets.end(), part.rank_sets.begin() + 1, part.rank_sets.end());
  for (CommunicatorGroup group : part.groups) {
    group.job += size(whole.jobs);
    whole.groups.push_back(std::move(group));
  }
  for (WorkloadJob job : part.jobs) {
    job.name = job.name.empty() ? name : name + "." + job.name;
    if (job.ranks.empty()) {
      for (int rank = 0; rank < part.ranks; ++rank) job.ranks.push_back(Rank{rank});
    }
    for (Rank& rank : job.ranks) rank = Rank{index(rank) + whole.ranks};
    whole.jobs.push_back(std::move(job));
  }
  whole.ranks += part.ranks;
}

}  // namespace

std::vector<std::vector<Rank>> CommunicatorGroup::communicators(int job_ranks) const {
  if (!ranks.empty()) {
    if (index(std::ranges::max(ranks)) < job_ranks) return {ranks};
    throw BadInput("group '{}' has rank {}, and the job has {} ranks", name,
                   std::ranges::max(ranks), job_ranks);
  }
  const std::int64_t members = size > 0 ? size : std::max(job_ranks / stride, 1);
  if (job_ranks % (members * stride) != 0) {
    throw BadInput("group '{}' needs a multiple of {} ranks, and the job has {}", name,
                   members * stride, job_ranks);
  }
  std::vector<std::vector<Rank>> all(job_ranks / members);
  for (int rank = 0; rank < job_ranks; ++rank) {
    all[rank / (members * stride) * stride + rank % stride].push_back(Rank{rank});
  }
  return all;
}

double Skew::share(bool hot, int members) const {
  if (members == 1) return 1;
  if (factor > members) throw BadInput("a skew of {} is more than the {} ranks", factor, members);
  return hot ? factor : (members - factor) / (members - 1);
}

std::string_view WorkloadOperation::verb() const {
  switch (activity) {
    case Activity::idle: return "idle";
    case Activity::send: return "send";
    case Activity::receive: return "recv";
    default: return collective ? name_of(*collective) : "compute";
  }
}

std::string WorkloadOperation::call_name() const {
  return label.empty() ? fmt::format("{} on line {}", verb(), line)
                       : fmt::format("{} of {}", verb(), label);
}

std::optional<Call> WorkloadOperation::stated_call(int members, Rank member) const {
  if (!is_message() && !counts && !skew) return std::nullopt;
  const int own = index(member);
  if (is_message()) {
    Call call{.collective = Collective::sendrecv, .type = type};
    (own == 0 ? call.sends : call.receives).push_back({Rank{1 - own}, 0_B, bytes});
    return call;
  }
  if (counts && std::ssize(counts->front()) != members) {
    throw BadInput("the counts are for {} ranks, and the group has {}", counts->front().size(),
                   members);
  }
  Call call{.collective = Collective::alltoallv, .type = type};
  for (int other = 0; other < members; ++other) {
    add_message(call.sends, other, bytes_between(*this, members, own, other));
    add_message(call.receives, other, bytes_between(*this, members, other, own));
  }
  return call;
}

int Workload::least_ranks() const {
  int least = ranks;
  for (const WorkloadJob& job : jobs) {
    if (!job.ranks.empty()) least = std::max(least, index(std::ranges::max(job.ranks)) + 1);
  }
  return least;
}

std::vector<Time> durations_on(const Machine& machine, const Workload& workload) {
  const ComputeFigures figures =
      workload.kernels.empty() ? ComputeFigures{} : compute_figures_of(machine);
  std::unordered_map<const void*, Time> priced;  // the copies that a repeat makes share their list
  const auto price = [&](const std::vector<KernelLaunches>& list) {
    const auto [found, is_new] = priced.try_emplace(&list);
    if (!is_new) return found->second;
    KernelQueue queue(figures, machine.performance.memory_rate);
    for (const auto [kernel, times] : list) queue.add(workload.kernels[kernel].kernel, times);
    return found->second = queue.time();
  };
  std::vector<Time> durations;
  durations.reserve(workload.operations.size());
  for (const WorkloadOperation& what : workload.operations)
    durations.push_back(what.kernels ? price(*what.kernels) : what.duration);
  return durations;
}

Workload side_by_side(std::span<const Workload> workloads) {
  Workload whole{.groups = {}, .jobs = {}};
  for (const Workload& part : workloads) {
    if (part.ranks == 0 || part.steps != 1) {
      throw BadInput("{} must be of one step, and have a 'ranks' line, to run beside another",
                     part.origin);
    }
    if (whole.ranks + part.ranks > kMaxRanks ||
        whole.operations.size() + part.operations.size() > kMaxOperations) {
      throw BadInput("with {}, the jobs have over {} ranks or {} operations", part.origin,
                     kMaxRanks, kMaxOperations);
    }
    std::string name = std::filesystem::path(part.origin).stem().string();
    if (std::ranges::count(whole.jobs, name, &WorkloadJob::name) > 0)
      name += fmt::format("-{}", whole.jobs.size() + 1);
    append_jobs(whole, part, name);
    whole.origin += (whole.origin.empty() ? "" : " + ") + part.origin;
  }
  return whole;
}

}  // namespace lockstep
