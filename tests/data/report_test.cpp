#include "report/report.hpp"

#include <gmock/gmock.h>

#include "report/chart.hpp"
#include "tests/support/sweeps.hpp"

namespace lockstep::tuner {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Report, TextStaysTextInEveryPart) {
  const std::string text = "\"><img src=x>";
  std::vector<Measurement> rows = test::sweep_rows();
  rows[0].algorithm.reset();
  rows[0].foreign_algorithm = text;
  report::Report report(text, text);
  report.figures({{text, text}});
  report.answer(text, {text}, report::Report::Tone::bad);
  report.code(text, {text});
  report.heading(text);
  report.paragraph(text);
  report.notes(text, {text});
  report.table({text}, {{text}});
  report.curves({{text, rows}, {text, rows}});
  report.measured_against_predicted(rows, std::vector(rows.size(), Time{30}));
  report.winners(text, {{text, {{0_B, Bytes{~0ULL}, text, true}}}});
  report.shares(text, {{text, 0.5, text}});
  report.heat_map(text, {{text}, {text, text}, {1.0, std::nullopt}, text});
  const std::string page = report.html();
  EXPECT_THAT(page, HasSubstr("&quot;&gt;&lt;img src=x&gt;"));
  for (const char* unwanted : {"<img", "<script", "http:", "https:", "nan", "inf"}) {
    EXPECT_THAT(page, Not(HasSubstr(unwanted)));
  }
}

TEST(Report, ShowsTheWinnerAtEachSize) {
  std::vector<Measurement> rows = test::sweep_rows();
  for (const Measurement& row : test::sweep_rows(Algorithm::tree, Time{10}, Rate::gb_per_s(100))) {
    rows.push_back(row);
  }
  report::Report report("", "");
  report.curves({{"", rows}});
  EXPECT_THAT(report.html(), HasSubstr("tree/simple: 1 KiB to 2 MiB"));
  EXPECT_THAT(report.html(), HasSubstr("ring/simple: 4 MiB to 1 GiB"));
}

TEST(Report, ALargeHeatMapKeepsItsWorstCell) {
  report::HeatMap map{std::vector<std::string>(300), std::vector<std::string>(300), {}, "GB/s"};
  map.cells.assign(map.rows.size() * map.columns.size(), 48.0);
  map.cells[40'000] = 11.5;
  report::Report report("", "");
  report.heat_map("", map);
  EXPECT_THAT(report.html(), HasSubstr("11.5 GB/s"));
  EXPECT_LT(report.html().size(), 2'000'000);
}

TEST(Report, ABinnedHeatMapNamesTheWeakDeviceItself) {
  constexpr std::size_t kSide = 256;
  report::HeatMap map{.unit = "GB/s"};
  for (std::size_t i = 0; i < kSide; ++i) map.rows.push_back(fmt::format("nic{}", i));
  map.columns = map.rows;
  for (std::size_t i = 0; i < kSide * kSide; ++i)
    map.cells.emplace_back(i / kSide == 141 ? 12 : 48);
  report::Report report("", "");
  report.heat_map("", map);
  EXPECT_THAT(report.html(), HasSubstr("nic141 to nic0: 12 GB/s"));
  EXPECT_THAT(report.html(), testing::ContainsRegex("class=\"weak\"><text[^>]*>nic141<"));
  EXPECT_THAT(report.html(), Not(HasSubstr("nic140 to")));
}

TEST(Report, AxesEndOnRoundValues) {
  const report::Axis time(report::Scale::microseconds, 23, 4000, 0, 300);
  EXPECT_THAT(time.ticks(), testing::ElementsAre(10, 100, 1000, 10000));
  EXPECT_NEAR(time.at(100), 100, 1e-9);
  EXPECT_EQ(report::Axis(report::Scale::gb_per_s, 1, 397, 0, 1).ticks().back(), 400);
}

}  // namespace
}  // namespace lockstep::tuner
