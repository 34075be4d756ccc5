// Reads benchmark logs and datasets, whatever their format. docs/datasets.md lists the formats.
#pragma once

#include <span>

#include "tuner/data/dataset.hpp"

namespace lockstep::tuner {

inline constexpr Bytes kMaxDataFile = 512_MiB;
inline constexpr std::size_t kMaxDataRows = 4'000'000;

/// Facts from the user. Each supplies what a file lacks and replaces what it says.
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
};

/// Every row of the files, in order, suspect ones included: see filter_outliers(). Throws BadInput
/// with the file and line for what cannot be read, and with the flag to use for what is missing.
Dataset load_dataset(std::span<const std::string> paths, const Corrections& corrections = {});

/// The same for a file's contents. `name` is for messages.
Dataset parse_dataset(std::string_view text, const std::string& name,
                      const Corrections& corrections = {});

}  // namespace lockstep::tuner
