#include "runtime/recorder/dump_file.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/files.hpp"
#include "base/tokens.hpp"
#include "model/machine/topology.hpp"

namespace lockstep::runtime {
namespace {

constexpr int kRecordVersion = 1;
constexpr std::string_view kCallColumns =
    "number sequence role collective count type op detail peer bytes state way precise launch "
    "issued_us started_us ended_us";
/// In the year 2255. It keeps sums and differences of times far from overflowing.
constexpr std::int64_t kLatestTime = std::int64_t{1} << 53U;

std::int64_t in_us(Instant time) { return time.time_since_epoch().count(); }

std::string on_one_line(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, ' ');
  return text;
}

/// The words of one line, taken in order.
class RecordLine {
 public:
  explicit RecordLine(std::string_view text) : text_(text), words_(tokens_of(text)) {}

  bool done() const { return next_ == words_.size(); }
  std::string_view word() {
    if (done()) throw BadInput("the line is cut short");
    return words_[next_++];
  }
  std::string rest() {
    const std::size_t start = done() ? text_.size() : words_[next_].data() - text_.data();
    next_ = words_.size();
    return on_one_line(std::string(without_blanks(text_.substr(start))));
  }

  template <typename Number>
  Number number(Number least = 0, Number most = std::numeric_limits<Number>::max()) {
    const std::string_view digits = word();
    const std::optional<Number> value = number_in<Number>(digits);
    if (value && *value >= least && *value <= most) return *value;
    throw BadInput("expected a number from {} to {}, not '{}'", least, most, digits);
  }
  Rank rank_below(int ranks) { return Rank{number(0, ranks - 1)}; }
  std::chrono::microseconds span() {
    return std::chrono::microseconds(number<std::int64_t>(0, kLatestTime));
  }

  /// Millions of these may be read, and nearly all are as they were written.
  template <Spelled Enum>
  Enum named() {
    const std::string_view name = word();
    const auto& names = Spelling<Enum>::names;
    const auto exact = std::ranges::find(names, name);
    return exact != names.end() ? static_cast<Enum>(exact - names.begin()) : parse<Enum>(name);
  }

 private:
  std::string_view text_;
  Tokens words_;
  std::size_t next_ = 0;
};

CallRecord read_call(RecordLine& line, int ranks) {
  CallRecord call{.number = line.number<std::uint64_t>(), .ordinal = line.number<std::uint64_t>()};
  call.role = line.named<CallRecord::Role>();
  call.signature.collective = line.named<Collective>();
  call.signature.count = line.number<std::uint64_t>();
  call.signature.type = line.named<DataType>();
  call.signature.op = line.named<Operator>();
  call.signature.detail = line.number<std::uint32_t>();
  call.peer = line.rank_below(ranks);
  call.bytes = {line.number<std::uint64_t>()};
  call.progress = {line.named<CallProgress::State>(),
                   line.named<CallProgress::Way>(),
                   line.number(0, 1) == 1,
                   line.number<std::uint64_t>(),
                   Instant(line.span()),
                   Instant(line.span()),
                   Instant(line.span())};
  return call;
}

void read_identity(RecordLine& line, FlightRecord& record) {
  if (const int version = line.number<int>(); version != kRecordVersion) {
    throw BadInput("this is version {} of the flight record, and only {} is known", version,
                   kRecordVersion);
  }
  const auto after = [&](std::string_view key) -> RecordLine& {
    if (canonical(line.word()) != canonical(key)) throw BadInput("expected '{}'", key);
    return line;
  };
  record.job = after("job").number<std::uint64_t>();
  record.ranks = after("ranks").number(1, kMaxRanks);
  record.rank = after("rank").rank_below(record.ranks);
  record.process = after("process").number<int>();
  record.taken = Instant(after("taken_us").span());
  record.collectives = after("collectives").number<std::uint64_t>();
  record.stalled = after("stalled_us").span();
}

/// Returns whether it was the last line.
bool read_record_line(RecordLine& line, FlightRecord& record) {
  const std::string_view written = line.word();
  const std::string verb = written == "call" ? "call" : canonical(written);
  if ((verb == "record") != (record.ranks == 0)) {
    throw BadInput("a dump has one '#@ record' line, before its other '#@' lines");
  }
  if (verb == "record") {
    read_identity(line, record);
  } else if (verb == "call") {
    record.calls.push_back(read_call(line, record.ranks));
  } else if (verb == "host") {
    record.host = line.rest();
  } else if (verb == "failure") {
    record.failure = line.rest();
  } else if (verb == "awaits") {
    while (!line.done()) record.awaited.push_back(line.rank_below(record.ranks));
  } else if (verb != "end") {
    throw BadInput("unknown line '#@ {}'", written);
  }
  if (!line.done()) throw BadInput("'{}' is one word too many", line.word());
  return verb == "end";
}

std::set<std::filesystem::path> dump_files(std::span<const std::string> paths) {
  std::set<std::filesystem::path> files;
  for (const std::string& path : paths) {
    std::error_code not_a_folder;
    const std::filesystem::directory_iterator folder(path, not_a_folder);
    if (not_a_folder) files.insert(std::filesystem::path(path).lexically_normal());
    for (const auto& entry : folder) {
      if (entry.path().extension() == ".workload") files.insert(entry.path().lexically_normal());
    }
  }
  if (files.empty()) throw BadInput("{}: there is no *.workload file", fmt::join(paths, ", "));
  return files;
}

}  // namespace

