#include "tuner/data/outliers.hpp"

#include <gmock/gmock.h>

#include "tests/support/machines.hpp"
#include "tests/support/sweeps.hpp"

namespace lockstep::tuner {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::StartsWith;

std::vector<std::string> flag_messages(const std::vector<Measurement>& rows,
                                       const Machine* machine = nullptr) {
  const FilteredRows filtered = filter_outliers(rows, machine);
  EXPECT_EQ(filtered.kept.size() + filtered.flagged.size(), rows.size());
  std::vector<std::string> messages;
  messages.reserve(filtered.flagged.size());
  for (const Flagged& flagged : filtered.flagged) messages.push_back(flagged.message());
  return messages;
}

TEST(Outliers, FlagsAStallAnImpossibleRowAndWrongValuesWithFileAndLine) {
  std::vector<Measurement> rows = test::sweep_rows();
  EXPECT_THAT(flag_messages(rows), IsEmpty());
  rows[2].time = Time{20'000};
  rows[9].wrong = 3;
  rows[16].time = Time{10};
  EXPECT_THAT(flag_messages(rows), ElementsAre(StartsWith("sweep.csv:3: stall: 20000 us at 4 KiB"),
                                               StartsWith("sweep.csv:10: wrong values"),
                                               StartsWith("sweep.csv:17: impossible")));
}

TEST(Outliers, FindsDefectsAtTheEndsOfASweep) {
  std::vector<Measurement> rows = test::sweep_rows();
  for (const int i : {0, 1, 2, 20}) rows[i].time *= 30;
  EXPECT_THAT(flag_messages(rows),
              ElementsAre(StartsWith("sweep.csv:1: stall"), StartsWith("sweep.csv:2: stall"),
                          StartsWith("sweep.csv:3: stall"), StartsWith("sweep.csv:21: stall")));
  rows = test::sweep_rows();
  rows[20].time /= 3;
  EXPECT_THAT(flag_messages(rows), ElementsAre(StartsWith("sweep.csv:21: impossible")));
}

TEST(Outliers, KeepsASlowdownThatRepeatsConfirm) {
  std::vector<Measurement> rows = test::sweep_rows();
  rows[5].time *= 6;
  EXPECT_THAT(flag_messages(rows), ElementsAre(StartsWith("sweep.csv:6: stall")));
  rows.push_back(rows[5]);
  EXPECT_THAT(flag_messages(rows), IsEmpty());
}

TEST(Outliers, HoldsRowsToTheLinksThatTheJobCanUse) {
  const Machine machine = test::mesh_machine(8);
  Measurement row = test::sweep_rows().back();  // a bus bandwidth of about 300 GB/s
  EXPECT_THAT(flag_messages({row}, &machine), IsEmpty());
  row.ranks = 2;  // one link
  EXPECT_THAT(flag_messages({row}, &machine), ElementsAre(testing::HasSubstr("carry 50 GB/s")));
  row.collective = Collective::alltoall;  // half of it crosses the NICs
  row.ranks = 16;
  row.nodes = 2;
  EXPECT_THAT(flag_messages({row}, &machine), ElementsAre(testing::HasSubstr("carry 93.75 GB/s")));
}

}  // namespace
}  // namespace lockstep::tuner
