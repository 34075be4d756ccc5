#include "cli/probe_output.hpp"

#include <algorithm>

#include "probe/syntax.hpp"

namespace lockstep::cli {
namespace {

using probe::Reading;
using TextTable = std::vector<std::vector<std::string>>;

/// The first `labels` columns are set to the left, and the others to the right.
void print_aligned(const TextTable& table, std::size_t labels) {
  std::vector<std::size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : table) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += i < labels ? fmt::format("  {:<{}}", row[i], widths[i])
                         : fmt::format("  {:>{}}", row[i], widths[i]);
    }
    fmt::print("{}\n", line.erase(line.find_last_not_of(' ') + 1));
  }
}

std::string rate_text(double gb_per_s) {
  return fmt::format("{:.{}f}", gb_per_s, gb_per_s < 1 ? 4 : 2);
}

/// A star marks what a finding explains.
std::string reading_text(const Reading* reading) {
  if (reading == nullptr) return "- ";
  if (!reading->sound()) return reading->outcome.wrong > 0 ? "WRONG " : "FAILED ";
  return rate_text(reading->rate().gb_per_s()) + (reading->culprit >= 0 ? '*' : ' ');
}

void print_grid(const probe::ReadingGrid& grid) {
  const std::size_t labels = grid.rows.front().size();
  TextTable table(grid.columns.front().size(), std::vector<std::string>(labels));
  for (const probe::ReadingGrid::Label& label : grid.columns) {
    for (std::size_t line = 0; line < label.size(); ++line)
      table[line].push_back(label[line] + ' ');
  }
  for (auto cell = grid.cells.begin(); const probe::ReadingGrid::Label& label : grid.rows) {
    std::vector<std::string>& row = table.emplace_back(label);
    for (std::size_t i = 0; i < grid.columns.size(); ++i) row.push_back(reading_text(*cell++));
  }
  print_aligned(table, labels);
}

void print_readings(std::span<const Reading* const> readings, const probe::Site& site) {
  TextTable table{{"from", "to", "transfer", "lanes", "bytes", "time(us)", "GB/s ", "expected"}};
  for (const Reading* reading : readings) {
    const probe::Transfer& transfer = reading->transfer;
    table.push_back({end_name(transfer.from(), site), end_name(transfer.to(), site),
                     spelled(transfer), std::to_string(transfer.sub_executors),
                     std::to_string(transfer.bytes.count),
                     fmt::format("{:.1f}", reading->outcome.time.count()), reading_text(reading),
                     rate_text(reading->expected_rate().gb_per_s())});
  }
  print_aligned(table, 3);
}

std::vector<const Reading*> readings_in(const probe::Series& series) {
  std::vector<const Reading*> all(series.readings.size());
  std::ranges::transform(series.readings, all.begin(), [](const Reading& one) { return &one; });
  return all;
}

void print_extremes(const probe::Series& series, const probe::Site& site) {
  std::vector<const Reading*> ranked = readings_in(series);
  std::erase_if(ranked, [](const Reading* reading) { return !reading->sound(); });
  std::ranges::sort(ranked, {},
                    [](const Reading* one) { return std::pair(-one->rate().bytes_per_s, one); });
  const std::size_t count = std::min<std::size_t>(10, ranked.size());
  for (const char* which : {"fastest", "slowest"}) {
    if (count == 0) return;
    fmt::print("\n# The {} {} pairs\n", count, which);
    print_readings(std::span(ranked).first(count), site);
    std::ranges::reverse(ranked);
  }
}

void print_summaries(std::span<const probe::Series> all, bool titled) {
  TextTable table{{"GB/s", "transfers", "lowest", "mean", "highest", "expected"}};
  for (const probe::Series& series : all) {
    for (const auto& [what, transfers, lowest, mean, highest, expected] : summaries_of(series)) {
      table.push_back({titled ? series.title + ", " + what : what, std::to_string(transfers),
                       rate_text(lowest), rate_text(mean), rate_text(highest),
                       rate_text(expected)});
    }
  }
  fmt::print("\n");
  print_aligned(table, 1);
}

