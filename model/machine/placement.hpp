// The ways in which a scheduler may hand a job's GPUs to its ranks.
#pragma once

#include <optional>

#include "base/text.hpp"
#include "model/machine/topology.hpp"

namespace lockstep {

enum class Placement : std::uint8_t {
  block,      ///< ranks fill each node in turn
  cyclic,     ///< they are dealt to the nodes, one each in turn
  random,     ///< they are shuffled
  scattered,  ///< as block, but the nodes lie anywhere in the fabric
};

/// The same GPUs as `in_order`, whose ranks fill each node in turn, under another placement. `seed`
/// replaces the fabric's, from which shuffles and ECMP paths are drawn.
Topology placed(Topology in_order, Placement placement, std::optional<std::uint64_t> seed = {});

/// `ranks` ranks that fill each node in turn with `ranks_per_node`, by default one for each GPU.
/// Throws BadInput.
Topology filled_with(const Machine& machine, int ranks, std::optional<int> ranks_per_node = {});

template <>
struct Spelling<Placement> {
  static constexpr std::string_view what = "placement";
  static constexpr std::array names{"block", "cyclic", "random", "scattered"};
};

}  // namespace lockstep
