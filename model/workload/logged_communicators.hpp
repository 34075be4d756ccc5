// Which ranks each communicator has, from the lines that NCCL and RCCL log as it is made:
//   ncclCommInitRank comm 0x55 rank 0 nranks 16 ... commId 0xc0 - Init COMPLETE
//   ncclCommSplit comm 0x66 rank 0 nranks 2 ... parent 0x55 splitCount 1 color 0 key 0 - Init ...
// A *writer* is one GPU of one process. An address means something only to its writer, so the
// members of a communicator are matched by its id or, for a split, by its parent, count and colour.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "model/workload/workload.hpp"

namespace lockstep {

class LoggedCommunicators {
 public:
  /// Passes over any other text.
  void read(const std::string& writer, std::string_view text);

  struct Id {
    std::string name;  ///< empty if the log has not shown the communicator
    int ordinal = 0;   ///< among its writer's splits of that parent

    friend auto operator<=>(const Id&, const Id&) = default;
  };

  /// The communicator that the writer now has at that address.
  Id id_at(const std::string& writer, std::string_view address) const;

  /// Sets the stride of a group that has its size, or its ranks if they are not evenly spaced.
  /// False if the log does not show where the members are.
  bool place(const Id& id, int job_ranks, CommunicatorGroup& group) const;

 private:
  struct Member {
    std::string writer;
    int rank;
    int ordinal;
  };

  /// Old releases give two splits of one parent the same name if their colour is the same.
  struct Namesakes {
    int size = 0;
    bool split = false;
    std::vector<Member> members;
  };

  /// The ranks in the job of the members that the log shows, by their ranks in the communicator.
  std::map<int, int> ranks_in_job(const Id& id, const Namesakes& world) const;

  std::map<std::string, Namesakes> by_name_;
  std::map<std::pair<std::string, std::string>, Id> ids_;  ///< by writer and address
  std::map<std::pair<std::string, Id>, int> splits_;       ///< so far, by writer and parent
};

}  // namespace lockstep
