// The text of rccl-tests and nccl-tests as launchers deliver it, and Lockstep's own tables.
#include <algorithm>

#include "model/machine/topology.hpp"
#include "tuner/data/line_prefix.hpp"
#include "tuner/data/log_run.hpp"

namespace lockstep::tuner {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

bool starts_row(const Tokens& words) {
  return words.size() >= 3 && number_in<std::uint64_t>(words[0]) &&
         (words[1] == "-" || number_in<std::uint64_t>(words[1])) && !number_in<double>(words[2]) &&
         (words.size() > 8 || find_named<DataType>(words[2]));
}

/// Where a row starts: its size and count stand before a data type.
std::size_t find_row(std::string_view line, const Tokens& words) {
  for (std::size_t i = 0; i + 3 < words.size(); ++i) {
    const bool counts = words[i + 1] == "-" || number_in<std::uint64_t>(words[i + 1]);
    if (!counts || number_in<double>(words[i + 2]) || !find_named<DataType>(words[i + 2])) continue;
    const std::string_view next = words[i + 3];
    // A prefix may touch the size, as in "0:1024".
    const std::size_t digits = words[i].find_last_not_of("0123456789") + 1;
    if (digits == words[i].size() ||
        (digits > 0 && !mentions(":]>)|-", words[i].substr(digits - 1, 1))))
      continue;
    if (is_no_value(next) || number_in<double>(next) || find_named<Operator>(next)) {
      return words[i].begin() + digits - line.begin();
    }
  }
  return kNowhere;
}

/// Where the benchmark's own text starts, in a row or in one of its comments. A web page shows the
/// comments as headings, so pasted ones may lack their '#'.
std::size_t find_benchmark_text(std::string_view line) {
  const Tokens words = tokens_of(line);
  if (const std::size_t row = find_row(line, words); row != kNowhere) return row;
  std::size_t start = std::min({line.find("nThread "), line.find("Using devices"),
                                line.find("Collective test "), line.find("Avg bus bandwidth")});
  if (const std::size_t device = line.find(" device "); start == kNowhere && device != kNowhere) {
    start = line.rfind("Rank ", device);
  }
  if (start == kNowhere && mentions(line, "busbw")) {
    const auto size = std::ranges::find_if(
        words, [](std::string_view word) { return word == "size" || word == "bytes"; });
    if (size != words.end()) start = size->begin() - line.begin();
  }
  // Lockstep's own tables name the job: "# allreduce, 16 ranks on 2 nodes".
  if (const std::size_t job = std::min(line.find(" ranks on "), line.find(" rank on "));
      start == kNowhere && job != kNowhere) {
    return line.rfind('#', job);
  }
  if (start == kNowhere || start == 0) return start;
  const std::size_t before = line.find_last_not_of(" \t", start - 1);
  return before != kNowhere && line[before] == '#' ? before : start;
}

bool continues_row(const Tokens& words) {
  return std::ranges::all_of(words, [](std::string_view word) {
    return word == "N/A" || number_in<double>(word.substr(0, word.find('*')));
  });
}

class LogReader {
 public:
  explicit LogReader(RowCollector& collector) : collector_(collector) {}

  bool read(std::string_view text) {
    PrefixRemover prefixes(find_benchmark_text, text);
    Lines lines(text);
    while (const std::optional<std::string_view> line = lines.next()) {
      line_ = lines.number();
      if (mentions(*line, " Bytes -> Algo ")) take_selection(*line);
      take_line(without_debug_text(prefixes.clean(*line)));
    }
    end_run();
    return recognised_;
  }

