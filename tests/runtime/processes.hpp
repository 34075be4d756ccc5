// Jobs whose ranks are processes of their own. Each is the test program started afresh, so it has
// its own variables and its own leak check, and what it expects counts towards the test.
#pragma once

#include <lockstep/nccl.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace lockstep::test {

struct JobShape {
  int ranks = 2;
  /// Over the defaults: the CPU backend, on loopback.
  std::map<std::string, std::string> variables;
  int ranks_per_host = 0;  ///< makes the ranks pose as several hosts, which talk over TCP
  int killed = -1;         ///< the rank that is to end by SIGKILL
};

/// One rank's view. The ranks talk through files, which work whatever has become of the library.
class Process {
 public:
  Process(int own_rank, int job_ranks, std::filesystem::path folder)
      : rank(own_rank), ranks(job_ranks), folder_(std::move(folder)) {}

  std::string path(const std::string& name) const { return folder_ / name; }
  void publish(const std::string& name, std::string_view text = {}) const;
  std::string await(const std::string& name) const;

  /// These are collective.
  void barrier();
  ncclUniqueId shared_id(int maker = 0);
  ncclComm_t join();

  const int rank;
  const int ranks;

 private:
  std::filesystem::path folder_;
  int occasions_ = 0;
};

/// Each rank runs the test from its start as far as this call, so keep other work out of the test.
void in_processes(const JobShape& shape, const std::function<void(Process&)>& body);

/// Several jobs, of which a few run at a time: for those that mostly wait. `body` gets the job's
/// index.
void in_processes(const std::vector<JobShape>& shapes,
                  const std::function<void(Process&, std::size_t)>& body);

/// The asynchronous error, once it is no longer ncclInProgress.
ncclResult_t when_settled(ncclComm_t comm);

}  // namespace lockstep::test

#define EXPECT_OK(call) EXPECT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)
#define ASSERT_OK(call) ASSERT_EQ(call, ncclSuccess) << ncclGetLastError(nullptr)
