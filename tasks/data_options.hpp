// What the tasks and commands that read measurements, or write files, have in common.
#pragma once

#include <span>

#include "tasks/session.hpp"
#include "tuner/data/import.hpp"
#include "tuner/data/outliers.hpp"

namespace lockstep::tasks {

/// Adds --names, which takes patterns over the names of data files.
void add_names_option(CLI::App& app, std::vector<std::string>& patterns);

/// Loads the files, with progress, and warns of what they note. The rows of datasets that the
/// session was given come after theirs, as they are.
tuner::Dataset load_data(Session& session, std::span<const std::string> paths,
                         const tuner::Corrections& corrections,
                         std::span<const std::string> name_patterns);

/// tuner::filter_outliers(), with progress.
tuner::FilteredRows outliers_in(Session& session, const tuner::Dataset& dataset,
                                const Machine* machine = nullptr, bool keep_foreign = false);

/// Whether a table's file name asks for the RCCL/NCCL format rather than Lockstep's. Throws
/// BadInput if it asks for neither.
bool names_stock_table(const std::string& path);
void save_table(const tuner::Table& table, const std::string& path);

/// Call it before any work. Throws BadInput if an output cannot be written, is named twice, or
/// would replace one of `inputs` or any other file of measurements. Empty names are passed over.
void check_outputs(const std::vector<std::string>& outputs,
                   const std::vector<std::string>& inputs = {});

}  // namespace lockstep::tasks
