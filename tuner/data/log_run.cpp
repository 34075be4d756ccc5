#include "tuner/data/log_run.hpp"

#include <algorithm>
#include <cmath>

#include "base/plural.hpp"

namespace lockstep::tuner {
namespace {

/// One record for each result in the row: out of place, then in place. A result that is cut short
/// is left out.
std::vector<Record> records_in(std::string_view text, const LogLayout& layout) {
  using enum Field;
  Tokens words = tokens_of(text);
  std::vector<Field> fields = layout.fields;
  if (fields.empty()) {
    fields = {bytes, ignored, type, op, root, time, algbw, busbw, wrong, time, algbw, busbw, wrong};
    const bool has_op = words.size() > 3 && !number_in<double>(words[3]);
    if (words.size() % 4 == (has_op ? 0 : 3)) std::erase(fields, root);
  }
  // Collectives that do not reduce used to leave the operator blank.
  if (fields.size() > 3 && fields[3] == op && words.size() > 3 && number_in<double>(words[3])) {
    words.insert(words.begin() + 3, "");
  }

  const bool paired = std::ranges::count(fields, time) == 2;
  std::vector<Record> records(1);
  int whole = 0;
  for (std::size_t i = 0; i < std::min(words.size(), fields.size()); ++i) {
    if (fields[i] == time && records.back().has(time)) records.push_back(records.back());
    if (fields[i] == time && paired) records.back().set(in_place, records.size() == 1 ? "0" : "1");
    if (fields[i] == wrong) ++whole;
    if (fields[i] == algorithm || fields[i] == protocol || fields[i] == channels) {
      records.front().set(fields[i], words[i]);
    }
    records.back().set(fields[i], words[i]);
  }
  records.resize(std::min<std::size_t>(records.size(), whole));
  return records;
}

/// What a row's bandwidth, operator and root columns prove about the job.
class RowClues {
 public:
  /// The fastest row has the most digits.
  void consider(const Record& record) {
    const std::optional<double> algbw = number_in<double>(record[Field::algbw]);
    const std::optional<double> busbw = number_in<double>(record[Field::busbw]);
    if (!algbw || !busbw || !(*algbw > algbw_) || mentions(record[Field::algbw], "e")) return;
    algbw_ = *algbw;
    lowest_ = (*busbw - rounding(record[Field::busbw])) / (*algbw + rounding(record[Field::algbw]));
    highest_ =
        (*busbw + rounding(record[Field::busbw])) / (*algbw - rounding(record[Field::algbw]));
    has_op_ = record.has(Field::op);
    has_root_ = number_in<int>(record[Field::root]).value_or(-1) >= 0;
  }

  bool allows(Collective collective, int ranks) const {
    const double factor = bus_factor(collective, ranks);
    return algbw_ == 0 || (lowest_ <= factor && factor <= highest_);
  }

  /// The only collective that fits, if there is just one. `ranks` is 0 if it is not known.
  std::optional<Collective> collective(int ranks) const {
    std::vector<Collective> fitting;
    for (const Collective candidate : every<Collective>()) {
      // The benchmarks print an operator for sendrecv, which has none.
      const bool op_fits = candidate == Collective::sendrecv || reduces(candidate) == has_op_;
      if (!op_fits || has_root(candidate) != has_root_) continue;
      if (ranks > 0 ? allows(candidate, ranks) : !counts(candidate).empty()) {
        fitting.push_back(candidate);
      }
    }
    return algbw_ > 0 && fitting.size() == 1 ? std::optional(fitting[0]) : std::nullopt;
  }

  /// The only rank count that fits, or 0.
  int ranks(Collective collective) const {
    const std::vector<int> fitting = counts(collective);
    return fitting.size() == 1 ? fitting[0] : 0;
  }

 private:
  static double rounding(std::string_view number) {
    const std::size_t point = number.find('.');
    const std::size_t decimals = point == std::string_view::npos ? 0 : number.size() - point - 1;
    return 0.501 * std::pow(0.1, decimals);
  }

  /// The first two rank counts that fit. Past a few hundred, two decimals cannot tell them apart.
  std::vector<int> counts(Collective collective) const {
    constexpr int kMostTold = 1024;
    std::vector<int> fitting;
    for (int ranks = 2; ranks <= kMostTold && fitting.size() < 2; ++ranks) {
      if (allows(collective, ranks)) fitting.push_back(ranks);
    }
    return fitting;
  }

