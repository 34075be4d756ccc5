// NCCL_DEBUG=INFO logs as large jobs leave them: with splits, unknown calls and mixed lines.
#include <gmock/gmock.h>

#include "base/text.hpp"
#include "model/workload/workload.hpp"

namespace lockstep {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

/// Of a job with four ranks on each host.
std::string log_prefix(int rank) {
  return fmt::format("host{}:{}:7 [{}] NCCL INFO ", rank / 4, 100 + rank, rank % 4);
}

std::string call_text(std::string_view name, int count, std::string_view comm = "0xa",
                      int ranks = 8) {
  return fmt::format(
      "{}: opCount 0 sendbuff 0x1 recvbuff 0x2 count {} datatype 1 op 0 root 0 comm {} "
      "[nranks={}] stream 0x9\n",
      name, count, comm, ranks);
}

std::string world_lines() {
  std::string log;
  for (int rank = 0; rank < 8; ++rank) {
    log += fmt::format(
        "{}ncclCommInitRankConfig comm 0xa rank {} nranks 8 commId 0x77 - Init COMPLETE\n",
        log_prefix(rank), rank);
  }
  return log;
}

/// `tag` is what the library's version logs to tell one split from another.
std::string split_lines(std::string_view comm, std::string_view parent, std::string_view tag,
                        const std::vector<std::vector<int>>& colours) {
  std::string log;
  for (const char* stage : {"START", "COMPLETE"}) {
    for (int colour = 0; const std::vector<int>& members : colours) {
      for (int key = 0; const int rank : members) {
        log += fmt::format(
            "{}ncclCommSplit comm {} rank {} nranks {} parent {} {} color {} key {}- Init {}\n",
            log_prefix(rank), comm, key, members.size(), parent, tag, colour, key, stage);
        ++key;
      }
      ++colour;
    }
  }
  return log;
}

std::vector<std::uint64_t> sizes_in(const Workload& workload) {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(workload.operations.size());
  for (const WorkloadOperation& operation : workload.operations)
    sizes.push_back(operation.bytes.count);
  return sizes;
}

TEST(DebugLog, SplitsAreMatchedByParentCountAndColour) {
  for (const auto& [first, second] :
       {std::pair("splitCount 1", "splitCount 2"), std::pair("childCount 1", "childCount 2"),
        std::pair("commId 0x5", "commId 0x5")}) {
    const Workload workload = workload_from_log(
        world_lines() + split_lines("0xb", "0xa", first, {{4, 0}, {5, 1}, {6, 2}, {7, 3}}) +
            split_lines("0xc", "0xa", second, {{0, 2}, {1, 3}, {4, 6}, {5, 7}}) + log_prefix(0) +
            call_text("AllReduce", 8, "0xb", 2) + log_prefix(0) +
            call_text("AllReduce", 8, "0xc", 2),
        "log", 8, 4);
    ASSERT_EQ(workload.groups.size(), 3) << first;
    EXPECT_EQ(workload.groups[1].stride, 4) << first;
    EXPECT_EQ(workload.groups[2].stride, 2) << first;
    EXPECT_EQ(workload.notes.size(), 1) << first;
  }
}

TEST(DebugLog, ASplitOfASplitAnUnevenOneAndAReusedAddressArePlaced) {
  const Workload workload = workload_from_log(
      world_lines() + split_lines("0xb", "0xa", "splitCount 1", {{0, 2, 4, 6}, {1, 3, 5, 7}}) +
          split_lines("0xc", "0xb", "splitCount 1", {{0, 4}, {2, 6}}) + log_prefix(0) +
          call_text("AllReduce", 8, "0xc", 2) +
          split_lines("0xc", "0xa", "splitCount 2", {{0, 1, 7}}) + log_prefix(0) +
          call_text("AllReduce", 8, "0xc", 3),
      "log", 8, 4);
  ASSERT_EQ(workload.groups.size(), 3);
  EXPECT_EQ(workload.groups[1].stride, 4);
  EXPECT_THAT(workload.groups[2].ranks, ElementsAre(Rank{0}, Rank{1}, Rank{7}));
}

TEST(DebugLog, RcclsOtherNamesAreKnownAndUnknownCallsAreCounted) {
  std::string log;
  for (int count = 1;
       const char* name : {"mscclpp_ncclAllReduce", "Frobnicate", "mscclFuncAllReduce",
                           "AllReduceWithBias", "Frobnicate"}) {
    log += log_prefix(0) + call_text(name, count++);
  }
  const Workload workload = workload_from_log(log, "log", 8, 4);
  EXPECT_THAT(sizes_in(workload), ElementsAre(1, 3, 4));
  EXPECT_THAT(workload.notes, Contains(HasSubstr("skipped 2 lines that cannot be read; the first "
                                                 "is line 2: unknown collective 'Frobnicate'")));
  EXPECT_THAT([] { workload_from_log(log_prefix(0) + call_text("Frobnicate", 1), "log", 8, 4); },
              testing::ThrowsMessage<BadInput>(HasSubstr("log:1: no call can be read")));
}

TEST(DebugLog, MixedLinesAreSortedOutOrCounted) {
  const auto read = [](const std::string& mixed) {
    return workload_from_log(mixed + log_prefix(0) + call_text("Broadcast", 64), "log", 8, 4);
  };
  const std::string ours = call_text("Broadcast", 5);
  const std::string theirs = call_text("Broadcast", 6, "0xf");
  EXPECT_THAT(sizes_in(read(log_prefix(0) + log_prefix(3) + theirs + ours)), ElementsAre(5, 64));
  EXPECT_THAT(sizes_in(read(log_prefix(3) + theirs.substr(0, 30) + log_prefix(0) + ours)),
              ElementsAre(5, 64));
  const std::array lost_calls{log_prefix(0) + log_prefix(3) + ours + theirs,
                              log_prefix(0) + ours.substr(0, 55) + log_prefix(3) + theirs, ours};
  for (const std::string& lost : lost_calls) {
    EXPECT_THAT(sizes_in(read(lost)), ElementsAre(64)) << lost;
    EXPECT_THAT(read(lost).notes, Contains(HasSubstr("skipped 1 line "))) << lost;
  }
}

}  // namespace
}  // namespace lockstep
