#include <gmock/gmock.h>

#include "model/algorithms/planner.hpp"
#include "model/machine/machine_file.hpp"

namespace lockstep {
namespace {

Machine with_ring_blocks(const std::string& line) {
  return parse_machine_toml("version = 1\npreset = 'mi300x'\n[capabilities]\n" + line, "site.toml");
}

/// Each of the four ranks has a block of one LL grain.
int ring_channels(const Machine& machine, Collective collective) {
  const Call call = benchmark_call(collective, 8_KiB, DataType::float32, 4, Rank{0});
  return channels_used({machine, 1, 4}, call, {Algorithm::ring, Protocol::ll});
}

TEST(RingBlocks, SetWhenARingTakesMoreChannels) {
  EXPECT_EQ(ring_channels(preset("mi300x"), Collective::allreduce), 1);
  const Machine machine = with_ring_blocks("ring_blocks.allreduce.ll = [2, 1]");
  for (const Machine& same : {machine, parse_machine_toml(machine_toml(machine), "written")}) {
    EXPECT_EQ(ring_channels(same, Collective::allreduce), 2 + 4);
    EXPECT_EQ(ring_channels(same, Collective::reducescatter), 1);
  }
}

TEST(RingBlocks, ABadValueIsNamed) {
  for (const std::string value : {"3", "[1]", "[-1, 0]", "[0, 2]"}) {
    EXPECT_THAT([&] { with_ring_blocks("ring_blocks.allgather.ll = " + value); },
                testing::ThrowsMessage<BadInput>(testing::HasSubstr("site.toml:4")));
  }
}

}  // namespace
}  // namespace lockstep
