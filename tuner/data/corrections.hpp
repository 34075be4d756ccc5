// What the user knows about a run that its file does not say, or says wrongly.
#pragma once

#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

/// Each fact supplies what a file lacks and replaces what it says.
struct Corrections {
  std::optional<Collective> collective;
  std::optional<int> nodes;
  std::optional<int> ranks;
  std::optional<int> ranks_per_node;  ///< the most; it raises a node count that is too low for it
  std::optional<std::string> algorithm;  ///< an algorithm, a variant, or another library's name
  std::optional<Protocol> protocol;
  std::optional<int> channels;
  std::optional<std::string> gpu;
  std::optional<Bytes> transfer_bytes;  ///< of a TransferBench result that gives only rates

  /// The job that the user has in mind. It only fills gaps, and a note says when it does.
  struct Job {
    Collective collective;
    int nodes;
    int ranks;
  };
  std::optional<Job> expected;

  /// As a manifest's columns and a pattern's fields name them.
  static constexpr std::array<std::string_view, 9> kFacts{"collective",     "nodes", "ranks",
                                                          "ranks_per_node", "algo",  "proto",
                                                          "channels",       "gpu",   "bytes"};
  /// One of kFacts for any spelling that a dataset's column may have, or else an empty name.
  static std::string_view fact_named(std::string_view name);

  /// `fact` is one of kFacts. Throws BadInput if it cannot have that value.
  void set(std::string_view fact, std::string_view value);
  /// Takes the facts that `stronger` has, and keeps the others.
  void take(const Corrections& stronger);
};

}  // namespace lockstep::tuner
