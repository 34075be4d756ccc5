#include "backend/check/cases.hpp"

#include "base/hash.hpp"
#include "model/names.hpp"

namespace lockstep::check {

Call Case::call(int ranks, Rank rank) const {
  if (is_point_to_point(collective)) {
    const int messages = collective == Collective::alltoallv ? ranks : 1;
    return benchmark_call(collective, size_of(type) * count * messages, type, ranks, rank);
  }
  return {collective, count, type, op, root, registered};
}

Trial Case::trial(int ranks, Rank rank, std::uint64_t seed, bool fp8_fnuz) const {
  return {{call(ranks, rank), ranks, rank, seed, fp8_fnuz}, placement};
}

std::string Case::name() const {
  return fmt::format("{} of {} {}, {}, root {}, misaligned by {}{}{}", collective, count, type, op,
                     root, placement.misalignment, placement.in_place ? ", in place" : "",
                     registered ? ", registered" : "");
}

std::vector<Case> shape_cases(Collective collective, int ranks, Bytes large, std::uint64_t salt) {
  std::uint64_t noise = hash_of(collective, ranks, salt);
  const auto draw = [&](std::uint64_t limit) { return (noise = scramble(noise)) % limit; };
  const std::uint64_t blocks =
      std::max(nominal_bytes(Case{collective, 1, DataType::int8}.call(ranks, Rank{}), ranks), 1_B)
          .count;
  const bool can_overlay = in_place_overlay({.collective = collective}, Rank{}).has_value();
  constexpr std::uint64_t kLarge = ~std::uint64_t{0};

  std::vector<Case> cases;
  for (const std::uint64_t count : {0UL, 1UL, ranks - 1UL, 37UL + 16UL * ranks, kLarge}) {
    for (const bool second : {false, true}) {
      Case one{.collective = collective,
               .type = static_cast<DataType>(draw(every<DataType>().size()))};
      one.count = count == kLarge ? (large / size_of(one.type) / blocks) | 1U : count;
      if (reduces(collective)) one.op = static_cast<Operator>(draw(every<Operator>().size()));
      if (has_root(collective)) one.root = static_cast<Rank>(draw(ranks));
      one.registered = !is_point_to_point(collective) && draw(2) == 0;
      one.placement = {second && can_overlay, static_cast<int>(draw(2))};
      cases.push_back(one);
    }
  }
  return cases;
}

std::vector<Case> arithmetic_cases(Collective collective) {
  std::vector<Case> cases;
  for (const DataType type : every<DataType>()) {
    for (const Operator op : every<Operator>()) {
      cases.push_back({.collective = collective, .count = 211, .type = type, .op = op});
    }
  }
  return cases;
}

}  // namespace lockstep::check
