// Rows as JSON objects, in an array (Lockstep) or one to a line (rccl-tests), and the document
// that nccl-tests writes with -J.
#include <deque>
#include <istream>
#include <nlohmann/json.hpp>

#include "tuner/data/log_run.hpp"

namespace lockstep::tuner {
namespace {

/// A stream's buffer that knows which line the parser has reached.
class LineCountingBuffer : public std::streambuf {
 public:
  LineCountingBuffer(std::string_view text, int first_line)
      : counted_(text.data()), line_(first_line) {
    char* begin = const_cast<char*>(text.data());  // never written through
    setg(begin, begin, begin + text.size());
  }

  int line() {
    const char* reached = gptr();
    line_ += static_cast<int>(std::count(counted_, reached, '\n'));
    counted_ = reached;
    return line_;
  }

 private:
  const char* counted_;
  int line_;
};

class JsonReader {
  using Json = nlohmann::json;

 public:
  explicit JsonReader(RowCollector& collector) : collector_(collector) {}

  /// Each row is taken as soon as it ends and then dropped, so a long array needs little memory.
  void read(std::string_view text, int first_line) {
    constexpr int kDeepest = 16;
    LineCountingBuffer buffer(text, first_line);
    std::istream stream(&buffer);
    const auto on_event = [&](int depth, Json::parse_event_t event, const Json& value) {
      if (depth > kDeepest) throw collector_.error(buffer.line(), "the JSON is nested too deeply");
      if (event != Json::parse_event_t::object_end) return true;
      if (value.contains("out_of_place")) {
        results_.emplace_back(value, buffer.line());
      } else if (depth <= 1 && (value.contains("size") || value.contains("bytes"))) {
        take_row(value, buffer.line());
      } else {
        return true;
      }
      return false;
    };
    try {
      const Json document = Json::parse(stream, on_event);
      if (document.contains("config")) take_nccl_tests(document, first_line);
    } catch (const Json::exception& cause) {
      const std::string_view what = cause.what();
      throw collector_.error(buffer.line(),
                             fmt::format("bad JSON: {}", what.substr(what.find(' ') + 1)));
    }
  }

  bool recognised() const { return recognised_; }

 private:
  void fill(Record& record, const Json& object) {
    for (const auto& [key, value] : object.items()) {
      if (value.is_structured() || value.is_null()) continue;
      const auto [known, added] = fields_.try_emplace(key);
      if (added) known->second = field_named(key);
      if (known->second == Field::ignored) continue;
      record.set(known->second, value.is_string() ? value.get_ref<const std::string&>()
                                                  : texts_.emplace_back(value.dump()));
    }
  }

  void take_row(const Json& object, int line) {
    recognised_ = true;
    texts_.clear();
    Record record;
    fill(record, object);
    collector_.add(record, line);
  }

  /// A host's name has no case, and may end in a dot. Empty if it is missing or mangled.
  static std::string host_of(const Json& device) {
    std::string name(without_blanks(device.value("hostname", "")));
    const auto is_plain = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
    };
    if (!std::ranges::all_of(name, is_plain)) return "";
    if (name.ends_with('.')) name.pop_back();
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return name;
  }

  void take_nccl_tests(const Json& document, int first_line) {
    recognised_ = true;
    const Json& devices = document.at("config").at("devices");
    LogRun run;
    for (int rank = 0; const Json& device : devices) {
      run.hosts[rank] = host_of(device);
      run.groups[rank++] = device.value("group", Json(0)).dump();
    }
    keep_first_communicator(run, first_line, collector_);
    std::set<std::string> hosts;
    for (const auto& [rank, host] : run.hosts) hosts.insert(host);

    Json job{{"ranks", run.hosts.size()},
             {"nodes", hosts.size()},
             {"gpu", gpu_model(devices.at(0).value("device_info", ""))}};
    const std::string program = document.at("args").at(0);
    std::string name = program.substr(program.rfind('/') + 1);
    name = name.substr(0, name.find("_perf"));
    if (hosts.contains("")) job.erase("nodes");
    if (find_named<Collective>(name)) job["collective"] = name;
    for (const std::string variable : document.value("env", Json::array())) {
      const std::string value = variable.substr(variable.find('=') + 1);
      Measurement unused;
      if (variable.starts_with("NCCL_ALGO=") && name_algorithm(unused, value)) job["algo"] = value;
      if (variable.starts_with("NCCL_PROTO=") && find_named<Protocol>(value)) job["proto"] = value;
    }

    if (results_.empty()) collector_.note(first_line, "the run has no results");
    for (const auto& [result, line] : std::exchange(results_, {})) {
      for (const std::string_view place : {"out_of_place", "in_place"}) {
        Json row = result.value(place, Json());
        if (!row.is_object()) continue;
        row.update(result);
        row.update(job);
        row["in_place"] = place == "in_place";
        take_row(row, line);
      }
    }
  }

  RowCollector& collector_;
  bool recognised_ = false;
  std::map<std::string, Field> fields_;
  std::deque<std::string> texts_;  ///< the current record's numbers
  std::vector<std::pair<Json, int>> results_;
};

}  // namespace

bool read_json(std::string_view text, RowCollector& collector) {
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos) return false;
  // Launchers start a log's lines with brackets too.
  const std::size_t second = text.find_first_not_of(" \t\r\n", start + 1);
  if (second == std::string_view::npos) return false;
  const bool array = text[start] == '[' && (text[second] == '{' || text[second] == ']');
  if (!array && (text[start] != '{' || text[second] != '"')) return false;

  JsonReader reader(collector);
  if (!array && without_blanks(*Lines(text.substr(start)).next()).ends_with('}')) {
    Lines lines(text);
    while (const std::optional<std::string_view> line = lines.next()) {
      if (!without_blanks(*line).empty()) reader.read(*line, lines.number());
    }
  } else {
    reader.read(text, 1);
  }
  return reader.recognised();
}

}  // namespace lockstep::tuner
