// Folding finds what is alike in a job, but only after every rank has been planned. Where nothing
// tells one node from another, two ways avoid that:
//
// - If the plans are *circulant*, every node takes the steps of node 0 at the same times. So only
//   that node is planned, and what it sends d nodes ahead comes back as what it gets from d behind.
// - In a tree or a butterfly no two nodes are alike, but each fourfold of nodes adds like hops. So
//   the same loops are played on fewer nodes, and a straight line gives the time for all.
#pragma once

#include "backend/sim/simulator.hpp"

namespace lockstep::sim {

/// Whether all nodes have ranks on the same GPUs, no faults and one switch between them, and the
/// options let one node stand for another.
bool has_like_nodes(const Topology& topology, const RunOptions& options);

/// For a job with like nodes: whether it is logarithmic, and too large to be worth playing whole.
bool suits_fewer_nodes(const Topology& topology, Choice choice, const RunOptions& options);

/// `first` is rank 0's plan in the whole job.
RunResult extend_from_fewer_nodes(const Topology& topology, const PlannedFrom& origin,
                                  const Plan& first, const RunOptions& options);

}  // namespace lockstep::sim