void print_series(const probe::Series& series, const probe::Site& site) {
  constexpr std::size_t kWidestMatrix = 64;
  std::vector<probe::ReadingGrid> grids;
  if (series.layout != probe::Section::Layout::rows) grids = grids_of(series, site);
  if (grids.empty() || grids.back().columns.size() > kWidestMatrix) {
    fmt::print("\n# {}\n", series.title);
    print_readings(readings_in(series), site);
  } else {
    for (const probe::ReadingGrid& grid : grids) {
      fmt::print("\n# {}: GB/s{}\n", grid.title,
                 series.layout == probe::Section::Layout::rings ? "" : " from row to column");
      print_grid(grid);
    }
  }
}

void print_aggregate(const probe::Series& series) {
  double total = 0;
  for (const Reading& reading : series.readings) total += reading.rate().gb_per_s();
  fmt::print("  aggregate: {} GB/s\n", rate_text(total));
}

void print_tables(const probe::Results& results, probe::Preset preset) {
  if (preset == probe::Preset::a2asweep) return print_summaries(results.series, true);
  for (const probe::Series& series : results.series) {
    if (series.layout == probe::Section::Layout::check) {
      fmt::print("{}\n", fmt::join(check_lines(series), "\n"));
      continue;
    }
    print_series(series, results.site);
    if (preset != probe::Preset::cmdline) print_summaries({&series, 1}, false);
    const bool in_turn = series.load == tuner::Load::alone || series.load == tuner::Load::both_ways;
    if (!in_turn && series.readings.size() > 1) print_aggregate(series);
    if (preset == probe::Preset::nicp2p) print_extremes(series, results.site);
  }
}

/// Cuts the lines down to `most`, and says how many are gone.
std::vector<std::string> first_lines(std::vector<std::string> lines, std::size_t most) {
  if (lines.size() <= most + 1) return lines;
  const std::size_t more = lines.size() - most;
  lines.resize(most);
  lines.push_back(fmt::format("... and {} more such lines", more));
  return lines;
}

void print_summary(const probe::Results& results) {
  constexpr std::size_t kMostFailsShown = 4;
  constexpr std::size_t kMostSlowestShown = 10;
  std::vector<const Reading*> ranked;
  for (const probe::Series& series : results.series) {
    if (series.layout == probe::Section::Layout::check) {
      fmt::print("{}\n", fmt::join(first_lines(check_lines(series), kMostFailsShown), "\n"));
    } else {
      std::ranges::copy_if(readings_in(series), std::back_inserter(ranked), &Reading::sound);
    }
  }
  if (!ranked.empty()) {
    print_summaries(results.series, true);
    const std::span worst = std::span(ranked).first(std::min(kMostSlowestShown, ranked.size()));
    std::ranges::sort(ranked, {}, [](const Reading* one) {
      return std::pair(one->without_fabric / one->outcome.time, one);
    });
    fmt::print("\n# The {} transfers furthest under their devices' rate\n", worst.size());
    print_readings(worst, results.site);
  }
  fmt::print("\n# This is a summary: --all, --format csv or --report has every transfer\n");
}

