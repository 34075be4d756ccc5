#include "model/workload/programs.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <unordered_map>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace lockstep {
namespace {

/// A group's communicators, by ranks of its job.
class GroupDivision {
 public:
  GroupDivision(const CommunicatorGroup& group, int job_ranks)
      : communicators(group.communicators(job_ranks)), listed_(!group.ranks.empty()) {
    stride_ = group.stride;
    for (const Rank rank : group.ranks) position_.emplace(rank, position_.size());
  }

  std::vector<std::vector<Rank>> communicators;

  int members() const { return static_cast<int>(communicators[0].size()); }
  int communicator_of(Rank rank) const {
    return listed_ ? 0 : index(rank) / (members() * stride_) * stride_ + index(rank) % stride_;
  }
  int position_of(Rank rank) const {
    return listed_ ? position_.at(rank) : index(rank) / stride_ % members();
  }

 private:
  bool listed_;
  int stride_;
  std::map<Rank, int> position_;
};

class ProgramBuilder {
 public:
  ProgramBuilder(const Workload& workload, int ranks)
      : workload_(workload), job_of_(ranks, -1), rank_in_job_(ranks) {
    for (const WorkloadJob& job : workload.jobs) at_line(workload, job.line, [&] { add_job(job); });
    for (const CommunicatorGroup& group : workload.groups) {
      at_line(workload, group.line,
              [&] { divisions_.emplace_back(group, static_cast<int>(jobs_[group.job].size())); });
    }
  }

  RankPrograms build() && {
    sort_operations();
    // Ranks share a program if they are in the same audiences, and hot in the same ones.
    std::vector<std::vector<int>> audiences_of(job_of_.size());
    for (int number = 0; const auto& [key, operations] : audiences_) {
      const WorkloadOperation& first = workload_.operations[operations[0]];
      at_line(workload_, first.line, [&] {
        for (const Rank rank : audience_of(first)) {
          audiences_of[index(jobs_[job_of(first)][index(rank)])].push_back(
              2 * number + (is_hot(first, rank) ? 1 : 0));
        }
      });
      operations_of_.push_back(&operations);
      ++number;
    }
    std::map<std::pair<int, std::vector<int>>, int> known;
    std::vector<Rank> examples;
    std::size_t entries = 0;
    for (int rank = 0; rank < std::ssize(job_of_); ++rank) {
      const auto [found, is_new] =
          known.try_emplace({job_of_[rank], audiences_of[rank]}, known.size());
      all_.program_of.push_back(found->second);
      if (!is_new) continue;
      examples.push_back(Rank{rank});
      for (const int audience : audiences_of[rank]) entries += operations_of_[audience / 2]->size();
    }
    if (entries > kMaxProgramEntries) {
      throw BadInput("{}: its {} different programs have {} operations in all, and the limit is {}",
                     workload_.origin, examples.size(), entries, kMaxProgramEntries);
    }
    for (const Rank rank : examples) add_program(rank, audiences_of[index(rank)]);
    for (int rank = 0; rank < std::ssize(job_of_); ++rank) connect(Rank{rank});
    return std::move(all_);
  }

 private:
  int job_of(const WorkloadOperation& what) const { return workload_.groups[what.group].job; }

  void add_job(const WorkloadJob& job) {
    std::vector<Rank>& ranks = jobs_.emplace_back(job.ranks);
    for (int rank = 0; job.ranks.empty() && rank < std::ssize(job_of_); ++rank)
      ranks.push_back(Rank{rank});
    for (int number = 0; const Rank rank : ranks) {
      if (index(rank) >= std::ssize(job_of_)) {
        throw BadInput("job '{}' has rank {}, and the cluster has {} ranks", job.name, rank,
                       job_of_.size());
      }
      if (job_of_[index(rank)] >= 0) {
        throw BadInput("jobs '{}' and '{}' both have rank {}",
                       workload_.jobs[job_of_[index(rank)]].name, job.name, rank);
      }
      job_of_[index(rank)] = static_cast<int>(jobs_.size()) - 1;
      rank_in_job_[index(rank)] = Rank{number++};
    }
  }

  /// Finds the operations that have the same *audience* of ranks, the same stream or the same call.
  void sort_operations() {
    std::unordered_map<std::uint64_t, int> first_with;
    for (int number = 0; const WorkloadOperation& what : workload_.operations) {
      audiences_[{what.on, what.group, what.skew ? index(what.root) : -1}].push_back(number);
      stream_of_.push_back(stream_number(what.stream));
      all_.same_call.push_back(
          what.collective ? first_with.try_emplace(call_hash(what), number).first->second : -1);
      ++number;
    }
  }

