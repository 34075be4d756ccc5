#include "tests/runtime/processes.hpp"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>
#include <utility>

#include "base/files.hpp"
#include "runtime/bootstrap/packet.hpp"
#include "tests/runtime/on_double.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

constexpr unsigned kSecondsToLive = 300;

std::string current_test() {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  return fmt::format("{}.{}", test.test_suite_name(), test.name());
}

std::string command_for(const JobShape& shape, int job, int rank, const Scratch& scratch) {
  std::map<std::string, std::string> variables = shape.variables;
  if (is_on_double() && !variables.contains("LOCKSTEP_BACKEND")) place_on_double(rank, variables);
  variables.insert({{"LOCKSTEP_BACKEND", "cpu"},
                    {"LOCKSTEP_TIMEOUT_MS", "120000"},
                    {"NCCL_SOCKET_IFNAME", "=lo"},
                    {"TEST_JOB", std::to_string(job)},
                    {"TEST_RANK", std::to_string(rank)},
                    {"TEST_FOLDER", scratch.path("")}});
  const int host = shape.ranks_per_host > 0 ? rank / shape.ranks_per_host : 0;
  variables.emplace("NCCL_HOSTID", fmt::format("node{}", host));
  std::string command = "exec env";
  for (const auto& [name, value] : variables) command += fmt::format(" '{}={}'", name, value);
  return fmt::format("{} '{}' --gtest_filter={} --gtest_brief=1", command,
                     std::filesystem::read_symlink("/proc/self/exe").string(), current_test());
}

void supervise(const JobShape& shape, int job) {
  const Scratch scratch;
  std::vector<Outcome> outcomes(shape.ranks);
  std::vector<std::jthread> waiting;
  waiting.reserve(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    waiting.emplace_back([&, rank] {
      outcomes[rank] = run_shell(command_for(shape, job, rank, scratch));
      if (outcomes[rank].status != 0 && rank != shape.killed) scratch.write("failed", "");
    });
  }
  waiting.clear();
  for (int rank = 0; const auto& [status, out, err] : outcomes) {
    const bool finished = std::filesystem::exists(scratch.path(fmt::format("finished-{}", rank)));
    EXPECT_TRUE(rank == shape.killed ? status != 0 && !finished : status == 0 && finished)
        << "rank " << rank << " of job " << job << " ended with " << status << ":\n"
        << out << err;
    ++rank;
  }
}

void supervise(const std::vector<JobShape>& shapes, std::size_t first_job) {
  constexpr std::size_t kJobsAtATime = 6;
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> supervisors(std::min(kJobsAtATime, shapes.size()));
  for (std::jthread& supervisor : supervisors) {
    supervisor = std::jthread([&] {
      for (std::size_t index = next++; index < shapes.size(); index = next++) {
        supervise(shapes[index], static_cast<int>(first_job + index));
      }
    });
  }
}

}  // namespace

ncclResult_t when_settled(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclInProgress) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return state;
}

void Process::publish(const std::string& name, std::string_view text) const {
  const std::string draft = path(fmt::format("draft-{}", rank));
  std::ofstream(draft) << text;
  std::filesystem::rename(draft, path(name));
}

std::string Process::await(const std::string& name) const {
  while (!std::filesystem::exists(path(name))) {
    if (std::filesystem::exists(path("failed"))) _exit(1);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return read_file(path(name), 16_MiB);
}

void Process::barrier() {
  publish(fmt::format("barrier-{}-{}", ++occasions_, rank));
  for (int other = 0; other < ranks; ++other)
    await(fmt::format("barrier-{}-{}", occasions_, other));
}

ncclUniqueId Process::shared_id(int maker) {
  const std::string name = fmt::format("id-{}", ++occasions_);
  if (rank == maker) {
    ncclUniqueId id{};
    EXPECT_OK(ncclGetUniqueId(&id));
    publish(name, runtime::pack(id));
  }
  return runtime::unpack<ncclUniqueId>(await(name));
}

ncclComm_t Process::join() {
  ncclComm_t comm = nullptr;
  if (ncclCommInitRank(&comm, ranks, shared_id(), rank) != ncclSuccess) {
    throw std::runtime_error(ncclGetLastError(nullptr));
  }
  return comm;
}

void in_processes(const JobShape& shape, const std::function<void(Process&)>& body) {
  in_processes(std::vector{shape}, [&](Process& self, std::size_t) { body(self); });
}

void in_processes(const std::vector<JobShape>& shapes,
                  const std::function<void(Process&, std::size_t)>& body) {
  static std::map<std::string, std::size_t> jobs_by_test;
  std::size_t& jobs = jobs_by_test[current_test()];
  const std::size_t first = std::exchange(jobs, jobs + shapes.size());
  const char* own_job = std::getenv("TEST_JOB");
  if (own_job == nullptr) return supervise(shapes, first);
  const std::size_t index = std::stoul(own_job) - first;
  if (index >= shapes.size()) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kSecondsToLive);
  setvbuf(stdout, nullptr, _IONBF, 0);
  Process process(std::stoi(std::getenv("TEST_RANK")), shapes[index].ranks,
                  std::getenv("TEST_FOLDER"));
  body(process, index);
  process.publish(fmt::format("finished-{}", process.rank));
}

}  // namespace lockstep::test
