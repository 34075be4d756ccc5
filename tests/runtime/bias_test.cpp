// ncclAllReduceWithBias between processes. tests/kernels has every algorithm and protocol.
#include <gmock/gmock.h>

#include <algorithm>
#include <span>

#include "tests/runtime/processes.hpp"

namespace lockstep::test {
namespace {

/// In a window, a rank would otherwise write its peers' outputs, and it cannot know their biases.
TEST(AllReduceWithBias, AddsEachRanksOwnBiasInWindowsToo) {
  in_processes({.ranks = 3}, [](Process& self) {
    constexpr std::size_t kCount = 1001;
    ncclComm_t comm = self.join();
    void* memory = nullptr;
    ASSERT_OK(ncclMemAlloc(&memory, kCount * sizeof(float)));
    ncclWindow_t window = nullptr;
    ASSERT_OK(ncclCommWindowRegister(comm, memory, kCount * sizeof(float), &window,
                                     NCCL_WIN_COLL_SYMMETRIC));
    const std::span values(static_cast<float*>(memory), kCount);
    std::ranges::fill(values, self.rank + 1);
    const std::vector bias(kCount, 100.F * static_cast<float>(self.rank));

    ASSERT_OK(ncclAllReduceWithBias(memory, memory, kCount, ncclFloat, ncclSum, comm, nullptr,
                                    bias.data()));
    EXPECT_EQ(std::ranges::count(values, 6 + bias[0]), kCount);
    EXPECT_EQ(
        ncclAllReduceWithBias(memory, memory, kCount, ncclFloat, ncclSum, comm, nullptr, nullptr),
        ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(comm), testing::HasSubstr("the bias"));
    EXPECT_OK(ncclCommDestroy(comm));
    EXPECT_OK(ncclMemFree(memory));
  });
}

}  // namespace
}  // namespace lockstep::test
