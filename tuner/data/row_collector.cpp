#include "tuner/data/row_collector.hpp"

#include "model/machine/topology.hpp"

namespace lockstep::tuner {
namespace {

constexpr int kMostSubExecutorsInARow = 1 << 16;
/// No published node has more GPUs, unless they are partitioned.
constexpr int kUsualGpusPerNode = 8;

/// `pattern` and `flags` are two ways to give what a file lacks.
std::string how_to_supply(std::string_view pattern, std::string_view flags) {
  return fmt::format(
      "supply it with a pattern over file names, such as --names '{}', with a manifest, or with "
      "`lockstep import{}`",
      pattern, flags);
}

/// Undoes csv_field()'s guard against formulas.
std::string_view without_guard(std::string_view text) {
  const bool guarded = text.starts_with('\'') && text.find_first_of("=+-@") == 1;
  return text.substr(guarded ? 1 : 0);
}

}  // namespace

RowCollector::RowCollector(const std::string& name, const Corrections& corrections,
                           Dataset& dataset)
    : file_(std::make_shared<const std::string>(name)),
      corrections_(corrections),
      dataset_(dataset) {}

void RowCollector::note(int line, const std::string& text) {
  constexpr std::size_t kMostNotes = 100;
  if (noted_.size() >= kMostNotes || !noted_.insert(text).second) return;
  dataset_.notes.push_back(fmt::format("{}:{}: {}", *file_, line, text));
}

BadInput RowCollector::error(int line, std::string_view text) const {
  return BadInput("{}:{}: {}", *file_, line, text);
}

void RowCollector::add(const Record& record, int line) {
  before_row(line);
  try {
    if (record.has(Field::from) && record.has(Field::to)) {
      add_transfer(record, line);
    } else {
      add_measurements(record, line);
    }
  } catch (const BadInput& cause) {
    throw error(line, cause.what());
  }
}

void RowCollector::add(TimedTransfer transfer, int line) {
  before_row(line);
  if (corrections_.gpu) transfer.gpu = *corrections_.gpu;
  transfer.source = {file_, line};
  dataset_.transfers.push_back(std::move(transfer));
}

void RowCollector::before_row(int line) const {
  constexpr std::size_t kRowsBetweenReports = 4096;
  const std::size_t rows = dataset_.rows.size() + dataset_.transfers.size();
  if (on_line_ && rows % kRowsBetweenReports < 2) on_line_(line);
  if (rows >= kMaxDataRows) {
    throw BadInput("{}: more than the limit of {} rows", *file_, kMaxDataRows);
  }
}

template <Spelled Enum>
std::optional<Enum> RowCollector::named(const Record& record, Field field) {
  if (!record.has(field)) return std::nullopt;
  auto& known = spellings_[field];
  auto found = known.find(record[field]);
  if (found == known.end()) {
    found = known.emplace(record[field], static_cast<int>(parse<Enum>(record[field]))).first;
  }
  return static_cast<Enum>(found->second);
}

void RowCollector::add_measurements(const Record& record, int line) {
  Measurement row{.source = {file_, line}};
  row.bytes = size_from(record[Field::bytes]);
  read_job(record, line, row);
  read_choice(record, row);
  row.type = named<DataType>(record, Field::type);
  if (reduces(row.collective)) row.op = named<Operator>(record, Field::op);
  if (record.has(Field::in_place)) row.in_place = flag_from(record[Field::in_place], "in_place");
  if (record.has(Field::wrong)) row.wrong = wrong_from(record[Field::wrong], row);
  row.gpu = corrections_.gpu ? *corrections_.gpu : without_guard(record[Field::gpu]);
  row.origin = named<Origin>(record, Field::origin).value_or(Origin::measured);

  const std::size_t before = dataset_.rows.size();
  for (const Field field : {Field::time, Field::out_of_place_time, Field::in_place_time}) {
    if (!record.has(field)) continue;
    row.time = time_from(record[field]);
    if (row.time == Time{0} && row.bytes > 0_B && row.ranks > 1) throw BadInput("the time is 0");
    if (field != Field::time) row.in_place = field == Field::in_place_time;
    dataset_.rows.push_back(row);
  }
  if (dataset_.rows.size() == before) throw BadInput("the row has no time_us");
}

void RowCollector::read_job(const Record& record, int line, Measurement& row) {
  const auto count = [&](std::optional<int> given, Field field, std::string_view what) {
    return given ? *given : record.has(field) ? count_from(record[field], what, kMaxRanks) : 0;
  };
  std::optional<Collective> collective = corrections_.collective
                                             ? corrections_.collective
                                             : named<Collective>(record, Field::collective);
  row.ranks = count(corrections_.ranks, Field::ranks, "ranks");
  row.nodes = row.ranks == 1 && !record.has(Field::nodes)
                  ? 1
                  : count(corrections_.nodes, Field::nodes, "nodes");
  const std::optional<int> each = corrections_.ranks_per_node;
  if (row.ranks == 0 && each)
    row.ranks =
        static_cast<int>(std::min<std::int64_t>(std::int64_t{row.nodes} * *each, kMaxRanks + 1));
  if (record.has(Field::gpus_per_process)) read_processes(record, line, row);
  if (each) row.nodes = std::max(row.nodes, (row.ranks + *each - 1) / *each);

  if (const auto& job = corrections_.expected;
      job && (!collective || row.ranks == 0 || row.nodes == 0)) {
    collective = collective.value_or(job->collective);
    const std::int64_t ranks =
        row.nodes > 0 ? std::int64_t{job->ranks} * row.nodes / job->nodes : job->ranks;
    if (row.ranks == 0) row.ranks = static_cast<int>(std::min<std::int64_t>(ranks, kMaxRanks + 1));
    if (row.nodes == 0) {
      row.nodes =
          static_cast<int>(((std::int64_t{row.ranks} * job->nodes) + job->ranks - 1) / job->ranks);
    }
    note(line, fmt::format(
                   "the file does not say all that ran: it is taken for {}",
                   job_name({.collective = *collective, .ranks = row.ranks, .nodes = row.nodes})));
  }
  if (!collective || row.ranks == 0 || row.nodes == 0) {
    const std::string flags =
        fmt::format("{}{}{}", collective ? "" : " --collective NAME",
                    row.nodes > 0 ? "" : " --nodes N", row.ranks > 0 ? "" : " --ranks N");
    throw BadInput("the file does not say what ran: {}",
                   how_to_supply(collective ? "{nodes}n" : "{collective}", flags));
  }
  if (row.ranks > kMaxRanks) throw BadInput("more than the limit of {} ranks", kMaxRanks);
  if (row.nodes > row.ranks) {
    throw BadInput("{} ranks cannot span {} nodes", row.ranks, row.nodes);
  }
  row.collective = *collective;
}

/// rccl-tests' files count processes, and say 1 node whatever the truth.
void RowCollector::read_processes(const Record& record, int line, Measurement& row) {
  const int processes = row.ranks;
  if (!corrections_.ranks) {
    row.ranks *= count_from(record[Field::gpus_per_process], "gpusperrank", 1024);
  }
  if (corrections_.nodes || corrections_.ranks_per_node || row.nodes != 1 || processes <= 1) return;
  if (corrections_.expected) {
    row.nodes = 0;
  } else if (row.ranks > kUsualGpusPerNode) {
    throw BadInput(
        "the file puts {} ranks on 1 node, but rccl-tests writes 1 whatever the true count: {}",
        row.ranks, how_to_supply("{nodes}n", " --nodes N"));
  } else {
    note(line, "rccl-tests writes 1 node whatever the true count; --nodes corrects it");
  }
}

void RowCollector::read_choice(const Record& record, Measurement& row) {
  const std::string_view algorithm =
      corrections_.algorithm ? *corrections_.algorithm : record[Field::algorithm];
  if (!algorithm.empty()) {
    auto found = algorithms_.find(algorithm);
    if (found == algorithms_.end()) {
      found = algorithms_.emplace(algorithm, Measurement{}).first;
      if (!name_algorithm(found->second, algorithm)) parse<Algorithm>(algorithm);  // throws
    }
    row.algorithm = found->second.algorithm;
    row.variant = found->second.variant;
    row.foreign_algorithm = found->second.foreign_algorithm;
  }
  if (row.algorithm == Algorithm::direct && row.variant == Variant::none) {
    row.variant = named<Variant>(record, Field::variant).value_or(Variant::none);
  }

  const std::string_view protocol = record[Field::protocol];
  row.protocol = corrections_.protocol;
  if (!row.protocol && protocol != "default" && protocol != "auto") {
    row.protocol = named<Protocol>(record, Field::protocol);
  }

  const std::string_view channels = record[Field::channels];
  if (corrections_.channels) {
    row.channels = *corrections_.channels;
  } else if (!channels.empty() && channels != "0" && channels != "-1") {
    row.channels = count_from(channels, "channels", kMostSubExecutorsInARow);
  }
}

void RowCollector::add_transfer(const Record& record, int line) {
  if (!record.has(Field::time)) return note(line, "skipped transfers that failed");
  TimedTransfer transfer{
      .from = parse_endpoint(record[Field::from]),
      .to = parse_endpoint(record[Field::to]),
      .executor = named<Executor>(record, Field::executor).value_or(Executor::gpu),
      .load = named<Load>(record, Field::load).value_or(Load::alone),
      .bytes = size_from(record[Field::bytes]),
      .time = time_from(record[Field::time]),
      .gpu = std::string(without_guard(record[Field::gpu])),
      .origin = named<Origin>(record, Field::origin).value_or(Origin::measured)};
  if (transfer.time == Time{0}) throw BadInput("the time is 0");
  if (record.has(Field::sub_executors)) {
    transfer.sub_executors =
        count_from(record[Field::sub_executors], "lanes", kMostSubExecutorsInARow);
  }
  if (record.has(Field::wrong)) transfer.wrong = wrong_from(record[Field::wrong], {});
  add(std::move(transfer), line);
}

}  // namespace lockstep::tuner
