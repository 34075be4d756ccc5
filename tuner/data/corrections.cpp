#include "tuner/data/corrections.hpp"

#include "model/machine/topology.hpp"
#include "tuner/data/record.hpp"

namespace lockstep::tuner {

std::string_view Corrections::fact_named(std::string_view name) {
  switch (field_named(name)) {
    case Field::collective: return "collective";
    case Field::nodes: return "nodes";
    case Field::ranks: return "ranks";
    case Field::algorithm: return "algo";
    case Field::protocol: return "proto";
    case Field::channels: return "channels";
    case Field::gpu: return "gpu";
    case Field::bytes: return "bytes";
    default: return canonical(name) == "rankspernode" ? "ranks_per_node" : "";
  }
}

void Corrections::set(std::string_view fact, std::string_view value) {
  constexpr int kMostForcedChannels = 1024;
  if (fact == "collective") collective = parse<Collective>(value);
  if (fact == "nodes") nodes = count_from(value, fact, kMaxRanks);
  if (fact == "ranks") ranks = count_from(value, fact, kMaxRanks);
  if (fact == "ranks_per_node") ranks_per_node = count_from(value, fact, kMaxRanks);
  if (fact == "gpu") gpu = value;
  if (fact == "bytes") transfer_bytes = size_from(value);
  if (fact == "algo") {
    Measurement unused;
    if (!name_algorithm(unused, value)) parse<Algorithm>(value);  // throws
    algorithm = value;
  }
  const bool left_open = canonical(value) == "default" || canonical(value) == "auto";
  if (fact == "proto" && !left_open) protocol = parse<Protocol>(value);
  if (fact == "channels" && !left_open) channels = count_from(value, fact, kMostForcedChannels);
}

void Corrections::take(const Corrections& stronger) {
  const auto prefer = [&](auto Corrections::*... facts) {
    ((this->*facts = stronger.*facts ? stronger.*facts : this->*facts), ...);
  };
  prefer(&Corrections::collective, &Corrections::nodes, &Corrections::ranks,
         &Corrections::ranks_per_node, &Corrections::algorithm, &Corrections::protocol,
         &Corrections::channels, &Corrections::gpu, &Corrections::transfer_bytes,
         &Corrections::expected);
}

}  // namespace lockstep::tuner
