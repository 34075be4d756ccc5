#include "traces/trace_workload.hpp"

#include <algorithm>
#include <set>

#include "base/plural.hpp"
#include "model/machine/machine_file.hpp"
#include "model/workload/programs.hpp"
#include "traces/matching.hpp"

namespace lockstep::traces {
namespace {

/// Times on the new GPU over those on the traced one.
struct KernelScales {
  double matrix = 1;
  double memory = 1;
};

KernelScales scales_for(const Profile& profile, const Machine& machine,
                        std::optional<Machine> traced, std::vector<std::string>& notes) {
  if (!traced && std::ranges::count(preset_names(), profile.gpu) > 0) traced = preset(profile.gpu);
  if (!traced || traced->compute.matrix_tflops == 0 || machine.compute.matrix_tflops == 0) {
    notes.push_back(fmt::format(
        "kernels keep their times, since {}",
        traced ? "a machine has no compute figures"
        : profile.gpu.empty()
            ? "the trace does not name its GPU: --traced-on does"
            : fmt::format("there is no preset for {}: --traced-on takes a file", profile.gpu)));
    return {};
  }
  const KernelScales scales{
      traced->compute.matrix_tflops / machine.compute.matrix_tflops,
      traced->performance.memory_rate.bytes_per_s / machine.performance.memory_rate.bytes_per_s};
  if (scales.matrix != 1 || scales.memory != 1) {
    notes.push_back(
        fmt::format("from {} to {}, matrix kernels are taken to last {:.2f} times as long and "
                    "others {:.2f}, by "
                    "the peak rates; the host keeps its times",
                    traced->name, machine.name, scales.matrix, scales.memory));
  }
  return scales;
}

int stride_of(std::span<const Rank> ranks) {
  return ranks.size() < 2 ? 1 : index(ranks[1]) - index(ranks[0]);
}

class TraceConverter {
 public:
  TraceConverter(const Profile& profile, const Machine& machine, int ranks,
                 const std::optional<Machine>& traced_on)
      : profile_(profile),
        world_(profile.world > 0 ? profile.world : ranks),
        by_rank_(profile.is_complete() && ranks % profile.world == 0),
        workload_{.origin = profile.origin, .ranks = ranks, .notes = profile.notes},
        scales_(scales_for(profile, machine, traced_on, workload_.notes)) {
    for (const auto& [number, rank] : profile.ranks) {
      for (const TracedCall& call : rank.calls) {
        if (reduces(call.collective) && !is_world(call))
          widest_stride_ = std::max(widest_stride_, stride_of(call.ranks));
      }
    }
    if (profile.is_complete()) matched_ = match_calls(profile);
    for (const MatchedCall& call : matched_) {
      for (const MatchedCall::End& end : call.ends) match_of_[end.operation] = &call;
    }
  }

  Workload convert() && {
    const RankProfile& first = profile_.ranks.begin()->second;
    workload_.steps = std::max(first.steps, 1);
    const std::map<Rank, Time> starts = start_times();
    for (const auto& [number, rank] : profile_.ranks) {
      if (rank.steps != first.steps)
        throw BadInput("{}: the ranks have {} and {} steps", profile_.origin, first.steps,
                       rank.steps);
      if (!by_rank_ && &rank != &first) continue;
      const Time start = starts.contains(number) ? starts.at(number) : Time{};
      add_rank(number, rank, start);
      if (rank.span > Time{})
        workload_.measured = std::max(workload_.measured, (start + rank.span) / workload_.steps);
    }
    add_notes();
    return std::move(workload_);
  }

 private:
  bool is_world(const TracedCall& call) const {
    return call.ranks.empty() || std::ssize(call.ranks) == world_;
  }

  /// Of the communicators that reduce, the data-parallel ones have their ranks furthest apart.
  bool grows(const TracedCall& call) const {
    return workload_.ranks != world_ &&
           (is_world(call) || (widest_stride_ > 1 && stride_of(call.ranks) == widest_stride_));
  }

  /// Hosts' clocks differ, but the ranks of a symmetric collective end it together.
  std::map<Rank, Time> start_times() const {
    const MatchedCall* earliest = nullptr;
    const auto ended = [](const MatchedCall& call) { return call.ends[0].operation->ended; };
    for (const MatchedCall& call : matched_) {
      if (!by_rank_ || std::ssize(call.ends) < world_ || has_root(call.call().collective)) continue;
      if (earliest == nullptr || ended(call) < ended(*earliest)) earliest = &call;
    }
    if (earliest == nullptr) return {};
    Time longest{};
    for (const MatchedCall::End& end : earliest->ends)
      longest = std::max(longest, end.operation->ended);
    std::map<Rank, Time> starts;
    for (const MatchedCall::End& end : earliest->ends)
      starts[end.rank] = longest - end.operation->ended;
    return starts;
  }