std::string record_text(const FlightRecord& record) {
  std::string text = fmt::format(
      "#@ record {} job {} ranks {} rank {} process {} taken_us {} collectives {} stalled_us {}\n"
      "#@ host {}\n",
      kRecordVersion, record.job, record.ranks, record.rank, record.process, in_us(record.taken),
      record.collectives, std::max<std::int64_t>(record.stalled.count(), 0),
      on_one_line(record.host));
  if (!record.awaited.empty())
    text += fmt::format("#@ awaits {}\n", fmt::join(record.awaited, " "));
  if (!record.failure.empty()) text += fmt::format("#@ failure {}\n", on_one_line(record.failure));
  text += fmt::format("#       {}\n", kCallColumns);
  for (const auto& [number, ordinal, call, role, peer, bytes, progress] : record.calls) {
    text +=
        fmt::format("#@ call {} {} {} {} {} {} {} {} {} {} {} {} {:d} {} {} {} {}\n", number,
                    ordinal, role, call.collective, call.count, call.type, call.op, call.detail,
                    peer, bytes, progress.state, progress.way, progress.precise, progress.launch,
                    in_us(progress.issued), in_us(progress.started), in_us(progress.ended));
  }
  return text + "#@ end\n";
}

FlightRecord parse_record(std::string_view text, const std::string& origin) {
  FlightRecord record;
  bool ended = false;
  Lines lines(text);
  while (const std::optional<std::string_view> next = lines.next()) {
    if (!without_blanks(*next).starts_with("#@")) continue;
    try {
      RecordLine line(without_blanks(*next).substr(2));
      ended = read_record_line(line, record);
    } catch (const BadInput& error) {
      throw BadInput("{}:{}: {}", origin, lines.number(), error.what());
    }
  }
  if (record.ranks == 0) {
    throw BadInput(
        "{}: it has no flight record ('#@' lines). A dump of release 0.1.0 can only be replayed",
        origin);
  }
  if (!ended) throw BadInput("{}: it is cut short: there is no '#@ end'", origin);
  return record;
}

std::vector<JobRecords> load_dumps(std::span<const std::string> paths) {
  std::map<std::uint64_t, JobRecords> by_number;
  for (const std::filesystem::path& file : dump_files(paths)) {
    FlightRecord record = parse_record(read_file(file, kMaxDumpFile), file);
    const bool is_new = !by_number.contains(record.job);
    JobRecords& job = by_number[record.job];
    for (int rank = 0; is_new && rank < record.ranks; ++rank) {
      job.push_back({record.job, Rank{rank}, record.ranks, FlightRecord::Whereabouts::no_dump});
    }
    if (record.ranks != std::ssize(job)) {
      throw BadInput("{}: job {} has {} ranks here, and {} in another dump", file.string(),
                     record.job, record.ranks, job.size());
    }
    FlightRecord& place = job[index(record.rank)];
    if (place.is_here()) {
      throw BadInput("{}: there is already a dump of rank {} of job {}", file.string(), record.rank,
                     record.job);
    }
    place = std::move(record);
  }
  std::vector<JobRecords> jobs;
  jobs.reserve(by_number.size());
  for (auto& [number, job] : by_number) jobs.push_back(std::move(job));
  return jobs;
}

}  // namespace lockstep::runtime
