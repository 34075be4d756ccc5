// Caps on what the meter counts, which is the same in every run. docs/kernels.md has the figures.
#include "model/machine/machine_file.hpp"
#include "model/names.hpp"
#include "tests/emulated/emulated_job.hpp"
#include "tests/rig/metered_costs.hpp"

namespace lockstep::test {
namespace {

class Counts : public OnKernels, public testing::Test {
 protected:
  void SetUp() override { load("gfx950"); }

  void expect_at_most(const MeteredCall& call, std::uint64_t instructions, std::uint64_t waits) {
    const emulator::Counts counts = meter_call(*code, call).reading.slowest;
    SCOPED_TRACE(fmt::format("{} of {}", call.collective, readable(call.bytes)));
    EXPECT_LE(counts.instructions, instructions);
    EXPECT_LE(counts.memory_waits, waits);
  }

  static MeteredCall ring(const char* protocol, Bytes bytes) {
    return {.bytes = bytes,
            .ranks = 2,
            .options = {.algorithms = "ring", .protocols = protocol, .channels = 1},
            .interpreted = true};
  }
};

TEST_F(Counts, OfSmallCalls) {
  expect_at_most({.bytes = 1_KiB}, 620, 3);
  const auto two_shot = [](const char* protocol, int channels) {
    return MeteredCall{
        .bytes = 512_KiB,
        .options = {.algorithms = "twoshot", .protocols = protocol, .channels = channels}};
  };
  expect_at_most(two_shot("ll128", 64), 1320, 8);
  expect_at_most(two_shot("simple", 16), 950, 12);
  for (const Collective collective :
       {Collective::allgather, Collective::reducescatter, Collective::alltoall}) {
    expect_at_most({.collective = collective, .bytes = 1_KiB}, 760, 4);
  }
  expect_at_most(ring("ll", 1_KiB), 1680, 9);
}

// The limits are 1.25 and 1.5 times what benchmarks/kernels/critical-path gives its yardsticks.
TEST_F(Counts, TheDefaultChoiceStaysNearABareKernel) {
  EXPECT_LE(meter_call(*code, {.bytes = 1_KiB}).reading.us, 1.25 * 3.08);
  EXPECT_LE(meter_call(*code, {.bytes = 1_KiB}, emulator::kOptimistic).reading.us, 1.25 * 1.82);
  for (const Bytes bytes : {64_KiB, 256_KiB, 512_KiB}) {
    EXPECT_LE(meter_call(*code, {.bytes = bytes}).reading.us, 1.5 * 6.00);
    EXPECT_LE(meter_call(*code, {.bytes = bytes}, emulator::kOptimistic).reading.us, 1.5 * 3.14);
  }
}

TEST_F(Counts, ForEachFurtherSixteenBytes) {
  for (const bool interpreted : {false, true}) {
    MeteredCall two_shot{.bytes = 512_KiB,
                         .options = {.algorithms = "twoshot", .protocols = "simple", .channels = 1},
                         .interpreted = interpreted};
    EXPECT_LE(steady_instructions(*code, two_shot), 35);
    two_shot.options.registered = true;
    EXPECT_LE(steady_instructions(*code, two_shot), 20);
  }
  EXPECT_LE(steady_instructions(*code, ring("simple", 512_KiB)), 35);
  EXPECT_LE(steady_instructions(*code, ring("ll128", 512_KiB)), 142);
  EXPECT_LE(steady_instructions(*code, ring("ll", 512_KiB)), 245);
}

TEST_F(Counts, ThePresetsMeteredCostsAreThoseOfTodaysKernels) {
  const MeteredCosts costs = preset("mi355x").performance.metered.value();
  const std::vector<CostSample> samples = sample_costs(*code);
  double sum = 0;
  for (const CostSample& sample : samples) sum += std::abs(sample.error(costs));
  EXPECT_LT(sum / static_cast<double>(samples.size()), 0.12)
      << "benchmarks/kernels/critical-path --fit prints new figures";
}

TEST_F(Counts, TheListingAddsUpToTheTimeAndNamesSourceLines) {
  const Metered metered = meter_call(*code, {.bytes = 1_KiB}, emulator::kOptimistic, true);
  const std::string last =
      metered.listing.substr(metered.listing.rfind('\n', metered.listing.size() - 2));
  EXPECT_NEAR(std::stod(last), metered.reading.us * 1000, 1);
  EXPECT_NE(metered.listing.find("hop"), std::string::npos);
  EXPECT_NE(metered.listing.find("kernels/short_fifo_kernel.hpp:"), std::string::npos);
}

}  // namespace
}  // namespace lockstep::test
