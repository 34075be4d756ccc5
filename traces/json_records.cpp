#include "traces/json_records.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include "base/error.hpp"

namespace lockstep::traces {
namespace {

constexpr std::size_t kDeepestJson = 64;
constexpr std::size_t kMostRecordFields = 4096;

// RapidJSON chooses the names of both classes' members.
// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
struct JsonSource {
  using Ch = char;

  TraceInput& input;

  char Peek() {
    const std::string_view rest = input.available();
    return rest.empty() ? '\0' : rest.front();
  }
  char Take() {
    const char next = Peek();
    if (next != '\0') input.skip(1);
    return next;
  }
  std::size_t Tell() const { return input.offset(); }

  // These are for parsing in place.
  static char* PutBegin() { return nullptr; }
  static void Put(char) {}
  static std::size_t PutEnd(char*) { return 0; }
};

class RecordGatherer : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, RecordGatherer> {
 public:
  explicit RecordGatherer(const std::function<void(std::string_view, const JsonRecord&)>& take)
      : take_(take) {}

  bool Key(const char* text, rapidjson::SizeType length, bool) {
    (depth_ == 1 ? section_ : key_).assign(text, length);
    return true;
  }
  /// Numbers come as text too.
  bool String(const char* text, rapidjson::SizeType length, bool) {
    if (record_depth_ > 0) next_value().append(text, length);
    return true;
  }
  bool Default() { return String("", 0, false); }

  bool StartObject() {
    if (++depth_ > 1 && record_depth_ == 0) {
      record_depth_ = depth_;
      record_.clear();
    }
    return depth_ < kDeepestJson;
  }
  bool EndObject(rapidjson::SizeType) {
    if (depth_-- != record_depth_) return true;
    record_depth_ = 0;
    take_(section_, record_);
    return true;
  }

  bool StartArray() {
    if (record_depth_ > 0) {
      next_value() += '[';
      ++lists_;
    }
    return ++depth_ < kDeepestJson;
  }
  bool EndArray(rapidjson::SizeType) {
    if (record_depth_ > 0) {
      *value_ += ']';
      --lists_;
    }
    --depth_;
    return true;
  }
  // NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

 private:
  std::string& next_value() {
    if (lists_ == 0) return *(value_ = &record_.add(key_));
    if (!value_->ends_with('[')) *value_ += ',';
    return *value_;
  }

  const std::function<void(std::string_view, const JsonRecord&)>& take_;
  std::string section_;
  std::string key_;
  JsonRecord record_;
  std::string* value_ = nullptr;  ///< the last of the record's
  std::size_t depth_ = 0;
  std::size_t record_depth_ = 0;  ///< 0 outside a record
  int lists_ = 0;                 ///< that are open in the record
};

}  // namespace

std::string_view JsonRecord::operator[](std::string_view key) const {
  for (std::size_t i = 0; i < used_; ++i) {
    if (fields_[i].first == key) return fields_[i].second;
  }
  return {};
}

std::string& JsonRecord::add(std::string_view key) {
  if (used_ == kMostRecordFields) --used_;  // no event has so many, and only the first are read
  if (used_ == fields_.size()) fields_.emplace_back();
  auto& [name, value] = fields_[used_++];
  name = key;
  value.clear();
  return value;
}

void read_json_records(TraceInput& input,
                       const std::function<void(std::string_view, const JsonRecord&)>& take) {
  constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseTrailingCommasFlag | rapidjson::kParseNanAndInfFlag;
  if (input.available().starts_with("\xEF\xBB\xBF")) input.skip(3);
  JsonSource source{input};
  RecordGatherer gatherer(take);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(source, gatherer);
  if (!result.IsError()) return;
  if (input.available().empty())
    throw BadInput("{}: the JSON is cut short, after {} bytes", input.name(), input.offset());
  throw BadInput("{}: this is not a trace's JSON, at byte {}: {}", input.name(), result.Offset(),
                 result.Code() == rapidjson::kParseErrorTermination
                     ? "It is nested too deeply."
                     : rapidjson::GetParseError_En(result.Code()));
}

Tokens items_of(std::string_view list) {
  list = without_blanks(list);
  if (!list.starts_with('[') || !list.ends_with(']')) return {};
  Tokens items;
  int depth = 0;
  for (std::size_t first = 1, i = 0; i < list.size(); ++i) {
    depth += list[i] == '[' ? 1 : list[i] == ']' ? -1 : 0;
    if (depth > 1 || (depth == 1 && list[i] != ',')) continue;
    items.push_back(without_blanks(list.substr(first, i - first)));
    if (depth == 0) break;
    first = i + 1;
  }
  if (items.size() == 1 && items[0].empty()) items.clear();
  return items;
}

}  // namespace lockstep::traces
