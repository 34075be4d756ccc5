// A training step, as the calls and computation that ranks issue. docs/workloads.md has the file
// format.
//
// A workload has one or more *jobs*, which share the cluster and never call each other. All ranks
// below are numbered within their job. A rank's *program* is the operations that it takes part in.
// As in NCCL, the nth call that one rank makes on a communicator meets the nth of every other, and
// the nth send to a peer meets that peer's nth receive, whichever operations they come from.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "model/plan/call.hpp"
#include "model/workload/kernels.hpp"

namespace lockstep {

inline constexpr int kWorkloadVersion = 2;
inline constexpr Bytes kMaxWorkloadFile = 512_MiB;
inline constexpr std::size_t kMaxOperations = 4'000'000;   ///< once repeats are written out
inline constexpr std::size_t kMaxListedRanks = 1U << 24U;  ///< in all of a file's lists together

struct WorkloadJob {
  std::string name;         ///< empty if the workload has no others
  std::vector<Rank> ranks;  ///< of the cluster; empty for all of them
  int line = 0;
};

/// A division of a job's ranks into communicators that all make the same calls, such as the
/// tensor-parallel ones.
struct CommunicatorGroup {
  std::string name;
  int size = 0;             ///< of each communicator; 0 for as many as the stride allows
  int stride = 1;           ///< between its ranks
  std::vector<Rank> ranks;  ///< if not empty, the group is this one communicator
  int line = 0;
  int job = 0;

  /// Throws BadInput if the job's ranks do not divide that way.
  std::vector<std::vector<Rank>> communicators(int job_ranks) const;
};

enum class Activity : std::uint8_t {
  plain,    ///< computation, or a collective
  idle,     ///< time in which the GPU does nothing, such as the host's work
  send,     ///< of one message; its collective is `sendrecv`
  receive,  ///< likewise
};

/// The other end of a message: a member of the communicator, or a distance around it.
struct Peer {
  int position = 0;
  bool relative = false;

  friend auto operator<=>(const Peer&, const Peer&) = default;
};

/// The member `root` of each communicator is *hot*: it has `factor` times the mean share of the
/// work, and the others divide the rest evenly.
struct Skew {
  double factor = 1;
  bool of_sends = false;  ///< in an all-to-all, the hot member sends its share rather than gets it

  /// A member's work over the mean.
  double share(bool hot, int members) const;

  friend auto operator<=>(const Skew&, const Skew&) = default;
};

/// [sender][receiver]. A single row is that of every sender.
using SendCounts = std::vector<std::vector<Bytes>>;

struct NamedKernel {
  std::string name;
  ComputeKernel kernel;
};

struct KernelLaunches {
  int kernel;  ///< into Workload::kernels
  int times;
};

struct WorkloadOperation {
  std::optional<Collective> collective;  ///< empty for computation
  Bytes bytes;                           ///< as nccl-tests' size column
  Time duration{};                       ///< of computation
  int group = 0;                         ///< into Workload::groups, which gives the job too
  std::string stream = "main";
  std::vector<std::string> after;  ///< streams whose earlier operations must end first
  DataType type = DataType::float32;
  Rank root{};
  int line = 0;

  Activity activity = Activity::plain;
  int on = 0;              ///< into Workload::rank_sets: only those ranks take part
  std::vector<int> needs;  ///< earlier operations that must end first, if the rank has them
  Peer peer;
  std::optional<Skew> skew;
  std::shared_ptr<const SendCounts> counts;  ///< of an `alltoallv`
  int calls = 1;                             ///< in a row, with nothing between them
  double slowdown = 1;                       ///< a call's time over a benchmark's
  Time measured{};                           ///< what a call took in a trace; 0 if unknown
  std::string label;                         ///< what it computes or sends
  /// Of computation that states its work rather than a duration.
  std::shared_ptr<const std::vector<KernelLaunches>> kernels;

  bool is_message() const { return activity == Activity::send || activity == Activity::receive; }
  /// "compute", "idle", "send", "recv" or the collective.
  std::string_view verb() const;
  /// "allreduce on line 4", or with a label "allreduce of gradients".
  std::string call_name() const;

  /// The sends and receives of one member, if the operation states them: it is a message, whose
  /// communicator is its sender and its receiver, or has counts or a skew. Throws BadInput if they
  /// do not suit that many members.
  std::optional<Call> stated_call(int members, Rank member) const;
};

struct Workload {
  std::string origin;  ///< the file, for messages
  int ranks = 0;       ///< that the cluster must have; 0 for any number
  std::vector<CommunicatorGroup> groups{{.name = "all"}};
  std::vector<WorkloadOperation> operations;  ///< in the order of issue
  std::vector<std::string> notes;             ///< what reading it had to assume
  std::vector<WorkloadJob> jobs{1};
  std::vector<std::vector<Rank>> rank_sets{1};  ///< each sorted; the first stands for all ranks
  int steps = 1;                                ///< that the operations make up
  Time measured{};                              ///< the mean step of a trace; 0 if unknown
  std::vector<NamedKernel> kernels;

  /// `ranks`, or else as many as its jobs name; 0 if it states neither.
  int least_ranks() const;
};

/// [operation]: how long it computes or idles on that machine. Throws BadInput if the workload has
/// kernels and the machine no figures for them.
std::vector<Time> durations_on(const Machine& machine, const Workload& workload);

/// The workloads as jobs of one, on consecutive ranks. Each must state its ranks. Throws BadInput.
Workload side_by_side(std::span<const Workload> workloads);

/// Throws BadInput, starting with `origin` and the line.
Workload parse_workload(std::string_view text, const std::string& origin);

/// What parse_workload reads, in the lowest version that holds it. Names must be words without
/// '#', '=' or ','.
std::string workload_text(const Workload& workload);

/// Whether the text has lines that NCCL_DEBUG=INFO writes.
bool is_nccl_log(std::string_view text);

/// The calls of the first GPU in a log with NCCL_DEBUG_SUBSYS=COLL, for all of a job's ranks.
Workload workload_from_log(std::string_view text, const std::string& origin, int job_ranks,
                           int ranks_per_node);

}  // namespace lockstep
