#include "tuner/data/compare.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "base/files.hpp"
#include "base/plural.hpp"
#include "cli/command.hpp"
#include "cli/output.hpp"
#include "cli/terminal.hpp"
#include "model/machine/machine_file.hpp"
#include "report/report.hpp"
#include "tasks/data_options.hpp"
#include "tasks/dataset_output.hpp"
#include "tasks/shape_options.hpp"
#include "tuner/data/import.hpp"
#include "tuner/data/outliers.hpp"
#include "tuner/tune/compare_tables.hpp"

namespace lockstep::cli {
namespace {

struct CompareOptions {
  std::string before;
  std::string after;
  double tolerance_percent = 5;
  bool ignore_stalls = false;
  std::vector<std::string> names;
  std::string machine;
  std::string report;
  Format format = Format::table;
};

std::string changed_sizes(const tuner::Change& change) {
  if (change.from == change.to) return readable(change.from);
  // A table's band starts one byte past a round size.
  const bool past = change.from > 1_KiB && change.from % 128_B == 1_B;
  const std::string from = past ? "over " + readable(change.from - 1_B) : readable(change.from);
  if (change.to > kMaxBytes) return past ? from : "from " + from;
  return fmt::format("{} to {}", from, readable(change.to));
}

std::string percent_change(std::optional<double> ratio) {
  return ratio ? fmt::format("{:+.1f}%", (*ratio - 1) * 100) : "";
}

bool has_ranges(const std::vector<tuner::Change>& changes) {
  return std::ranges::any_of(changes,
                             [](const tuner::Change& c) { return c.ratio_low.has_value(); });
}

std::string range_of_change(const tuner::Change& change) {
  if (!change.ratio_low) return "";
  return fmt::format("{} to {}", percent_change(change.ratio_low),
                     percent_change(change.ratio_high));
}

void print_changes(Format format, const std::vector<tuner::Change>& changes,
                   std::string_view verdict) {
  RowPrinter printer(format, {{"change", "change", 6},
                              {"job", "job", 34},
                              {"series", "series", 32},
                              {"min_bytes", ""},
                              {"max_bytes", ""},
                              {"", "sizes", 20},
                              {"ratio", ""},
                              {"", "time", 8},
                              {"old", "old", 13},
                              {"new", "new", 13},
                              {"ratio_low", ""},
                              {"ratio_high", ""},
                              {"", has_ranges(changes) ? "80% range" : "", 20}});
  const auto cell = [](std::optional<double> ratio) { return ratio ? *ratio : Cell{}; };
  for (const tuner::Change& change : changes) {
    printer.print({std::string(name_of(change.kind)), change.job, change.series,
                   static_cast<std::int64_t>(change.from.count),
                   change.to > kMaxBytes ? Cell{} : static_cast<std::int64_t>(change.to.count),
                   changed_sizes(change), cell(change.ratio), percent_change(change.ratio),
                   change.before, change.after, cell(change.ratio_low), cell(change.ratio_high),
                   range_of_change(change)});
  }
  printer.remark(verdict);
}

/// The few regressions that matter most, in words.
std::vector<std::string> worst_changes(std::vector<tuner::Change> changes) {
  constexpr std::size_t kMostTold = 3;
  std::erase_if(changes, [](const tuner::Change& change) { return !change.regression(); });
  std::ranges::sort(changes, std::greater(),
                    [](const tuner::Change& change) { return change.ratio.value_or(HUGE_VAL); });
  std::vector<std::string> lines;
  for (const tuner::Change& change :
       std::span(changes).first(std::min(changes.size(), kMostTold))) {
    lines.push_back(fmt::format("{}{}{}, {}: {}", change.job, change.series.empty() ? "" : ", ",
                                change.series, changed_sizes(change),
                                change.kind == tuner::Change::Kind::wrong
                                    ? "wrong values"
                                    : "time " + percent_change(change.ratio)));
    if (change.ratio_low) lines.back() += fmt::format(" (80% range: {})", range_of_change(change));
  }
  return lines;
}

report::Report::Tone tone_of(std::ptrdiff_t regressions) {
  return regressions > 0 ? report::Report::Tone::bad : report::Report::Tone::good;
}

void tabulate_changes(report::Report& report, const std::vector<tuner::Change>& changes) {
  const bool ranged = has_ranges(changes);
  std::vector<std::string> headings{"Change", "Job", "Series", "Sizes", "Time", "Old", "New"};
  if (ranged) headings.emplace_back("80% range");
  std::vector<std::vector<std::string>> rows;
  rows.reserve(changes.size());
  for (const tuner::Change& change : changes) {
    rows.push_back({std::string(name_of(change.kind)), change.job, change.series,
                    changed_sizes(change), percent_change(change.ratio), change.before,
                    change.after});
    if (ranged) rows.back().push_back(range_of_change(change));
  }
  report.table(headings, rows);
}

/// Adds what the outlier filter finds to the dataset's notes.
tuner::Dataset load_for_comparison(const std::string& path, const CompareOptions& options) {
  tuner::Dataset dataset = tasks::load_data(terminal(), {&path, 1}, {}, options.names);
  std::set<std::pair<std::string, Time>> dropped;  // a line of a log holds two rows
  for (const tuner::Flagged& flagged : tasks::outliers_in(terminal(), dataset).flagged) {
    warn({&dataset.notes.emplace_back(flagged.message()), 1});
    if (flagged.defect == tuner::Defect::impossible ||
        (flagged.defect == tuner::Defect::stall && options.ignore_stalls)) {
      dropped.emplace(flagged.row.source.where(), flagged.row.time);
    }
  }
  std::erase_if(dataset.rows, [&](const tuner::Measurement& row) {
    return !dropped.empty() && dropped.contains({row.source.where(), row.time});
  });
  return dataset;
}

Exit compare_datasets(const CompareOptions& options) {
  const tuner::Dataset before = load_for_comparison(options.before, options);
  const tuner::Dataset after = load_for_comparison(options.after, options);
  tuner::Comparison result;
  with_stopwatch("comparing",
                 [&] { result = tuner::compare(before, after, options.tolerance_percent / 100); });
  const auto regressions = std::ranges::count_if(result.changes, &tuner::Change::regression);

  if (!options.report.empty()) {
    report::Report report("Comparison",
                          fmt::format("{} (old) and {} (new)", options.before, options.after));
    report.answer(regressions > 0 ? counted(regressions, "regression") : "no regression",
                  worst_changes(result.changes), tone_of(regressions));
    report.figures({{"time overall, geometric mean", percent_change(result.ratio)},
                    {"points compared", std::to_string(result.compared)},
                    {"points on one side only", std::to_string(result.unmatched)}});
    tabulate_changes(report, result.changes);
    report.curves({{"old", before.rows, report::Layer::Stroke::dashed}, {"new", after.rows}});
    report.notes("Notes on the old data", before.notes);
    report.notes("Notes on the new data", after.notes);

    report.save(options.report);
  }
  print_changes(options.format, result.changes,
                fmt::format("{}; time {} over {}; {} on one side only",
                            counted(regressions, "regression"), percent_change(result.ratio),
                            counted(result.compared, "point"), result.unmatched));
  return regressions > 0 ? Exit::finding : Exit::fine;
}

bool is_threshold_table(const std::string& path) {
  if (tuner::is_toml_table(path) || path.ends_with(".conf")) return true;
  // A pipe can be read only once, and has no size.
  std::error_code no_size;
  return std::filesystem::file_size(path, no_size) <= tuner::kMaxTableBytes.count &&
         tuner::resembles_table_csv(read_file(path, tuner::kMaxTableBytes));
}

Exit compare_threshold_tables(const CompareOptions& options) {
  const tuner::Table before = tuner::load_table(options.before);
  const tuner::Table after = tuner::load_table(options.after);
  warn(before.notes);
  warn(tuner::flaws(after, tuner::Reader::stock));
  std::optional<Machine> machine;
  if (!options.machine.empty()) machine = tasks::machine_named(terminal(), options.machine);
  Progress progress;
  const auto [changes, strips, interpolated] = tuner::compare_tables(
      before, after, machine ? &*machine : nullptr, options.tolerance_percent / 100,
      [&](double fraction) { progress.show("comparing", fraction); });
  progress.clear();
  const auto slower = std::ranges::count_if(changes, &tuner::Change::regression);
  const auto unpriced =
      std::ranges::count_if(changes, [](const tuner::Change& change) { return !change.ratio; });
  std::string verdict = fmt::format("bands changed: {}", changes.size());
  if (machine) verdict += fmt::format("; predicted to be slower on {}: {}", machine->name, slower);
  if (interpolated) verdict += "; so many that their times are interpolated";
  if (unpriced > 0)
    verdict +=
        fmt::format("; counted as regressions, with no --machine to price them: {}", unpriced);

  if (!options.report.empty()) {
    report::Report report("Comparison",
                          fmt::format("{} (old) and {} (new)", options.before, options.after));
    report.answer(verdict, worst_changes(changes), tone_of(slower + unpriced));
    tabulate_changes(report, changes);
    if (!strips.empty()) report.winners("The tables' choices by size", strips);
    report.save(options.report);
  }
  print_changes(options.format, changes, verdict);
  return slower + unpriced > 0 ? Exit::finding : Exit::fine;
}

Exit compare_files(const CompareOptions& options) {
  tasks::check_outputs({options.report}, {options.before, options.after, options.machine});
  if (is_threshold_table(options.before) || is_threshold_table(options.after))
    return compare_threshold_tables(options);
  if (!options.machine.empty())
    throw BadInput("--machine prices two tables, and these are datasets");
  return compare_datasets(options);
}

Action declare_compare(CLI::App& app) {
  const auto options = std::make_shared<CompareOptions>();
  app.add_option("OLD", options->before,
                 "A dataset, a benchmark log, a manifest or a threshold table")
      ->required();
  app.add_option("NEW", options->after, "Another of the same kind")->required();
  app.add_option("--tolerance", options->tolerance_percent, "A change in percent that never counts")
      ->check(CLI::Range(0.0, 1000.0))
      ->capture_default_str();
  app.add_flag("--ignore-stalls", options->ignore_stalls,
               "Leave out rows that look like stalls; otherwise a new stall is a regression");
  tasks::add_names_option(app, options->names);
  tasks::add_machine_option(app, options->machine);
  app.add_option("--report", options->report, "Write an HTML page to this file");
  add_format_option(app, options->format);
  return [options] { return compare_files(*options); };
}

const Command kCompare("compare", "Find what got slower, and which crossovers moved",
                       "lockstep compare last-week.csv today.log --report changes.html",
                       declare_compare);

}  // namespace
}  // namespace lockstep::cli
