#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <random>

#include "tests/support/sweeps.hpp"
#include "tuner/data/compare.hpp"
#include "tuner/data/outliers.hpp"

namespace lockstep::tuner {
namespace {

std::vector<Measurement> noisy_sweep(std::mt19937& random, double deviation) {
  std::vector<Measurement> rows = test::sweep_rows();
  for (Measurement& row : rows) row.time *= std::lognormal_distribution(0.0, deviation)(random);
  return rows;
}

RC_GTEST_PROP(Outliers, FlagsJustThePlantedStallInAnyOrder, (unsigned seed)) {
  std::mt19937 random(seed);
  std::vector<Measurement> rows = noisy_sweep(random, 0.1);
  const int stalled = static_cast<int>(random() % rows.size());
  rows[stalled].time *= 20;
  std::shuffle(rows.begin(), rows.end(), random);
  const FilteredRows filtered = filter_outliers(rows);
  RC_ASSERT(filtered.flagged.size() == 1U);
  RC_ASSERT(filtered.flagged[0].row.source.line == stalled + 1);
}

TEST(Compare, RarelyTakesNoiseForARegressionAndRarelyMissesOne) {
  constexpr int kTrials = 300;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the trials must repeat
  for (const double deviation : {0.01, 0.02, 0.03, 0.05}) {
    int false_alarms = 0;
    int misses = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const Dataset before{noisy_sweep(random, deviation)};
      Dataset after{noisy_sweep(random, deviation)};
      const auto regressed = [&] {
        return std::ranges::any_of(compare(before, after, 0.05).changes, &Change::regression);
      };
      false_alarms += regressed() ? 1 : 0;
      for (int i = 0; i < 4; ++i) after.rows[(trial % 17) + i].time *= 1.05 + (8 * deviation);
      misses += regressed() ? 0 : 1;
    }
    EXPECT_LE(false_alarms, kTrials / 25) << deviation;
    EXPECT_LE(misses, kTrials / 25) << deviation;
  }
}

}  // namespace
}  // namespace lockstep::tuner
