// An all-reduce with a bias. tests/emulated holds the GPUs to the CPU's bits.
#include <gmock/gmock.h>

#include <numeric>

#include "model/names.hpp"
#include "tests/rig/rig.hpp"

namespace lockstep::test {
namespace {

/// Rank r gives r + i in place, and has the bias 1000 * r - i.
void expect_biased_results(Rig& rig, Choice choice, Operator op, int count) {
  std::vector<std::vector<float>> biases;
  rig.adjust = [&](kernels::Binding& binding) {
    std::vector<float>& bias = biases.emplace_back(count);
    for (int i = 0; i < count; ++i)
      bias[i] = static_cast<float>(1000 * (std::ssize(biases) - 1) - i);
    binding.bias = reinterpret_cast<const std::byte*>(bias.data());
  };
  const Rig::Staged staged =
      rig.stage({{.count = 1UL * count, .op = op, .placement = {.in_place = true}}}, choice, 1);
  const auto values_of = [&](int rank) {
    return std::span(
        reinterpret_cast<float*>(staged.images[rank] + staged.trials[rank].input_offset().count),
        count);
  };
  for (int rank = 0; rank < 3; ++rank)
    std::iota(values_of(rank).begin(), values_of(rank).end(), rank);
  rig.launch(staged);
  rig.synchronize();
  for (int rank = 0; rank < 3; ++rank) {
    std::vector<float> right(count);
    for (int i = 0; i < count; ++i) {
      right[i] = op == Operator::sum ? static_cast<float>(3 * i + 3) + biases[rank][i]
                                     : std::max(static_cast<float>(i + 2), biases[rank][i]);
    }
    EXPECT_TRUE(std::ranges::equal(values_of(rank), right)) << fmt::format(
        "{} {} {}, rank {}", choice.algorithm, choice.variant, choice.protocol, rank);
  }
}

TEST(Bias, JoinsEachRanksOwnResultByTheCallsOperator) {
  Rig plain(job_of(small_fifo_machine(), {3}));
  Rig wide(plain.topology(), wide_cpu({.threads = 4, .wave = 2}));
  wide.lowers = [](Rank rank) { return rank != Rank{1}; };
  for (const Choice& choice : choices_for(Collective::allreduce)) {
    if (obstacle(plain.topology(), {.count = 1}, choice)) continue;
    for (Rig* rig : {&plain, &wide}) {
      expect_biased_results(*rig, choice, Operator::sum, 1201);
      expect_biased_results(*rig, choice, Operator::max, 36);
    }
  }
}

}  // namespace
}  // namespace lockstep::test
