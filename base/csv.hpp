#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// Text as one CSV field: quoted if it must be, and behind an apostrophe if a spreadsheet would
/// otherwise take it for a formula.
inline std::string csv_field(std::string_view text) {
  std::string field = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  return text.find_first_of(",\"\r\n") == std::string_view::npos ? field : '"' + field + '"';
}

}  // namespace lockstep
