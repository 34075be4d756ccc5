// What the commands that read measurements, or write files, have in common.
#pragma once

#include <span>

#include "tuner/data/import.hpp"
#include "tuner/data/outliers.hpp"

namespace CLI {
class App;
}

namespace lockstep::cli {

/// Adds --names, which takes patterns over the names of data files.
void add_names_option(CLI::App& app, std::vector<std::string>& patterns);

/// Loads the files, with progress, and warns of what the dataset notes.
tuner::Dataset load_data(std::span<const std::string> paths, const tuner::Corrections& corrections,
                         std::span<const std::string> name_patterns);

/// tuner::filter_outliers(), with progress.
tuner::FilteredRows outliers_in(const tuner::Dataset& dataset, const Machine* machine = nullptr,
                                bool keep_foreign = false);

/// Call it before any work. Throws BadInput if an output cannot be written, is named twice, or
/// would replace one of `inputs` or any other file of measurements. Empty names are passed over.
void check_outputs(const std::vector<std::string>& outputs,
                   const std::vector<std::string>& inputs = {});

}  // namespace lockstep::cli
