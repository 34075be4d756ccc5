// A workload on a given number of ranks: what each of them runs, and with whom.
//
// Ranks that take part in the same operations share one RankProgram. It names communicators by
// *handles*, as a process does, and each rank has its own communicator behind each handle. The two
// ends of a message count as a communicator too. Ranks here are those of the cluster.
#pragma once

#include <functional>

#include "model/workload/workload.hpp"

namespace lockstep {

/// Operations in all distinct programs together. More are refused with BadInput.
inline constexpr std::size_t kMaxProgramEntries = 50'000'000;

struct CommunicatorHandle {
  int group;
  Activity activity;
  Peer peer;
  int line;                ///< of its first use
  std::vector<int> calls;  ///< the distinct ones, as in RankPrograms::same_call
  int streams = 0;         ///< on which they are made
};

struct RankProgram {
  struct Entry {
    int operation;
    int handle = -1;         ///< of a call
    int awaited = 0;         ///< earlier entries that must end first
    int first_follower = 0;  ///< into `followers`
    double share = 1;        ///< of a computation's duration that falls to these ranks
  };

  int job = -1;  ///< -1 for ranks that have none
  std::vector<Entry> entries;
  std::vector<int> followers;
  std::vector<CommunicatorHandle> handles;

  /// The entries that await this one.
  std::span<const int> followers_of(int entry) const;
};

struct WorkloadCommunicator {
  int group;
  bool of_messages;         ///< then its ranks are the sender and the receiver
  std::vector<Rank> ranks;  ///< in the communicator's order
  std::vector<int> calls;   ///< of all handles on it, sorted
  int streams = 0;          ///< the most calls that can be in progress on it
};

struct RankPrograms {
  std::vector<RankProgram> programs;
  std::vector<int> program_of;                      ///< [rank]
  std::vector<WorkloadCommunicator> communicators;  ///< those that some rank calls
  std::vector<std::vector<int>> behind;             ///< [rank][handle]: its communicator
  /// [operation]: the first operation that makes a call of the same kind and sizes, or -1. A send
  /// and its receive are the same call.
  std::vector<int> same_call;

  const RankProgram& of(Rank rank) const { return programs[program_of[index(rank)]]; }
};

/// Throws BadInput, with the line, if the workload does not fit that many ranks.
RankPrograms programs_of(const Workload& workload, int ranks);

/// Runs `work`, and starts the message of what it throws with the place in the workload.
void at_line(const Workload& workload, int line, const std::function<void()>& work);

/// Equal for operations that make a call of the same kind and sizes.
std::uint64_t call_hash(const WorkloadOperation& call);

}  // namespace lockstep
