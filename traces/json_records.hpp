// A large JSON object, as a stream of small flat records.
//
// Each top-level key is a *section*. A section that is a list gives a record for each object in it,
// and one that is an object gives one record. A record has the keys of the objects inside it too,
// and a list inside it is text such as "[[64,8],[]]", whose strings have no quotation marks.
#pragma once

#include <functional>
#include <vector>

#include "base/tokens.hpp"
#include "traces/input.hpp"

namespace lockstep::traces {

class JsonRecord {
 public:
  /// Empty if it has no such key.
  std::string_view operator[](std::string_view key) const;

  template <typename Number>
  std::optional<Number> number(std::string_view key) const {
    // A trace that has been through pandas has whole numbers such as "3.0".
    const std::string_view text = (*this)[key];
    return number_in<Number>(text.substr(0, text.size() - (text.ends_with(".0") ? 2 : 0)));
  }

  void clear() { used_ = 0; }
  /// Returns the new field's value, to append to.
  std::string& add(std::string_view key);

 private:
  std::vector<std::pair<std::string, std::string>> fields_;  ///< kept, so that few are allocated
  std::size_t used_ = 0;
};

/// Throws BadInput with the byte at which the file stops being JSON.
void read_json_records(
    TraceInput& input,
    const std::function<void(std::string_view section, const JsonRecord&)>& take);

/// The items of a list such as "[1, [2, 3]]", which are "1" and "[2, 3]".
Tokens items_of(std::string_view list);

}  // namespace lockstep::traces
