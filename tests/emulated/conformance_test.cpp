// The shipped machine code under the weak memory model. The tests take a part of the cases, unless
// LOCKSTEP_TEST_ALL is set.
#include <gmock/gmock.h>

#include <cstring>
#include <random>
#include <set>

#include "kernels/host_access.hpp"
#include "model/names.hpp"
#include "tests/emulated/emulated_job.hpp"

namespace lockstep::test {
namespace {

using testing::IsEmpty;

class Conformance : public OnKernels, public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { load(GetParam()); }

  static int stride(int usual) { return std::getenv("LOCKSTEP_TEST_ALL") != nullptr ? 1 : usual; }

  EmulatedRig rig_of(const std::vector<int>& ranks_per_node, int threads = 128,
                     std::uint64_t first_step = 0) {
    return {emulated_job(*code, ranks_per_node, threads), *code, test_seed(), first_step};
  }
};

TEST_P(Conformance, EveryCollectiveUnderEveryChoice) {
  struct Job {
    std::vector<int> ranks_per_node;
    int threads;
    int stride;
  };
  for (const Job& job :
       {Job{{1}, 64, 1}, Job{{2}, 512, 1}, Job{{3}, 64, 1}, Job{{4}, 256, 3}, Job{{5}, 128, 3},
        Job{{7}, 192, 7}, Job{{8}, 128, 3}, Job{{2, 2}, 128, 3}, Job{{7, 8}, 64, 9}}) {
    EmulatedRig rig = rig_of(job.ranks_per_node, job.threads);
    EXPECT_THAT(conformance_failures(rig, 320_KiB, stride(job.stride)), IsEmpty());
  }
}

TEST_P(Conformance, TheInterpreterAloneAndBesideShortKernels) {
  for (const auto& [ranks, interpreting] :
       {std::pair(3, 0xffU), std::pair(8, 0xffU), std::pair(4, 0x6U), std::pair(8, 0x5aU)}) {
    EmulatedRig rig = rig_of({ranks});
    rig.lowers = [interpreting](Rank rank) { return (interpreting >> index(rank) & 1U) == 0; };
    EXPECT_THAT(conformance_failures(rig, 24_KiB, stride(ranks == 8 ? 7 : 1)), IsEmpty());
  }
}

TEST_P(Conformance, EveryTypeInEveryCollective) {
  EmulatedRig rig = rig_of({3});
  EXPECT_THAT(type_failures(rig), IsEmpty());
}

TEST_P(Conformance, MorePortsThanAreStagedAtOnce) {
  Machine machine = emulated_job(*code, {1}, 128, 1).machine();
  machine.capabilities.channels = 1;
  EmulatedRig rig(job_of(machine, {7, 7, 7, 7, 7}), *code, test_seed());
  for (const auto& [protocol, count] :
       {std::pair(Protocol::ll, 12'001U), std::pair(Protocol::simple, 560U)}) {
    EXPECT_EQ(rig.run({.count = count}, {Algorithm::direct, protocol, 1, Variant::twoshot}), "");
  }
}

// Ranks get several calls ahead of each other, across the step at which 32-bit flags come round.
TEST_P(Conformance, CallsBackToBack) {
  for (const Protocol protocol : every<Protocol>()) {
    EmulatedRig rig = rig_of({4}, 128, (std::uint64_t{1} << 32U) - 20);
    std::mt19937_64 random(test_seed());
    rig.lowers = [&](Rank) { return random() % 4 != 0; };
    std::vector<Rig::Staged> calls;
    for (int call = 0; call < 60; ++call) {
      const auto collective = every<Collective>()[random() % every<Collective>().size()];
      const check::Case one{.collective = collective,
                            .count = 4 * (1 + random() % 200),
                            .registered = !is_point_to_point(collective) && random() % 3 == 0};
      const Variant variant = collective != Collective::allreduce ? Variant::none
                              : call % 2 == 0                     ? Variant::oneshot
                                                                  : Variant::twoshot;
      rig.launch(
          calls.emplace_back(rig.stage({one}, {Algorithm::direct, protocol, 1, variant}, call)));
    }
    rig.synchronize();
    for (const Rig::Staged& call : calls) EXPECT_EQ(rig.check(call), "") << name_of(protocol);
  }
}

TEST_P(Conformance, ASchedulesThreadBlocksWaitForEachOther) {
  EmulatedRig rig = rig_of({3});
  EXPECT_THAT(schedule_failures(rig), IsEmpty());
}

TEST_P(Conformance, ARankThatDisagreesIsNamed) {
  for (const Choice& base : choices_for(Collective::allreduce)) {
    for (const check::Case& theirs :
         {check::Case{.count = 32}, check::Case{.count = 64, .type = DataType::int32}}) {
      EmulatedRig rig = rig_of({2});
      const Choice choice{base.algorithm, base.protocol, 1, base.variant};
      if (choice.algorithm == Algorithm::tree || obstacle(rig.topology(), {.count = 64}, choice))
        continue;
      const Rig::Staged staged = rig.stage({{.count = 64}, theirs}, choice, 1);
      rig.launch(staged);
      rig.synchronize();
      for (const int rank : {0, 1}) {
        const auto mismatch =
            kernels::read_mismatch(rig.thread_block_status(rank)[0]).value_or(kernels::Mismatch{});
        EXPECT_EQ(mismatch.peer, Rank{1 - rank});
        EXPECT_EQ(mismatch.theirs.signature, staged.launches[1 - rank].bindings[0].signature);
        EXPECT_EQ(rig.status(rank).abort, 1U);
      }
    }
  }
}

TEST_P(Conformance, AWaitNamesItsPeersAndEndsWithAnAbort) {
  for (const bool lowers : {false, true}) {
    for (const Protocol protocol : every<Protocol>()) {
      EmulatedRig rig = rig_of({3});
      rig.lowers = [&](Rank) { return lowers; };
      const Rig::Staged staged = rig.stage({{.count = 64, .registered = true}},
                                           {Algorithm::direct, protocol, 1, Variant::twoshot}, 1);
      rig.launch(1, staged.launches[1]);
      std::set<int> awaited;
      rig.observe = [&] {
        for (const kernels::Wait& wait : kernels::read_waits(rig.thread_block_status(1)[0]))
          awaited.insert(index(wait.peer));
        if (awaited.size() == 2) rig.status(1).abort = 1;
      };
      rig.synchronize();
      EXPECT_THAT(awaited, testing::ElementsAre(0, 2));
      EXPECT_TRUE(kernels::read_post(rig.status(1), 1).has_value());
    }
  }
}

/// Elements of any width, among them zeros, denormals, the largest values, infinities and NaNs of
/// every floating-point type, with both signs. Neighbouring ranks often have the same one.
void fill_with_awkward_values(std::span<std::byte> bytes, DataType type, int rank) {
  const std::uint64_t width = size_of(type).count;
  const std::uint64_t sign = std::uint64_t{1} << (8 * width - 1);
  const int mantissa = type == DataType::float64    ? 52
                       : type == DataType::float32  ? 23
                       : type == DataType::float16  ? 10
                       : type == DataType::bfloat16 ? 7
                                                    : 2;
  const std::uint64_t normal = std::uint64_t{1} << mantissa;
  const std::uint64_t infinity = sign - normal;
  for (std::uint64_t i = 0; i < bytes.size() / width; ++i) {
    const std::uint64_t noise = hash_of(i, i % 3 == 0 ? 0 : rank);
    const std::array values{0UL,
                            0UL,
                            1UL,
                            noise % normal,
                            normal,
                            infinity - 1,
                            infinity,
                            infinity + 1,
                            infinity + noise % normal,
                            sign - 1,
                            noise,
                            noise,
                            noise,
                            noise};
    const std::uint64_t value = values[(noise >> 40U) % values.size()] ^ (noise >> 32U & 1U) * sign;
    std::memcpy(&bytes[i * width], &value, width);
  }
}

/// Every rank's output, with its input as its bias if that is asked for.
std::vector<std::byte> awkward_results(Rig& rig, const check::Case& one, Choice choice,
                                       bool biased) {
  rig.adjust = [&](kernels::Binding& binding) { binding.bias = biased ? binding.input : nullptr; };
  const Rig::Staged staged = rig.stage({one}, choice, 1);
  const std::uint64_t bytes = (size_of(one.type) * one.count).count;
  for (int rank = 0; const check::Trial& trial : staged.trials) {
    fill_with_awkward_values({staged.images[rank] + trial.input_offset().count, bytes}, one.type,
                             rank);
    ++rank;
  }
  rig.launch(staged);
  rig.synchronize();
  std::vector<std::byte> results;
  for (int rank = 0; const check::Trial& trial : staged.trials) {
    std::copy_n(staged.images[rank++] + trial.output_offset().count, bytes,
                std::back_inserter(results));
  }
  rig.unstage();
  return results;
}

TEST_P(Conformance, GivesTheBitsOfTheCpuForEveryTypeAndOperator) {
  EmulatedRig gpu = rig_of({3});
  Rig cpu(gpu.topology());
  const std::array choices{Choice{Algorithm::ring, Protocol::simple, 1},
                           Choice{Algorithm::ring, Protocol::ll128, 1},
                           Choice{Algorithm::direct, Protocol::ll, 1, Variant::oneshot},
                           Choice{Algorithm::direct, Protocol::simple, 1, Variant::twoshot}};
  for (check::Case one : check::arithmetic_cases()) {
    for (const Choice& choice : choices) {
      for (const bool biased : {false, true}) {
        one.count = biased ? 211 : 960;
        EXPECT_TRUE(awkward_results(gpu, one, choice, biased) ==
                    awkward_results(cpu, one, choice, biased))
            << one.name() << " by " << name_of(choice.algorithm) << ' ' << name_of(choice.protocol)
            << (biased ? ", biased" : "");
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Amd, Conformance, testing::Values("gfx942", "gfx950"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace lockstep::test