  /// Each copy of the job has communicators of its own, so each has its own operations too.
  void add_rank(Rank number, const RankProfile& rank, Time start) {
    const bool shared = std::ranges::all_of(rank.calls, [&](const TracedCall& call) {
      return call.activity != Activity::plain || grows(call) || is_regular(call);
    });
    const int copies = by_rank_ && !shared ? workload_.ranks / world_ : 1;
    for (int copy = 0; copy < copies; ++copy) {
      if (by_rank_) {
        std::vector<Rank>& ranks = workload_.rank_sets.emplace_back();
        for (int own = index(number) + copy * world_; own < workload_.ranks; own += copies * world_)
          ranks.push_back(Rank{own});
      }
      add_operations(number, rank, start, copy);
    }
  }

  void add_operations(Rank number, const RankProfile& rank, Time start, int copy) {
    std::vector<WorkloadOperation>& operations = workload_.operations;
    if (operations.size() + rank.streams.size() + rank.operations.size() > kMaxOperations)
      throw BadInput("{}: the trace makes over {} operations", profile_.origin, kMaxOperations);
    const int on = static_cast<int>(workload_.rank_sets.size()) - 1;
    for (const std::string& stream : rank.streams) {
      if (start > Time{})
        operations.push_back(
            {.duration = start, .stream = stream, .activity = Activity::idle, .on = on});
    }
    const auto first = static_cast<int>(operations.size());
    for (const TracedOperation& traced : rank.operations) {
      WorkloadOperation& operation = operations.emplace_back(
          traced.kind == TracedOperation::Kind::call ? call_for(number, rank, traced, copy)
                                                     : computation_for(traced));
      operation.stream = rank.streams[traced.stream];
      operation.on = on;
      for (const int needed : traced.needs) operation.needs.push_back(first + needed);
    }
  }

  WorkloadOperation computation_for(const TracedOperation& traced) const {
    using enum TracedOperation::Kind;
    if (traced.kind == matrix) return {.duration = traced.duration * scales_.matrix};
    if (traced.kind == memory) return {.duration = traced.duration * scales_.memory};
    return {.duration = traced.duration, .activity = Activity::idle};
  }

  WorkloadOperation call_for(Rank number, const RankProfile& rank, const TracedOperation& traced,
                             int copy) {
    const TracedCall* call = traced.call < 0 ? nullptr : &rank.calls[traced.call];
    const auto found = match_of_.find(&traced);
    const MatchedCall* match = found == match_of_.end() ? nullptr : found->second;
    if (call == nullptr || (by_rank_ ? match == nullptr : call->activity != Activity::plain)) {
      (call == nullptr ? unsized_ : unmatched_).insert(&traced);
      return computation_for(traced);
    }
    const int members = call->ranks.empty() ? world_ : static_cast<int>(call->ranks.size());
    WorkloadOperation operation{
        .collective = call->collective,
        .bytes = match != nullptr ? match->bytes() : call->bytes * (call->per_rank ? members : 1),
        .group = group_for(*call, copy),
        .type = match != nullptr ? match->call().type : call->type,
        .activity = call->activity,
        .measured = match != nullptr ? match->shortest() : traced.duration};
    if (call->activity != Activity::plain)
      operation.peer = {index(*call->peer) - index(number), true};
    if (call->collective == Collective::alltoall) add_counts(*call, match, operation);
    has_roots_ |= has_root(call->collective);
    operation.line =
        lines_
            .try_emplace({call_hash(operation), call->activity, operation.group}, lines_.size() + 1)
            .first->second;
    return operation;
  }

  void add_counts(const TracedCall& call, const MatchedCall* match, WorkloadOperation& exchange) {
    if (!by_rank_ || grows(call)) {
      evened_ |= match == nullptr || !match->is_even();
      return;
    }
    if (match->is_even()) return;
    std::shared_ptr<const SendCounts>& counts = counts_[match];
    if (!counts) {
      SendCounts rows;
      const std::size_t members = match->ends.size();
      for (const MatchedCall::End& end : match->ends) {
        const bool stated = end.call->splits.size() == members;
        evened_ |= !stated;
        rows.push_back(stated ? end.call->splits : std::vector(members, end.call->bytes / members));
      }
      counts = std::make_shared<const SendCounts>(std::move(rows));
    }
    exchange.collective = Collective::alltoallv;
    exchange.counts = counts;
  }

