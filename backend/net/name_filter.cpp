#include "backend/net/name_filter.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "base/error.hpp"

namespace lockstep::net {

NameFilter::NameFilter(std::string_view text) {
  std::string list(text);
  std::erase(list, ' ');
  excludes_ = list.starts_with('^');
  exact_ = list.starts_with(excludes_ ? "^=" : "=");
  std::istringstream items(list.substr((excludes_ ? 1 : 0) + (exact_ ? 1 : 0)));
  for (std::string item; std::getline(items, item, ',');) {
    if (item.empty()) continue;
    const std::size_t colon = item.find(':');
    Entry& entry = entries_.emplace_back(Entry{item.substr(0, colon)});
    if (colon == std::string::npos) continue;
    const char* end = item.data() + item.size();
    const auto [rest, error] = std::from_chars(item.data() + colon + 1, end, entry.port.emplace());
    if (error != std::errc{} || rest != end) {
      throw BadInput("'{}' in '{}' is not of the form name or name:port", item, text);
    }
  }
}

bool NameFilter::accepts(std::string_view name, int port) const {
  const auto matches = [&](const Entry& entry) {
    return (exact_ ? name == entry.name : name.starts_with(entry.name)) &&
           entry.port.value_or(port) == port;
  };
  return entries_.empty() || std::ranges::any_of(entries_, matches) != excludes_;
}

}  // namespace lockstep::net
