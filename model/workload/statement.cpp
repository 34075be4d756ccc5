#include "model/workload/statement.hpp"

#include <algorithm>

#include "model/machine/topology.hpp"

namespace lockstep {

Time parse_duration(std::string_view word) {
  constexpr Time kLongestComputation{3600e6};
  for (const auto& [unit, us] : {std::pair{"us", 1.0}, {"ms", 1e3}, {"s", 1e6}}) {
    if (!canonical(word).ends_with(unit)) continue;
    const std::string_view digits = word.substr(0, word.size() - std::string_view(unit).size());
    return Time{us * number_within(digits, "a time", 0.0, kLongestComputation.count() / us)};
  }
  throw BadInput("'{}' is not a time: write one like 150us, 2.5ms or 1s", word);
}

std::vector<Rank> parse_ranks(std::string_view list) {
  std::vector<Rank> ranks;
  for (const std::string_view item : split_list(list, ',')) {
    const Tokens parts = split_list(item, ':');
    const Tokens ends = split_list(parts[0], '-');
    if (parts.size() > 2 || ends.size() > 2)
      throw BadInput("'{}' is not a rank or a range such as 0-7 or 0-63:8", item);
    const int first = number_within(ends.front(), "a rank", 0, kMaxRanks - 1);
    const int last = number_within(ends.back(), "the end of a range", first, kMaxRanks - 1);
    const int step = parts.size() == 2 ? number_within(parts[1], "a step", 1, kMaxRanks) : 1;
    for (int rank = first; rank <= last; rank += step) ranks.push_back(Rank{rank});
    if (std::ssize(ranks) > kMaxRanks) break;
  }
  std::vector<Rank> sorted = ranks;
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
    throw BadInput("this lists rank {} twice", *twice);
  return ranks;
}

std::string ranks_text(std::span<const Rank> ranks) {
  std::vector<std::string> items;
  while (!ranks.empty()) {
    const auto gap = [&](std::size_t i) { return index(ranks[i]) - index(ranks[i - 1]); };
    std::size_t run = 1;
    while (run < ranks.size() && gap(run) > 0 && gap(run) == gap(1)) ++run;
    if (run < 3) run = 1;
    items.push_back(fmt::format("{}", ranks[0]));
    if (run > 1) items.back() += fmt::format("-{}", ranks[run - 1]);
    if (run > 1 && gap(1) > 1) items.back() += fmt::format(":{}", gap(1));
    ranks = ranks.subspan(run);
  }
  return fmt::format("{}", fmt::join(items, ","));
}

}  // namespace lockstep