 private:
  /// A debug line, "host:pid:tid [0] NCCL INFO ...", may start right behind part of a row.
  std::string without_debug_text(std::string line) {
    const std::size_t debug = line.find("] NCCL ");
    if (debug == kNowhere) return line;
    if (mentions(line, " set by environment to ")) {
      force("ALGO", token_after(line, "NCCL_ALGO set by environment to "));
      force("PROTO", token_after(line, "NCCL_PROTO set by environment to "));
    }
    line.resize(std::min({line.find(':'), line.find('['), debug}));
    const std::size_t word = line.rfind(' ') + 1;
    // Rank 0 prints the rows, and its host's name may itself start with a digit.
    if (run_.hosts.contains(0) && line.ends_with(run_.hosts[0])) {
      return line.substr(0, line.size() - run_.hosts[0].size());
    }
    if (word == 0) return "";
    if (line.compare(word, 3, "N/A") == 0) return line.substr(0, word + 3);
    return line.substr(0, line.find_first_not_of("-.0123456789", word));
  }

  void take_line(const std::string& line) {
    const Tokens words = tokens_of(line);
    if (words.empty()) return;
    if (starts_row(words)) {
      run_.rows.push_back({line, line_});
      missing_words_ = static_cast<int>(layout_.width()) - static_cast<int>(words.size());
      recognised_ = true;
    } else if (missing_words_ >= std::ssize(words) && continues_row(words)) {
      // A result is four words. The last may be lost in the host name that is glued to it.
      const bool lost_last = words.size() == 3 && missing_words_ % 4 == 0;
      run_.rows.back().text += " " + line + (lost_last ? " N/A" : "");
      missing_words_ -= lost_last ? 4 : static_cast<int>(words.size());
    } else if (!take_header(line) && !take_device(line) && !take_job(line)) {
      take_remark(line, words);
    }
  }

  bool take_header(std::string_view line) {
    if (!mentions(line, "busbw")) return false;
    const Tokens words = tokens_of(line.substr(line.starts_with('#') ? 1 : 0));
    std::vector<Field> fields;
    for (const std::string_view word : words) fields.push_back(field_named(word));
    const auto results = std::ranges::count(fields, Field::time);
    if (fields[0] != Field::bytes || results == 0) return false;
    if (std::ranges::count(fields, Field::wrong) != results) return false;
    if (!run_.rows.empty()) end_run();
    layout_ = {std::move(fields), words[0] == "bytes"};
    return true;
  }

  /// #  Rank  0 Group  0 Pid 2207955 on node000 device  0 [0000:1b:00] NVIDIA H100 80GB HBM3
  bool take_device(std::string_view line) {
    const std::optional<int> rank = number_in<int>(token_after(line, "Rank "));
    const bool listed =
        line.starts_with('#') || (line.starts_with("Rank ") && mentions(line, " Pid "));
    if (!listed || !rank || *rank < 0 || *rank >= kMaxRanks) return false;
    if (!run_.rows.empty() || run_.hosts.contains(*rank)) end_run();
    if (run_.first_line == 0) run_.first_line = line_;
    run_.hosts[*rank] = token_after(line, " on ");
    run_.groups[*rank] = token_after(line, " Group ");
    if (mentions(line, "]")) run_.gpu = gpu_model(line.substr(line.find(']') + 1));
    recognised_ = true;
    return true;
  }

  /// # allreduce, 16 ranks on 2 nodes, measured, mi355x
  bool take_job(std::string_view line) {
    const Tokens words = tokens_of(line);
    if (words.size() < 8 || words[0] != "#" || !words[3].starts_with("rank") || words[4] != "on") {
      return false;
    }
    const auto name = [](std::string_view word) { return word.substr(0, word.find(',')); };
    if (!find_named<Origin>(name(words[7]))) return false;
    end_run();
    run_.collective = find_named<Collective>(name(words[1]));
    run_.ranks = number_in<int>(words[2]).value_or(0);
    run_.nodes = number_in<int>(words[5]).value_or(0);
    run_.origin = name(words[7]);
    if (words.size() > 8) run_.gpu = std::string(words[8].begin(), line.end());
    return true;
  }

