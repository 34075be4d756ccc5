// A training step, as the calls and computation that every rank issues. docs/simulating.md has the
// file format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "model/kinds.hpp"

namespace lockstep {

inline constexpr int kWorkloadVersion = 1;
inline constexpr Bytes kMaxWorkloadFile = 512_MiB;
inline constexpr std::size_t kMaxOperations = 1'000'000;  ///< once repeats are written out

/// A division of the job's ranks into communicators that all make the same calls, such as the
/// tensor-parallel ones.
struct CommunicatorGroup {
  std::string name;
  int size = 0;             ///< of each communicator; 0 for as many as the stride allows
  int stride = 1;           ///< between its ranks
  std::vector<Rank> ranks;  ///< if not empty, the group is this one communicator
  int line = 0;

  /// Throws BadInput if the job's ranks do not divide that way.
  std::vector<std::vector<Rank>> communicators(int job_ranks) const;
};

struct WorkloadOperation {
  std::optional<Collective> collective;  ///< empty for computation
  Bytes bytes;                           ///< as nccl-tests' size column
  Time duration{};                       ///< of computation
  int group = 0;                         ///< into Workload::groups
  std::string stream = "main";
  std::vector<std::string> after;  ///< streams whose earlier operations must end first
  DataType type = DataType::float32;
  Rank root{};
  int line = 0;
};

struct Workload {
  std::string origin;  ///< the file, for messages
  int ranks = 0;       ///< that the job must have; 0 for any number
  std::vector<CommunicatorGroup> groups{{.name = "all"}};
  std::vector<WorkloadOperation> operations;  ///< in the order of issue
  std::vector<std::string> notes;             ///< what reading it had to assume
};

/// Throws BadInput, starting with `origin` and the line.
Workload parse_workload(std::string_view text, const std::string& origin);

/// What parse_workload reads. Names must be words without '#', '=' or ','.
std::string workload_text(const Workload& workload);

/// Whether the text has lines that NCCL_DEBUG=INFO writes.
bool is_nccl_log(std::string_view text);

/// The calls of the first GPU in a log with NCCL_DEBUG_SUBSYS=COLL, for all of a job's ranks.
Workload workload_from_log(std::string_view text, const std::string& origin, int job_ranks,
                           int ranks_per_node);

}  // namespace lockstep
