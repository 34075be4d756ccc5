#include "tuner/settings/values.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "base/tokens.hpp"

namespace lockstep::tuner {
namespace {

bool is_hexadecimal(std::string_view text) {
  return text.starts_with("0x") || text.starts_with("0X");
}

std::string expected_range(int min, int max) {
  return fmt::format("expected a whole number from {} to {}", min, max);
}

bool read_switch(std::string_view text, Remarks& remarks, bool other_numbers_mean) {
  const std::int64_t number = read_number(text, remarks);
  if (number == 0 || number == 1) return number == 1;
  remarks.push_back({"expected 0 or 1", fmt::format("{:d} is used", other_numbers_mean)});
  return other_numbers_mean;
}

Bytes read_size(std::string_view text, Remarks& remarks) {
  try {
    return parse_bytes(text);
  } catch (const BadInput&) {
    const std::int64_t number = read_number(text, remarks);
    if (number <= 0 && !is_hexadecimal(text)) throw;
    return {static_cast<std::uint64_t>(number)};
  }
}

}  // namespace

std::int64_t read_number(std::string_view text, Remarks& remarks) {
  const std::string terminated(text);
  char* rest = nullptr;
  const std::int64_t number =
      std::strtoll(terminated.c_str(), &rest, is_hexadecimal(text) ? 16 : 10);
  if (*rest != '\0') {
    remarks.push_back({"expected a whole number", fmt::format("it is read as {}", number)});
  }
  return number;
}

int Clamped::operator()(std::string_view text, Remarks& remarks) const {
  const std::int64_t number = read_number(text, remarks);
  const auto used = static_cast<int>(std::clamp<std::int64_t>(number, min, max));
  if (used != number)
    remarks.push_back({expected_range(min, max), fmt::format("{} is used", used)});
  return used;
}

std::optional<int> InRange::operator()(std::string_view text, Remarks& remarks) const {
  const std::int64_t number = read_number(text, remarks);
  if (number == -1 || number == -2) return std::nullopt;
  if (number < min || number > max) throw BadInput("{}", expected_range(min, max));
  return static_cast<int>(number);
}

std::optional<Bytes> ClampedSize::operator()(std::string_view text, Remarks& remarks) const {
  if (number_in<std::int64_t>(text).value_or(0) < 0) return std::nullopt;
  const Bytes size = read_size(text, remarks);
  const Bytes used = std::clamp(size, min, max);
  if (used != size) {
    remarks.push_back({fmt::format("expected a size from {} to {}", readable(min), readable(max)),
                       readable(used) + " is used"});
  }
  return used;
}

bool is_nonzero(std::string_view text, Remarks& remarks) {
  return read_switch(text, remarks, true);
}
bool is_one(std::string_view text, Remarks& remarks) { return read_switch(text, remarks, false); }

std::optional<Members> read_known_names(std::string_view list,
                                        Members (*parse_names)(std::string_view),
                                        Remarks& remarks) {
  list = without_blanks(list);
  const bool excludes = list.starts_with('^');
  Members members = 0;
  for (const std::string_view name : split_list(list.substr(excludes ? 1 : 0), ',')) {
    try {
      if (!name.empty()) members |= parse_names(name);
    } catch (const BadInput& error) {
      remarks.push_back({error.what(), "that name is ignored"});
    }
  }
  if (members == 0) return std::nullopt;
  return excludes ? ~members : members;
}

}  // namespace lockstep::tuner