  void take_remark(std::string_view line, const Tokens& words) {
    const bool starts = mentions(line, "Collective test starting") || mentions(line, "nThread ");
    if (starts && (!run_.rows.empty() || !run_.hosts.empty())) end_run();
    if (mentions(line, "Collective test ")) {
      const std::string_view name = token_after(line, ":");
      run_.collective = find_named<Collective>(name.substr(0, name.find("_perf")));
      if (run_.first_line == 0) run_.first_line = line_;
      if (!starts) end_run();
    }
    if (mentions(line, "Test NCCL failure") || mentions(line, "Test CUDA failure") ||
        mentions(line, "Test HIP failure")) {
      collector_.note(line_, fmt::format("the run failed: {:.200}", line));
      recognised_ = true;
    }
    if (mentions(line, "Out of bounds values") && mentions(line, "FAILED")) {
      collector_.note(line_, "the benchmark found wrong values in this run");
    }
    for (const std::string_view word : words) take_label(word, words.size());
  }

  /// What people write above a run: "NCCL_ALGO=Tree", "PROTO=LL", "=== 2-node ===".
  void take_label(std::string_view word, std::size_t words_in_line) {
    if (word.starts_with("NCCL_")) word.remove_prefix(5);
    const std::string_view key = word.substr(0, word.find('='));
    const bool choice = (key == "ALGO" || key == "PROTO") && key != word;
    const std::size_t suffix = word.find("-node");
    const std::optional<std::uint16_t> nodes =
        suffix != kNowhere && words_in_line <= 3 ? number_in<std::uint16_t>(word.substr(0, suffix))
                                                 : std::nullopt;
    if ((choice || nodes) && !run_.rows.empty()) end_run();
    if (choice) force(key, word.substr(key.size() + 1));
    if (nodes) run_.nodes = *nodes;
  }

  /// A list such as "Ring,Tree" leaves the choice open.
  void force(std::string_view key, std::string_view value) {
    Measurement unused;
    if (key == "ALGO" && name_algorithm(unused, value)) run_.forced.algorithm = value;
    if (key == "PROTO" && find_named<Protocol>(value)) run_.forced.protocol = value;
  }

  /// AllReduce: 1024 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..3}
  void take_selection(std::string_view line) {
    const Tokens before = tokens_of(line.substr(0, line.find(" Bytes -> ")));
    const auto size = before.empty() ? std::nullopt : number_in<std::uint64_t>(before.back());
    LoggedChoice choice{std::string(token_after(line, " Algo ")),
                        std::string(token_after(line, " proto "))};
    Measurement unused;
    if (!size || run_.chosen.contains(*size) || !name_algorithm(unused, choice.algorithm) ||
        !find_named<Protocol>(choice.protocol)) {
      return;
    }
    const std::string_view range = token_after(line, "}={");
    const std::size_t dots = range.find("..");
    const auto low = number_in<std::uint8_t>(range.substr(0, dots));
    const auto high =
        low && dots != kNowhere
            ? number_in<std::uint8_t>(range.substr(dots + 2, range.find('}') - dots - 2))
            : std::nullopt;
    if (high && *high >= *low) choice.channels = std::to_string(*high - *low + 1);
    run_.chosen[*size] = std::move(choice);
    if (run_.first_line == 0) run_.first_line = line_;
    recognised_ = true;
  }

  void end_run() {
    if (!run_.rows.empty()) {
      keep_first_communicator(run_, run_.first_line, collector_);
      deliver(run_, layout_, collector_);
    } else if (run_.first_line > 0) {
      collector_.note(run_.first_line, "the run has no results");
    }
    run_ = {};
    missing_words_ = 0;
  }

  RowCollector& collector_;
  int line_ = 0;
  bool recognised_ = false;
  LogLayout layout_;
  LogRun run_;
  int missing_words_ = 0;  ///< from the last row
};

}  // namespace

bool read_log(std::string_view text, RowCollector& collector) {
  return LogReader(collector).read(text);
}

}  // namespace lockstep::tuner
