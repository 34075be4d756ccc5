// What selection and the cost model know of an algorithm apart from its plans. Each algorithm
// states its own, in its file, so that no other code needs to know algorithms by name.
#pragma once

namespace lockstep {

struct Traits {
  /// Every element is reduced in the order rank 0, 1, 2..., whatever the size and channels.
  bool reduces_in_rank_order = false;
  /// Its all-reduce is one-shot or two-shot.
  bool has_variants = false;
  /// A rank has FIFOs with all others, so its plan grows with the job and it leaves its rail.
  bool reaches_all_ranks = false;
  /// It keeps to the links of Topology::ring, which go round any that is dead or slow.
  bool follows_rings = false;
  /// Its all-reduce passes through a node along Topology::chain, and so keeps to those
  /// links too.
  bool follows_chains = false;
  /// On nodes of one size, each fourfold of nodes adds like hops, and leaves its windows alone.
  bool is_logarithmic = false;
  /// Copy engines make its moves. Their figures are assumed, so the cost model does not prefer it
  /// unasked.
  bool on_engines = false;
  /// Its plans come from Choice::schedule.
  bool from_file = false;
};

}  // namespace lockstep
