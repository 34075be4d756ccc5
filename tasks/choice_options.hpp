// The flags that steer selection. Each function binds flags to its last argument, which must
// therefore stay in place until they are parsed.
#pragma once

#include "tasks/shape_options.hpp"
#include "tuner/select/job.hpp"

namespace lockstep::tasks {

/// Adds the required argument COLL.
void add_collective_argument(CLI::App& app, Collective& collective);

/// Adds --algo and --proto.
void add_choice_lists(CLI::App& app, tuner::JobOptions& options);
/// Adds those, and --channels, --table, --dtype, --op, --root and --registered.
void add_choice_options(CLI::App& app, tuner::JobOptions& options);

/// Adds --schedule and --in-place. It comes after add_choice_options.
void add_schedule_options(CLI::App& app, tuner::JobOptions& options);

void add_stock_flag(CLI::App& app, tuner::JobOptions& options);

/// The session's settings, under the flags. It gives their warnings. Throws BadInput.
tuner::Settings settings_for(Session& session, const tuner::JobOptions& options);

tuner::Job job_for(Session& session, const ShapeOptions& shape, const tuner::JobOptions& options);

void warn_if_graph_is_idle(Session& session, const Machine& machine,
                           const tuner::JobOptions& options);

}  // namespace lockstep::tasks