  /// Whether it is one of the communicators that a size and a stride divide the job into.
  bool is_regular(const TracedCall& call) const {
    if (call.ranks.empty()) return true;
    const std::int64_t stride = stride_of(call.ranks);
    const std::int64_t extent = stride * std::ssize(call.ranks);
    const auto uneven = [&](Rank a, Rank b) { return index(b) - index(a) != stride; };
    return stride > 0 && world_ % extent == 0 && index(call.ranks[0]) % extent < stride &&
           std::ranges::adjacent_find(call.ranks, uneven) == call.ranks.end();
  }

  int group_for(const TracedCall& call, int copy) {
    const bool is_message = call.activity != Activity::plain;
    const bool whole = is_message || is_world(call);
    const bool listed = !whole && by_rank_ && (grows(call) || !is_regular(call));
    const auto [known, is_new] = groups_.try_emplace(
        {call.group, is_message, listed && !grows(call) ? copy : 0}, workload_.groups.size());
    if (!is_new) return known->second;
    CommunicatorGroup group{.name = fmt::format("comm{}", known->second)};
    if (listed) {
      const int end = grows(call) ? workload_.ranks : (copy + 1) * world_;
      for (int first = grows(call) ? 0 : copy * world_; first < end; first += world_) {
        for (const Rank rank : call.ranks) group.ranks.push_back(Rank{first + index(rank)});
      }
    } else if (!whole && !is_regular(call)) {
      throw BadInput(
          "{}: ranks {} are not evenly spaced, so their calls need the traces of all ranks",
          profile_.origin, fmt::join(call.ranks, ","));
    } else if (!whole) {
      group.stride = stride_of(call.ranks);
      const auto size = static_cast<int>(call.ranks.size());
      group.size =
          grows(call) ? static_cast<int>(std::int64_t{size} * workload_.ranks / world_) : size;
    }
    workload_.groups.push_back(std::move(group));
    return known->second;
  }

  void add_notes() {
    const auto note = [&](bool applies, const std::string& text) {
      if (applies) workload_.notes.push_back(text);
    };
    note(profile_.world == 0,
         fmt::format("the trace does not say how many ranks its job has: taking {}", world_));
    note(!by_rank_ && workload_.ranks > 1,
         fmt::format("every rank replays rank {}, so none waits for a slower one; that needs the "
                     "traces of all ranks, on a multiple of their number",
                     profile_.ranks.begin()->first));
    note(!profile_.is_complete(),
         "without the traces of all ranks, a call's measured time includes "
         "waiting for the others, and its predicted time does not");
    note(workload_.ranks != world_,
         fmt::format(
             "the traced job has {} ranks and this one {}: each keeps its work, and only the "
             "data-parallel communicators change size. Measured times are the traced job's",
             world_, workload_.ranks));
    note(!unsized_.empty(),
         fmt::format("{} with no size kept the measured time, waiting included: profile with "
                     "record_shapes=True",
                     counted(unsized_.size(), "communication kernel")));
    note(!unmatched_.empty(),
         fmt::format(
             "{} with no match in the peers' traces kept the measured time, waiting included",
             counted(unmatched_.size(), "call")));
    note(evened_, "all-to-alls whose splits are not known are taken to be even");
    note(has_roots_,
         "the trace does not name the roots of calls: taking each communicator's first rank");
  }

  const Profile& profile_;
  int world_;
  bool by_rank_;  ///< each traced rank has its own program; otherwise all run the first one's
  Workload workload_;
  KernelScales scales_;
  int widest_stride_ = 0;  ///< of the communicators that reduce, but the whole job's
  std::vector<MatchedCall> matched_;
  std::map<const TracedOperation*, const MatchedCall*> match_of_;
  std::map<const MatchedCall*, std::shared_ptr<const SendCounts>> counts_;
  std::map<std::tuple<std::string_view, bool, int>, int> groups_;
  std::map<std::tuple<std::uint64_t, Activity, int>, int> lines_;  ///< like calls share one
  std::set<const TracedOperation*> unsized_;
  std::set<const TracedOperation*> unmatched_;
  bool evened_ = false;
  bool has_roots_ = false;
};

}  // namespace

Workload workload_of(const Profile& profile, const Machine& machine, int ranks,
                     const std::optional<Machine>& traced_on) {
  return TraceConverter(profile, machine, ranks, traced_on).convert();
}

}  // namespace lockstep::traces