  int stream_number(std::string_view name) {
    return streams_.try_emplace(name, streams_.size()).first->second;
  }

  std::vector<Rank> audience_of(const WorkloadOperation& what) const {
    const int job_ranks = static_cast<int>(jobs_[job_of(what)].size());
    std::vector<Rank> ranks = workload_.rank_sets[what.on];
    if (what.on != 0 && index(ranks.back()) >= job_ranks)
      throw BadInput("this runs on rank {}, and the job has {} ranks", ranks.back(), job_ranks);
    std::vector<Rank> listed = workload_.groups[what.group].ranks;
    if (what.on == 0 && !listed.empty()) return listed;
    for (int rank = 0; what.on == 0 && rank < job_ranks; ++rank) ranks.push_back(Rank{rank});
    std::ranges::sort(listed);
    std::erase_if(ranks, [&](Rank rank) {
      return !listed.empty() && !std::ranges::binary_search(listed, rank);
    });
    return ranks;
  }

  bool is_hot(const WorkloadOperation& what, Rank rank) const {
    if (!what.skew) return false;
    const GroupDivision& division = divisions_[what.group];
    if (index(what.root) >= division.members())
      throw BadInput("hot is {}, and the group has {} ranks", what.root, division.members());
    return division.position_of(rank) == index(what.root);
  }

  void add_program(Rank example, std::span<const int> audiences) {
    RankProgram& program = all_.programs.emplace_back();
    program.job = job_of_[index(example)];
    for (const int audience : audiences) {
      for (const int operation : *operations_of_[audience / 2]) {
        program.entries.push_back({.operation = operation});
        const WorkloadOperation& what = workload_.operations[operation];
        if (!what.skew) continue;
        at_line(workload_, what.line, [&] {
          program.entries.back().share =
              what.skew->share(audience % 2 == 1, divisions_[what.group].members());
        });
      }
    }
    std::ranges::sort(program.entries, {}, &RankProgram::Entry::operation);
    order_entries(program);
    open_handles(program);
  }

  void order_entries(RankProgram& program) {
    std::vector<RankProgram::Entry>& entries = program.entries;
    std::vector<std::pair<int, int>> edges;  // from an entry to one that awaits it
    std::unordered_map<int, int> last_on_stream;
    for (int entry = 0; entry < std::ssize(entries); ++entry) {
      const int operation = entries[entry].operation;
      const auto await_stream = [&](int stream) {
        const auto last = last_on_stream.find(stream);
        if (last != last_on_stream.end()) edges.emplace_back(last->second, entry);
      };
      await_stream(stream_of_[operation]);
      for (const std::string& name : workload_.operations[operation].after)
        await_stream(stream_number(name));
      for (const int needed : workload_.operations[operation].needs) {
        const auto at =
            std::ranges::lower_bound(entries, needed, {}, &RankProgram::Entry::operation);
        if (at->operation == needed) edges.emplace_back(at - entries.begin(), entry);
      }
      last_on_stream[stream_of_[operation]] = entry;
    }
    std::ranges::sort(edges);
    auto edge = edges.begin();
    for (int entry = 0; entry < std::ssize(entries); ++entry) {
      entries[entry].first_follower = static_cast<int>(program.followers.size());
      for (; edge != edges.end() && edge->first == entry; ++edge) {
        program.followers.push_back(edge->second);
        ++entries[edge->second].awaited;
      }
    }
  }

  void open_handles(RankProgram& program) const {
    std::map<std::tuple<int, Activity, Peer>, int> known;
    std::set<std::pair<int, int>> calls;
    std::set<std::pair<int, int>> streams;
    for (RankProgram::Entry& entry : program.entries) {
      const WorkloadOperation& what = workload_.operations[entry.operation];
      if (!what.collective) continue;
      const auto [found, is_new] =
          known.try_emplace({what.group, what.activity, what.peer}, known.size());
      if (is_new) program.handles.push_back({what.group, what.activity, what.peer, what.line});
      entry.handle = found->second;
      calls.insert({entry.handle, all_.same_call[entry.operation]});
      streams.insert({entry.handle, stream_of_[entry.operation]});
    }
    for (const auto& [handle, call] : calls) program.handles[handle].calls.push_back(call);
    for (const auto& [handle, stream] : streams) ++program.handles[handle].streams;
  }