  double algbw_ = 0;
  double lowest_ = 0;  ///< of busbw / algbw
  double highest_ = 0;
  bool has_op_ = false;
  bool has_root_ = false;
};

/// The job as text for records. What is not known is empty, and the collector then asks for it.
struct LoggedJob {
  std::string collective;
  std::string ranks;
  std::string nodes;
};

/// 0 if the device list has a gap that could hide a host.
int hosts_listed(const LogRun& run) {
  std::set<std::string_view> hosts;
  int next_rank = 0;
  for (const auto& [rank, host] : run.hosts) {
    if (hosts.insert(host).second && rank != next_rank) return 0;
    next_rank = rank + 1;
  }
  return static_cast<int>(hosts.size());
}

LoggedJob job_of(const LogRun& run, const RowClues& evidence, RowCollector& collector) {
  const Corrections& given = collector.corrections();
  const int line = run.rows.front().line;
  const int listed = run.hosts.empty() ? 0 : run.hosts.rbegin()->first + 1;
  int ranks = given.ranks.value_or(run.ranks > 0 ? run.ranks : listed);

  const std::optional<Collective> named = given.collective ? given.collective : run.collective;
  std::optional<Collective> collective = named ? named : evidence.collective(ranks);
  if (!named && collective) {
    collector.note(
        line, fmt::format("the log names no collective; its columns fit only {}", *collective));
  }
  if (!collective && given.expected) {
    collective = given.expected->collective;
    collector.note(line,
                   fmt::format("the log names no collective: it is taken for {}", *collective));
  }
  const bool refuted = collective && ranks > 1 && !evidence.allows(*collective, ranks);
  const int implied = collective && (refuted || ranks == 0) ? evidence.ranks(*collective) : 0;
  if (implied > 0 && !given.ranks && (implied > ranks || ranks == 0)) {
    collector.note(
        line, fmt::format("the log does not list all ranks; busbw / algbw fits only {}", implied));
    ranks = implied;
  } else if (refuted) {
    collector.note(line, fmt::format("busbw / algbw is not that of {} on {} ranks: check "
                                     "--collective and --ranks",
                                     *collective, ranks));
  }

  const int nodes = run.nodes > 0 ? run.nodes : listed >= ranks ? hosts_listed(run) : 0;
  return {collective ? std::string(name_of(*collective)) : "",
          ranks > 0 ? std::to_string(ranks) : "", nodes > 0 ? std::to_string(nodes) : ""};
}

/// Other output that lands in a row shifts its columns.
bool is_garbled(const Record& record) {
  return std::ranges::any_of(
      std::array{Field::time, Field::algbw, Field::busbw, Field::wrong}, [&](Field field) {
        const std::string_view text = record[field];
        return text.empty() ? field == Field::time
                            : !number_in<double>(text.substr(0, text.find('*')));
      });
}

void fill_choice(Record& record, const LoggedChoice& choice) {
  if (!record.has(Field::algorithm)) record.set(Field::algorithm, choice.algorithm);
  if (!record.has(Field::protocol)) record.set(Field::protocol, choice.protocol);
  if (!record.has(Field::channels)) record.set(Field::channels, choice.channels);
}

}  // namespace

std::size_t LogLayout::width() const {
  constexpr std::size_t kUsualWidth = 13;
  if (fields.empty()) return kUsualWidth;
  return fields.rend() - std::find(fields.rbegin(), fields.rend(), Field::wrong);
}

void keep_first_communicator(LogRun& run, int line, RowCollector& collector) {
  std::map<std::string, int> sizes;
  for (const auto& [rank, group] : run.groups) ++sizes[group];
  sizes.erase("");
  if (sizes.size() < 2) return;
  const std::string first = run.groups.begin()->second;
  std::map<int, std::string> members;
  // A list with gaps may hide members, so then it proves nothing.
  const bool whole = run.hosts.rbegin()->first + 1 == std::ssize(run.hosts);
  for (const auto& [rank, host] : run.hosts) {
    if (whole && run.groups[rank] == first) members.emplace(members.size(), host);
  }
  const bool even = std::ranges::all_of(
      sizes, [&](const auto& group) { return group.second == std::ssize(members); });
  collector.note(line, fmt::format("{} communicators ran side by side, and may have shared links: "
                                   "the rows are those of {}",
                                   sizes.size(),
                                   !whole ? "one"
                                   : even ? "one of " + counted(members.size(), "rank")
                                          : "the first, though their sizes differ"));
  run.hosts = std::move(members);
  run.nodes = 0;
}

void deliver(const LogRun& run, const LogLayout& layout, RowCollector& collector) {
  RowClues evidence;
  for (const LogRun::Row& row : run.rows) {
    for (const Record& record : records_in(row.text, layout)) evidence.consider(record);
  }
  const LoggedJob job = job_of(run, evidence, collector);
  const std::size_t results =
      layout.fields.empty() ? 1 : std::ranges::count(layout.fields, Field::time);

  for (const LogRun::Row& row : run.rows) {
    std::vector<Record> records = records_in(row.text, layout);
    if (records.size() < results) {
      collector.note(row.line,
                     fmt::format("the row for {} bytes is cut short", tokens_of(row.text)[0]));
    }
    for (Record& record : records) {
      if (is_garbled(record)) {
        collector.note(row.line,
                       fmt::format("skipped a garbled result for {} bytes", record[Field::bytes]));
        continue;
      }
      record.set(Field::collective, job.collective);
      record.set(Field::ranks, job.ranks);
      record.set(Field::nodes, job.nodes);
      record.set(Field::gpu, run.gpu);
      record.set(Field::origin, run.origin);
      const auto chosen =
          run.chosen.find(number_in<std::uint64_t>(record[Field::bytes]).value_or(0));
      if (chosen != run.chosen.end()) fill_choice(record, chosen->second);
      fill_choice(record, run.forced);
      const std::string microseconds =
          layout.milliseconds ? fmt::format("{}e3", record[Field::time]) : "";
      if (layout.milliseconds) record.set(Field::time, microseconds);
      collector.add(record, row.line);
    }
  }
}

}  // namespace lockstep::tuner
