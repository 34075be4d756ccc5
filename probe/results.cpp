#include "probe/results.hpp"

#include <algorithm>
#include <map>

#include "base/plural.hpp"
#include "probe/syntax.hpp"

namespace lockstep::probe {
namespace {

ReadingGrid::Label label_of(tuner::TransferEnd end, const std::vector<Location>& memory,
                            const Site& site) {
  const auto device = [](bool gpu, int index) {
    return fmt::format("{} {}", gpu ? "GPU" : "CPU", index);
  };
  if (end.part != tuner::Part::nic) return {device(end.part == tuner::Part::gpu, end.index)};
  return {fmt::format("node {}", end.node), site.nodes[end.node].nics[end.index].name,
          device(memory.front().on_gpu(), memory.front().index)};
}

ReadingGrid grid_of(std::string title, std::span<const Reading* const> readings, bool rings,
                    const Site& site) {
  using Axis = std::map<tuner::TransferEnd, std::pair<ReadingGrid::Label, std::size_t>>;
  const auto keys = [rings](const Transfer& transfer) {
    const tuner::TransferEnd from = transfer.from();
    return rings ? std::pair(tuner::TransferEnd{from.node}, tuner::TransferEnd{.index = from.index})
                 : std::pair(from, transfer.to());
  };
  Axis rows;
  Axis columns;
  for (const Reading* reading : readings) {
    const Transfer& transfer = reading->transfer;
    const auto [row, column] = keys(transfer);
    if (rows.contains(row) && columns.contains(column)) continue;
    const ReadingGrid::Label from = label_of(transfer.from(), transfer.sources, site);
    rows[row].first = rings ? ReadingGrid::Label{from[0]} : from;
    columns[column].first = rings ? ReadingGrid::Label{from[1], from[2]}
                                  : label_of(transfer.to(), transfer.sinks, site);
  }
  const auto number = [](Axis& axis) {
    std::vector<ReadingGrid::Label> labels;
    for (auto& [end, entry] : axis) {
      entry.second = labels.size();
      labels.push_back(entry.first);
    }
    return labels;
  };
  ReadingGrid grid{std::move(title), number(rows), number(columns)};
  grid.cells.resize(rows.size() * columns.size());
  for (const Reading* reading : readings) {
    const auto [row, column] = keys(reading->transfer);
    grid.cells[rows[row].second * columns.size() + columns[column].second] = reading;
  }
  return grid;
}

report::HeatMap heat_map_of(const ReadingGrid& grid) {
  const auto names = [](const std::vector<ReadingGrid::Label>& labels) {
    std::vector<std::string> all;
    all.reserve(labels.size());
    for (const ReadingGrid::Label& label : labels) {
      all.push_back(label.size() == 3 ? label[0] + " " + label[1] : label[0]);
    }
    return all;
  };
  report::HeatMap map{names(grid.rows), names(grid.columns), {}, "GB/s"};
  for (const Reading* reading : grid.cells) {
    // A GPU's copy to itself is forty times as fast, and would leave the links one colour.
    const bool shown = reading != nullptr && (reading->transfer.from() != reading->transfer.to() ||
                                              reading->transfer.engine == Engine::nic);
    map.cells.push_back(shown ? std::optional(reading->sound() ? reading->rate().gb_per_s() : 0)
                              : std::nullopt);
  }
  return map;
}

bool is_troubled(const Reading& reading) { return reading.culprit >= 0 || reading.misses_floor(); }

}  // namespace

std::string Results::setting() const {
  return fmt::format("{} of {}, {}", counted(site.nodes.size(), "node"), site.machine.name, origin);
}

std::vector<ReadingGrid> grids_of(const Series& series, const Site& site) {
  constexpr int kAllNodes = kMaxRanks;
  std::map<int, std::vector<const Reading*>> groups;
  for (const Reading& reading : series.readings) {
    groups[reading.transfer.engine == Engine::nic ? kAllNodes : reading.transfer.node].push_back(
        &reading);
  }
  std::vector<ReadingGrid> grids;
  for (const auto& [node, readings] : groups) {
    const bool named = node != kAllNodes && site.nodes.size() > 1;
    grids.push_back(grid_of(series.title + (named ? fmt::format(", node {}", node) : ""), readings,
                            series.load == tuner::Load::rings, site));
  }
  return grids;
}

std::string end_name(tuner::TransferEnd end, const Site& site) {
  if (end.part == tuner::Part::nic)
    return fmt::format("node {} {}", end.node, site.nodes[end.node].nics[end.index].name);
  return fmt::format("node {} {} {}", end.node, end.part == tuner::Part::gpu ? "GPU" : "CPU",
                     end.index);
}

std::vector<Summary> summaries_of(const Series& series) {
  std::map<std::tuple<tuner::Part, tuner::Part, bool>, Summary> kinds;
  for (const Reading& reading : series.readings) {
    if (!reading.sound()) continue;
    const tuner::TransferEnd from = reading.transfer.from();
    const tuner::TransferEnd to = reading.transfer.to();
    const double rate = reading.rate().gb_per_s();
    Summary& summary = kinds[{from.part, to.part, from == to}];
    if (summary.transfers++ == 0) {
      summary.what = fmt::format("{} to {}", from.part, from == to ? "itself" : name_of(to.part));
      summary.lowest = rate;
    }
    const auto count = static_cast<double>(summary.transfers);
    summary.lowest = std::min(summary.lowest, rate);
    summary.highest = std::max(summary.highest, rate);
    summary.mean += (rate - summary.mean) / count;
    summary.expected += (reading.expected_rate().gb_per_s() - summary.expected) / count;
  }
  std::vector<Summary> all;
  all.reserve(kinds.size());
  for (auto& [kind, summary] : kinds) all.push_back(std::move(summary));
  return all;
}

std::vector<std::string> check_lines(const Series& series) {
  const auto figures = [](const Reading& reading) {
    return fmt::format("{:.2f} GB/s, {}", reading.judged.gb_per_s(),
                       reading.floor > Rate{}
                           ? fmt::format("floor {:.2f}", reading.floor.gb_per_s())
                           : "no floor");
  };
  std::vector<std::string> lines;
  for (const Reading& reading : series.readings) {
    if (reading.sound() && !reading.misses_floor()) continue;
    lines.push_back(fmt::format("FAIL  {}: {} {}", series.title, spelled(reading.transfer),
                                reading.sound() ? figures(reading) : reading.trouble()));
  }
  if (!lines.empty()) return lines;
  const auto margin = [](const Reading& reading) {
    return reading.judged.bytes_per_s - reading.floor.bytes_per_s;
  };
  return {fmt::format("PASS  {}: at least {}", series.title,
                      figures(*std::ranges::min_element(series.readings, {}, margin)))};
}

report::Report page_of(const Results& results, std::string title) {
  constexpr std::size_t kMostMaps = 16;  // of one series, if they are healthy
  report::Report page(std::move(title), results.setting());
  using Tone = report::Report::Tone;
  const std::string headline = results.headline();
  page.answer(
      headline,
      headline == "healthy" ? std::vector<std::string>{"No device stands out."} : results.verdict(),
      headline == "healthy"                           ? Tone::good
      : results.failed() || !results.findings.empty() ? Tone::bad
                                                      : Tone::plain);
  const auto figure = [](double value) { return fmt::format("{:.2f}", value); };
  // What went wrong comes first.
  std::vector<const Series*> order;
  for (const bool troubled : {true, false}) {
    for (const Series& series : results.series) {
      if (std::ranges::any_of(series.readings, is_troubled) == troubled) order.push_back(&series);
    }
  }
  for (const Series* next : order) {
    const Series& series = *next;
    page.heading(series.title);
    if (series.layout == Section::Layout::check) {
      const std::vector<std::string> lines = check_lines(series);
      lines.size() == 1 ? page.paragraph(lines[0]) : page.notes("Floors that were missed", lines);
    }
    std::vector<std::vector<std::string>> rows;
    for (const auto& [what, transfers, lowest, mean, highest, expected] : summaries_of(series)) {
      rows.push_back({what, std::to_string(transfers), figure(lowest), figure(mean),
                      figure(highest), figure(expected)});
    }
    page.table({"GB/s", "transfers", "lowest", "mean", "highest", "expected"}, rows);
    if (series.readings.size() == 1) continue;
    std::vector<ReadingGrid> grids = grids_of(series, results.site);
    if (grids.size() > kMostMaps) {
      std::erase_if(grids, [](const ReadingGrid& grid) {
        return std::ranges::none_of(
            grid.cells, [](const Reading* cell) { return cell != nullptr && is_troubled(*cell); });
      });
      const std::size_t struck = grids.size();
      grids.resize(std::min(struck, kMostMaps));
      if (struck > 0) {
        page.paragraph(fmt::format("Drawn: {} of the {} with a culprit or a missed floor.",
                                   grids.size(), counted(struck, "node")));
      }
    }
    for (const ReadingGrid& grid : grids) page.heat_map(grid.title, heat_map_of(grid));
  }
  return page;
}

}  // namespace lockstep::probe
