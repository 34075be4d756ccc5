// The arguments of the subcommands that look at one call: explain, plan and verify.
#pragma once

#include "base/plural.hpp"
#include "tasks/choice_options.hpp"
#include "tasks/session.hpp"
#include "tasks/shape_options.hpp"

namespace lockstep::tasks {

struct CallOptions {
  Collective collective{};
  Bytes bytes;
  ShapeOptions shape;
  tuner::JobOptions choice;
  Format format = Format::table;

  /// The object must stay in place until the flags are parsed.
  void add_to(CLI::App& app) {
    add_collective_argument(app, collective);
    shape.add_to(app);
    add_choice_options(app, choice);
    add_schedule_options(app, choice);
    add_bytes_option(app, bytes);
    add_format_option(app, format);
  }
};

/// "allreduce of 64 MiB, 16 ranks on 2 x mi300x"
inline std::string call_title(const Topology& topology, const Call& call) {
  return fmt::format("{} of {}, {} on {} x {}", call.collective,
                     readable(nominal_bytes(call, topology.ranks())),
                     counted(topology.ranks(), "rank"), topology.nodes(), topology.machine().name);
}

}  // namespace lockstep::tasks
