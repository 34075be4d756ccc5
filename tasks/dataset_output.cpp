#include "tasks/dataset_output.hpp"

namespace lockstep::tasks {
namespace {

std::vector<Column> dataset_columns(const std::vector<Column>& extra) {
  std::vector<Column> columns{{"collective", ""},
                              {"bytes", "size", 12},
                              {"", "count", 12},
                              {"", "type", 9},
                              {"", "redop", 6},
                              {"", "place", 6},
                              {"time_us", "time(us)", 11},
                              {"ranks", ""},
                              {"nodes", ""},
                              {"", "algbw", 8},
                              {"", "busbw", 8},
                              {"", "#wrong", 7},
                              {"algo", "algo", 12},
                              {"variant", "variant", 8},
                              {"proto", "proto", 7},
                              {"channels", "channels", 8},
                              {"dtype", ""},
                              {"redop", ""},
                              {"in_place", ""},
                              {"gpu", ""},
                              {"origin", ""},
                              {"algbw_gb_per_s", ""},
                              {"busbw_gb_per_s", ""},
                              {"wrong", ""}};
  columns.insert(columns.end(), extra.begin(), extra.end());
  return columns;
}

Cell whole_cell(std::uint64_t value) { return static_cast<std::int64_t>(value); }
Cell text_cell(std::string_view text) { return text.empty() ? Cell{} : std::string(text); }

template <Spelled Enum>
Cell name_cell(std::optional<Enum> value) {
  return value ? text_cell(name_of(*value)) : Cell{};
}

/// As nccl-tests counts: one rank's block where each rank has a block.
Cell count_cell(const tuner::Measurement& row) {
  if (!row.type) return {};
  const bool whole =
      row.collective == Collective::allreduce || row.collective == Collective::broadcast ||
      row.collective == Collective::reduce || row.collective == Collective::sendrecv ||
      row.collective == Collective::putsignal;
  return whole_cell(row.bytes / size_of(*row.type) / (whole ? 1 : row.ranks));
}

}  // namespace

DatasetPrinter::DatasetPrinter(Session& session, Format format, const std::vector<Column>& extra)
    : format_(format), rows_(session.rows(format, dataset_columns(extra))) {}

void DatasetPrinter::print(const tuner::Measurement& row, std::span<const Cell> extra) {
  if (format_ == Format::table) {
    std::string job = fmt::format("{}, {}{}{}", tuner::job_name(row), row.origin,
                                  row.gpu.empty() ? "" : ", ", row.gpu);
    if (job != job_) remark(job_ = std::move(job));
  }
  const bool timed = row.time > Time{0};
  const Cell algbw = timed ? row.algorithm_bandwidth().gb_per_s() : 0.0;
  const Cell busbw = timed ? row.bus_bandwidth().gb_per_s() : 0.0;
  const Cell wrong = row.wrong ? whole_cell(*row.wrong) : Cell{};
  std::vector<Cell> cells{
      text_cell(name_of(row.collective)),
      whole_cell(row.bytes.count),
      count_cell(row),
      name_cell(row.type),
      name_cell(row.op),
      row.in_place ? text_cell(*row.in_place ? "in" : "out") : Cell{},
      row.time.count(),
      whole_cell(row.ranks),
      whole_cell(row.nodes),
      algbw,
      busbw,
      wrong,
      row.algorithm ? name_cell(row.algorithm) : text_cell(row.foreign_algorithm),
      text_cell(name_of(row.variant)),
      name_cell(row.protocol),
      row.channels > 0 ? whole_cell(row.channels) : Cell{},
      name_cell(row.type),
      name_cell(row.op),
      row.in_place ? whole_cell(*row.in_place ? 1 : 0) : Cell{},
      text_cell(row.gpu),
      text_cell(name_of(row.origin)),
      algbw,
      busbw,
      wrong};
  cells.insert(cells.end(), extra.begin(), extra.end());
  rows_->print(cells);
}

void print_dataset(Session& session, Format format, const tuner::Dataset& dataset) {
  std::vector<Column> ends{{"src", "src", 12},  {"dst", "dst", 12},    {"executor", "executor", 8},
                           {"load", "load", 9}, {"lanes", "lanes", 5}, {"gb_per_s", ""}};
  if (dataset.transfers.empty()) ends.clear();
  DatasetPrinter printer(session, format, ends);
  printer.stop_flushing();
  const std::vector<Cell> no_ends(ends.size());
  for (const tuner::Measurement& row : dataset.rows) printer.print(row, no_ends);
  for (const tuner::TimedTransfer& transfer : dataset.transfers) {
    const std::vector<Cell> cells{
        tuner::endpoint_name(transfer.from),
        tuner::endpoint_name(transfer.to),
        text_cell(name_of(transfer.executor)),
        text_cell(name_of(transfer.load)),
        transfer.sub_executors > 0 ? whole_cell(transfer.sub_executors) : Cell{},
        transfer.rate().gb_per_s()};
    printer.print({.collective = Collective::sendrecv,
                   .bytes = transfer.bytes,
                   .time = transfer.time,
                   .ranks = 2,
                   .nodes = transfer.from.node == transfer.to.node ? 1 : 2,
                   .wrong = transfer.wrong,
                   .gpu = transfer.gpu,
                   .origin = transfer.origin},
                  cells);
  }
}

}  // namespace lockstep::tasks