  /// The sender and the receiver, in their job.
  std::vector<Rank> ends_of(const CommunicatorHandle& handle, Rank rank) const {
    const GroupDivision& division = divisions_[handle.group];
    const int members = division.members();
    const int own = division.position_of(rank);
    const int peer = handle.peer.relative
                         ? (own + handle.peer.position % members + members) % members
                         : handle.peer.position;
    if (peer >= members) {
      throw BadInput("{}:{}: the peer is {}, and the group has {} ranks", workload_.origin,
                     handle.line, peer, members);
    }
    if (peer == own) {
      throw BadInput("{}:{}: rank {} is its own peer: leave it out with 'on'", workload_.origin,
                     handle.line, rank);
    }
    const Rank other = division.communicators[division.communicator_of(rank)][peer];
    return handle.activity == Activity::send ? std::vector{rank, other} : std::vector{other, rank};
  }

  int communicator_behind(const CommunicatorHandle& handle, Rank rank, int job) {
    const GroupDivision& division = divisions_[handle.group];
    const int which = division.communicator_of(rank);
    const bool of_messages = handle.activity != Activity::plain;
    std::vector<Rank> ranks = of_messages ? ends_of(handle, rank) : std::vector<Rank>{};
    const auto [found, is_new] = communicator_at_.try_emplace(
        {handle.group, of_messages ? index(ranks[0]) : which, of_messages ? index(ranks[1]) : -1},
        communicator_at_.size());
    if (is_new) {
      if (!of_messages) ranks = division.communicators[which];
      for (Rank& member : ranks) member = jobs_[job][index(member)];
      all_.communicators.push_back({handle.group, of_messages, std::move(ranks)});
    }
    return found->second;
  }

  void connect(Rank rank) {
    std::vector<int>& behind = all_.behind.emplace_back();
    const RankProgram& program = all_.of(rank);
    for (const CommunicatorHandle& handle : program.handles) {
      behind.push_back(communicator_behind(handle, rank_in_job_[index(rank)], program.job));
      WorkloadCommunicator& communicator = all_.communicators[behind.back()];
      communicator.streams = std::max(communicator.streams, handle.streams);
      if (std::ranges::includes(communicator.calls, handle.calls)) continue;
      std::vector<int> calls;
      std::ranges::set_union(communicator.calls, handle.calls, std::back_inserter(calls));
      communicator.calls = std::move(calls);
    }
  }

  const Workload& workload_;
  std::vector<std::vector<Rank>> jobs_;  ///< [job][its rank]: the cluster's
  std::vector<int> job_of_;
  std::vector<Rank> rank_in_job_;
  std::vector<GroupDivision> divisions_;  ///< [group]
  /// By rank set, group and hot member: the operations.
  std::map<std::tuple<int, int, int>, std::vector<int>> audiences_;
  std::vector<const std::vector<int>*> operations_of_;  ///< [audience]
  std::unordered_map<std::string_view, int> streams_;
  std::vector<int> stream_of_;  ///< [operation]
  std::map<std::tuple<int, int, int>, int> communicator_at_;
  RankPrograms all_;
};

}  // namespace

std::span<const int> RankProgram::followers_of(int entry) const {
  const int end = entry + 1 < std::ssize(entries) ? entries[entry + 1].first_follower
                                                  : static_cast<int>(followers.size());
  return {followers.begin() + entries[entry].first_follower, followers.begin() + end};
}

RankPrograms programs_of(const Workload& workload, int ranks) {
  if (workload.ranks != 0 && workload.ranks != ranks) {
    throw BadInput("{} is for {} ranks, and the job has {}: set --nodes and --ranks-per-node",
                   workload.origin, workload.ranks, ranks);
  }
  return ProgramBuilder(workload, ranks).build();
}

void at_line(const Workload& workload, int line, const std::function<void()>& work) {
  try {
    work();
  } catch (const BadInput& error) {
    throw BadInput("{}:{}: {}", workload.origin, line, error.what());
  } catch (const Failure& error) {
    throw Failure("{}:{}: {}", workload.origin, line, error.what());
  }
}

std::uint64_t call_hash(const WorkloadOperation& call) {
  if (call.is_message()) return hash_of(call.bytes.count);
  std::uint64_t hash = hash_of(*call.collective, call.bytes.count, call.type, call.root);
  if (call.skew)
    hash = hash_of(hash, std::bit_cast<std::uint64_t>(call.skew->factor), call.skew->of_sends);
  if (!call.counts) return hash;
  for (const std::vector<Bytes>& row : *call.counts) {
    for (const Bytes bytes : row) hash = hash_of(hash, bytes.count);
  }
  return hash;
}

}  // namespace lockstep
