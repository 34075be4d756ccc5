// The CSV that `lockstep probe` prints.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "base/tokens.hpp"
#include "tests/support/program.hpp"

namespace lockstep::test {

using ProbeRow = std::map<std::string, std::string>;

/// Splits at every comma, so it reads only the columns before `test`, which may hold one.
inline std::vector<ProbeRow> probe_rows(std::string_view csv) {
  Lines lines(csv);
  const Tokens header = split_list(lines.next().value_or(""), ',');
  std::vector<ProbeRow> rows;
  while (const std::optional<std::string_view> line = lines.next()) {
    const Tokens cells = split_list(*line, ',');
    ProbeRow& row = rows.emplace_back();
    for (std::size_t i = 0; header.at(i) != "test"; ++i) row[std::string(header[i])] = cells.at(i);
  }
  return rows;
}

inline std::ptrdiff_t count_rows(const std::vector<ProbeRow>& rows, const std::string& column,
                                 std::string_view value) {
  return std::ranges::count_if(rows, [&](const ProbeRow& row) { return row.at(column) == value; });
}

}  // namespace lockstep::test
