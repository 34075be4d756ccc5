#include "tuner/tables/choice_set.hpp"

#include <algorithm>
#include <bit>

#include "base/tokens.hpp"

namespace lockstep::tuner {
namespace {

// An algorithm of ours has one bit for each variant. Those of RCCL and NCCL alone come after.
constexpr std::size_t kVariants = every<Variant>().size();
constexpr std::size_t kFirstStockBit = every<Algorithm>().size() * kVariants;

constexpr Members variant_bit(Algorithm algorithm, Variant variant) {
  return member(static_cast<std::size_t>(algorithm) * kVariants +
                static_cast<std::size_t>(variant));
}

constexpr Members algorithm_bits(Algorithm algorithm) {
  return variant_bit(algorithm, Variant::none) * (member(kVariants) - 1);
}

constexpr Members stock_bits(StockAlgorithm algorithm) {
  if (algorithm == StockAlgorithm::tree) return algorithm_bits(Algorithm::tree);
  if (algorithm == StockAlgorithm::ring) return algorithm_bits(Algorithm::ring);
  return member(kFirstStockBit + static_cast<std::size_t>(algorithm));
}

struct Named {
  std::string_view name;
  Members members;
};

/// Wider names come before the names that they include.
const std::vector<Named>& algorithm_names() {
  static const std::vector<Named> names = [] {
    std::vector<Named> all;
    for (const Algorithm a : every<Algorithm>()) all.push_back({name_of(a), algorithm_bits(a)});
    for (const Variant v : {Variant::oneshot, Variant::twoshot}) {
      all.push_back({name_of(v), variant_bit(Algorithm::direct, v)});
    }
    for (const StockAlgorithm a : every<StockAlgorithm>()) {
      if (a > StockAlgorithm::ring) all.push_back({name_of(a), stock_bits(a)});
    }
    return all;
  }();
  return names;
}

Members named_algorithm(std::string_view name) {
  const std::string wanted = canonical(name);
  std::vector<std::string_view> ours;
  for (const Named& known : algorithm_names()) {
    if (canonical(known.name) == wanted) return known.members;
    if (known.members < member(kFirstStockBit)) ours.push_back(known.name);
  }
  throw BadInput("unknown algorithm '{}': expected one of {}", name, fmt::join(ours, " "));
}

std::string list_of(Members members, const std::vector<Named>& names) {
  // No name has the top bit, so only an exclusion sets it.
  const bool excludes = (members & member(63)) != 0;
  Members left = excludes ? ~members : members;
  std::vector<std::string_view> listed;
  for (const Named& known : names) {
    if ((left & known.members) != known.members) continue;
    listed.push_back(known.name);
    left &= ~known.members;
  }
  return listed.empty() ? "" : fmt::format("{}{}", excludes ? "^" : "", fmt::join(listed, ","));
}

std::string in_words(const std::string& list) {
  return list.starts_with('^') ? "anything but " + list.substr(1) : list;
}

}  // namespace

Members parse_list(std::string_view list, Members (*named)(std::string_view)) {
  std::vector<std::string_view> names = split_list(list, ',');
  const bool excludes = names.front().starts_with('^');
  if (excludes) names.front().remove_prefix(1);
  Members members = 0;
  for (const std::string_view name : names) {
    if (!name.empty()) members |= named(name);
  }
  if (members == 0) throw BadInput("'{}' lists no names", list);
  return excludes ? ~members : members;
}

Members parse_algorithms(std::string_view list) { return parse_list(list, named_algorithm); }

Members parse_protocols(std::string_view list) {
  return parse_list(list, [](std::string_view name) { return member(parse<Protocol>(name)); });
}

std::string algorithm_list(Members algorithms) { return list_of(algorithms, algorithm_names()); }

std::string protocol_list(Members protocols) {
  std::vector<Named> names;
  for (const Protocol p : every<Protocol>()) names.push_back({name_of(p), member(p)});
  return list_of(protocols, names);
}

ChoiceSet ChoiceSet::of(Choice choice) {
  if (choice.in_switch) return {stock_bits(nvls_kind(choice)), member(choice.protocol)};
  return {choice.variant == Variant::none ? algorithm_bits(choice.algorithm)
                                          : variant_bit(choice.algorithm, choice.variant),
          member(choice.protocol)};
}

bool ChoiceSet::is_one_pair() const {
  return std::has_single_bit(protocols) &&
         std::ranges::count(algorithm_names(), algorithms, &Named::members) > 0;
}

bool ChoiceSet::contains(Choice choice) const {
  if (choice.in_switch) return contains(nvls_kind(choice), choice.protocol);
  return (algorithms & variant_bit(choice.algorithm, choice.variant)) != 0 &&
         (protocols & member(choice.protocol)) != 0;
}

bool ChoiceSet::contains(StockAlgorithm algorithm, Protocol protocol) const {
  return (algorithms & stock_bits(algorithm)) != 0 && (protocols & member(protocol)) != 0;
}

bool is_stock_pair(Collective collective, ChoiceSet choices) {
  const auto algorithm = find_named<StockAlgorithm>(algorithm_list(choices.algorithms));
  return is_stock(collective) && algorithm && choices.is_one_pair() &&
         (algorithm != StockAlgorithm::tree || collective == Collective::allreduce);
}

std::string describe(ChoiceSet choices) {
  const std::string algorithms = in_words(algorithm_list(choices.algorithms));
  const std::string protocols = in_words(protocol_list(choices.protocols));
  if (algorithms.empty()) return protocols.empty() ? "anything" : protocols;
  return protocols.empty() ? algorithms : algorithms + "/" + protocols;
}

}  // namespace lockstep::tuner