void print_transfer_rows(Format format, const probe::Results& results, tuner::Part part) {
  RowPrinter printer(format, {{"src_node"},
                              {fmt::format("src_{}", part)},
                              {"dst_node"},
                              {fmt::format("dst_{}", part)},
                              {"gb_per_s"},
                              {"expected_gb_per_s"},
                              {"floor_gb_per_s"},
                              {"status"},
                              {"culprit"},
                              {"src"},
                              {"dst"},
                              {"transfer"},
                              {"executor"},
                              {"load"},
                              {"lanes"},
                              {"bytes"},
                              {"time_us"},
                              {"wrong"},
                              {"gpu"},
                              {"origin"},
                              {"test"},
                              {"failure"},
                              {"limit"}});
  printer.stop_flushing();
  const auto if_so = [](bool known, const auto& value) { return known ? Cell(value) : Cell(); };
  for (const probe::Series& series : results.series) {
    for (const Reading& reading : series.readings) {
      const auto& [transfer, outcome, expected, without_fabric, floor, judged, culprit] = reading;
      const tuner::TransferEnd from = transfer.from();
      const tuner::TransferEnd to = transfer.to();
      const bool ran = outcome.failure.empty();
      const char* status = !ran                     ? "failed"
                           : outcome.wrong > 0      ? "wrong"
                           : reading.misses_floor() ? "under floor"
                           : culprit >= 0           ? "slow"
                                                    : "ok";
      printer.print({from.node,
                     if_so(from.part == part, from.index),
                     to.node,
                     if_so(to.part == part, to.index),
                     reading.rate().gb_per_s(),
                     reading.expected_rate().gb_per_s(),
                     if_so(floor > Rate{}, floor.gb_per_s()),
                     status,
                     culprit >= 0 ? results.findings[culprit].culprit : Cell{},
                     endpoint_name(from),
                     endpoint_name(to),
                     spelled(transfer),
                     std::string(name_of(transfer.executor())),
                     std::string(name_of(series.load)),
                     transfer.sub_executors,
                     static_cast<std::int64_t>(transfer.bytes.count),
                     if_so(ran, outcome.time.count()),
                     if_so(ran && results.origin == tuner::Origin::measured,
                           static_cast<std::int64_t>(outcome.wrong)),
                     results.site.machine.name,
                     std::string(name_of(results.origin)),
                     series.title,
                     if_so(!ran, outcome.failure),
                     if_so(reading.fabric_bound(), "fabric")});
    }
  }
}

/// The first few transfers that failed, and then the findings.
std::vector<std::string> closing_lines(const probe::Results& results) {
  constexpr std::size_t kMostListed = 20;
  std::vector<std::string> lines;
  std::size_t unsound = 0;
  for (const probe::Series& series : results.series) {
    for (const Reading& reading : series.readings) {
      if (reading.sound() || ++unsound > kMostListed) continue;
      lines.push_back(
          fmt::format("failed: {} to {}: {}", end_name(reading.transfer.from(), results.site),
                      end_name(reading.transfer.to(), results.site), reading.trouble()));
    }
  }
  if (unsound > kMostListed)
    lines.push_back(fmt::format("failed: {} more transfers", unsound - kMostListed));
  std::ranges::move(results.verdict(), std::back_inserter(lines));
  return lines;
}

}  // namespace

bool is_long(const probe::Results& results) {
  constexpr std::size_t kMostReadingsShown = 300;  // two nodes' NICs, as a matrix
  std::size_t shown = 0;
  for (const probe::Series& series : results.series) {
    shown += series.layout == probe::Section::Layout::check     ? check_lines(series).size()
             : series.layout == probe::Section::Layout::summary ? 1
                                                                : series.readings.size();
  }
  return shown > kMostReadingsShown;
}

void print_probe(Format format, const probe::Results& results, probe::Preset preset, bool summary) {
  constexpr std::size_t kMostClosingLines = 30;
  const bool table = format == Format::table;
  if (table) {
    fmt::print("# verdict: {}\n# {}\n", results.headline(), results.setting());
    summary ? print_summary(results) : print_tables(results, preset);
  } else {
    const bool nics = preset == probe::Preset::nicp2p || preset == probe::Preset::nicrings;
    print_transfer_rows(format, results, nics ? tuner::Part::nic : tuner::Part::gpu);
  }
  std::fflush(stdout);
  std::vector<std::string> closing = closing_lines(results);
  if (summary) closing = first_lines(std::move(closing), kMostClosingLines);
  fmt::print(table ? stdout : stderr, "{}{}\n", table ? "\n" : "", fmt::join(closing, "\n"));
}

}  // namespace lockstep::cli
