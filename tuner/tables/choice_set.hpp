// Sets of algorithms and protocols, and the list syntax in which settings and tables name them.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "model/names.hpp"
#include "model/plan/call.hpp"

namespace lockstep::tuner {

/// The algorithms of RCCL and NCCL, in the order of their enumeration.
enum class StockAlgorithm : std::uint8_t {
  tree,
  ring,
  collnet_direct,
  collnet_chain,
  nvls,
  nvls_tree,
  pat,
};

/// Whether RCCL and NCCL choose an algorithm for the collective. They run the others as sends and
/// receives.
constexpr bool is_stock(Collective c) {
  return reduces(c) || c == Collective::allgather || c == Collective::broadcast;
}

/// Which of the two kinds of NVLS a choice with `in_switch` stands for.
constexpr StockAlgorithm nvls_kind(Choice choice) {
  return choice.algorithm == Algorithm::tree ? StockAlgorithm::nvls_tree : StockAlgorithm::nvls;
}

/// One bit for each member.
using Members = std::uint64_t;
inline constexpr Members kEverything = ~Members{0};

template <typename Enum>
constexpr Members member(Enum value) {
  return Members{1} << static_cast<unsigned>(value);
}

/// Reads "a,b", or "^a,b" for everything else. `named` gives one name's members, or throws.
Members parse_list(std::string_view list, Members (*named)(std::string_view));

/// Takes algorithms, variants, and the algorithms that only RCCL and NCCL have. Throws BadInput.
Members parse_algorithms(std::string_view list);
Members parse_protocols(std::string_view list);

/// The lists that the functions above read back.
std::string algorithm_list(Members algorithms);
std::string protocol_list(Members protocols);

/// Every pairing of some algorithms with some protocols.
struct ChoiceSet {
  Members algorithms = kEverything;
  Members protocols = kEverything;

  static ChoiceSet of(Choice choice);
  /// Whether it names one algorithm or variant, and one protocol.
  bool is_one_pair() const;
  bool contains(Choice choice) const;
  bool contains(StockAlgorithm algorithm, Protocol protocol) const;

  friend auto operator<=>(ChoiceSet, ChoiceSet) = default;
};

/// Whether the set is one algorithm and one protocol that RCCL and NCCL have for the collective.
bool is_stock_pair(Collective collective, ChoiceSet choices);

/// "ring/ll128", "oneshot/ll", "direct", "anything but direct".
std::string describe(ChoiceSet choices);
inline std::string describe(Choice choice) { return describe(ChoiceSet::of(choice)); }

}  // namespace lockstep::tuner

template <>
struct lockstep::Spelling<lockstep::tuner::StockAlgorithm> {
  static constexpr std::string_view what = "algorithm";
  static constexpr std::array names{"tree",      "ring", "collnet_direct", "collnet_chain", "nvls",
                                    "nvls_tree", "pat"};
};
