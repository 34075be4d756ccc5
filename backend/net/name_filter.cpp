#include "backend/net/name_filter.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace lockstep::net {

NameFilter::NameFilter(std::string_view text) {
  std::string list(text);
  std::erase(list, ' ');
  excludes_ = list.starts_with('^');
  exact_ = list.starts_with(excludes_ ? "^=" : "=");
  std::istringstream items(list.substr((excludes_ ? 1 : 0) + (exact_ ? 1 : 0)));
  for (std::string item; std::getline(items, item, ',');) {
    const std::size_t colon = item.find(':');
    if (item.empty() || colon == 0) continue;
    Entry& entry = entries_.emplace_back(Entry{item.substr(0, colon)});
    int port = 0;
    const char* digits = item.data() + std::min(colon, item.size() - 1) + 1;
    std::from_chars(digits, item.data() + item.size(), port);
    if (port > 0) entry.port = port;
  }
}

bool NameFilter::accepts(std::string_view name, std::optional<int> port) const {
  const auto matches = [&](const Entry& entry) {
    return (exact_ ? name == entry.name : name.starts_with(entry.name)) &&
           (!port || !entry.port || entry.port == port);
  };
  return entries_.empty() || std::ranges::any_of(entries_, matches) != excludes_;
}

}  // namespace lockstep::net
