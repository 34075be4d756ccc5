// Reads benchmark logs and datasets, whatever their format. docs/datasets.md lists the formats.
#pragma once

#include <span>

#include "base/progress.hpp"
#include "tuner/data/corrections.hpp"

namespace lockstep::tuner {

inline constexpr Bytes kMaxDataFile = 512_MiB;
inline constexpr std::size_t kMaxDataRows = 4'000'000;

/// Every row of the files, in order, suspect ones included: see filter_outliers(). A manifest
/// stands for the files that it lists. `corrections` win over a manifest, and that over
/// `name_patterns` (see NamePattern). Throws BadInput with the file and line for what cannot be
/// read, and with the flag to use for what is missing.
Dataset load_dataset(std::span<const std::string> paths, const Corrections& corrections = {},
                     std::span<const std::string> name_patterns = {},
                     const OnProgress& on_progress = {});

/// Whether the start of a file is that of measurements or of a manifest, even one with mistakes.
bool resembles_data(std::string_view start);

/// The rows of one file's contents. `name` is for messages.
Dataset parse_dataset(std::string_view text, const std::string& name,
                      const Corrections& corrections = {});

}  // namespace lockstep::tuner
