#include "tasks/choice_options.hpp"

#include <CLI/App.hpp>

#include "model/plan/program.hpp"

namespace lockstep::tasks {
namespace {

template <typename Enum>
CLI::Option* add_named_option(CLI::App& app, const std::string& name, Enum& value,
                              std::string_view default_text) {
  return app.add_option_function<std::string>(
      name, [&value](const std::string& text) { value = parse<Enum>(text); },
      fmt::format("{}{}", fmt::join(Spelling<Enum>::names, " "), default_text));
}

}  // namespace

void add_collective_argument(CLI::App& app, Collective& collective) {
  add_named_option(app, "COLL", collective, "")->required();
}

void add_choice_lists(CLI::App& app, tuner::JobOptions& options) {
  app.add_option_function<std::string>(
      "--algo", [&options](const std::string& list) { options.ask_for_algorithms(list); },
      fmt::format("Select among these only: {},oneshot,twoshot",
                  fmt::join(Spelling<Algorithm>::names, ",")));
  app.add_option("--proto", options.protocols, "Select among these only: ll,ll128,simple");
}

void add_choice_options(CLI::App& app, tuner::JobOptions& options) {
  add_choice_lists(app, options);
  app.add_option_function<int>(
         "--channels", [&options](int count) { options.channels = count; },
         "Use this many channels")
      ->check(CLI::Range(1, kMaxChannels));
  app.add_option(
      "--table", options.table,
      "A threshold table: Lockstep's TOML or the RCCL/NCCL tuner CSV; `rccl` for RCCL's rules");
  add_named_option(app, "--dtype", options.type, " (default float)");
  add_named_option(app, "--op", options.op, " (default sum)");
  app.add_option("--root", options.root, "The root of a collective that has one (default 0)");
  app.add_flag("--registered", options.registered,
               "The buffers lie in symmetric windows, as with --algo ce");
}

void add_schedule_options(CLI::App& app, tuner::JobOptions& options) {
  app.add_option("--schedule", options.schedule, "An MSCCL XML schedule, in place of an algorithm")
      ->type_name("FILE")
      ->excludes("--algo", "--channels");
  app.add_flag("--in-place", options.in_place, "Use one buffer for input and output");
}

void add_stock_flag(CLI::App& app, tuner::JobOptions& options) {
  app.add_flag("--stock", options.stock, "Predict RCCL or NCCL rather than Lockstep");
  app.add_flag("--graph", options.graph, "Predict calls that a HIP or CUDA graph replays");
}

tuner::Settings settings_for(Session& session, const tuner::JobOptions& options) {
  const Given& given = session.given;
  tuner::Variables variables = given.variables;
  tuner::JobOptions with_files = options;
  const std::shared_ptr<const tuner::Table> loaded = given.tables.find(options.table);
  if (loaded) {
    with_files.table.clear();
    variables.erase("LOCKSTEP_TABLE");
    variables.erase("NCCL_TUNER_CONFIG_FILE");
  }
  tuner::Settings settings = with_files.settings_from(std::move(variables), given.skipped);
  if (loaded) {
    settings.table = loaded;
    std::ranges::move(tuner::flaws(*loaded), std::back_inserter(settings.warnings));
  }
  session.warn_once(settings.corrections);
  session.warn_once(settings.warnings);
  return settings;
}

tuner::Job job_for(Session& session, const ShapeOptions& shape, const tuner::JobOptions& options) {
  const Topology topology = shape.topology(session);
  warn_if_graph_is_idle(session, topology.machine(), options);
  return {topology, settings_for(session, options), options};
}

void warn_if_graph_is_idle(Session& session, const Machine& machine,
                           const tuner::JobOptions& options) {
  const Performance& figures = machine.performance;
  if (!options.graph) return;
  if (figures.metered && !options.stock) {
    session.warn(
        "--graph changes nothing: the metered costs of Lockstep's kernels have one launch");
  } else if (figures.graph_launch == 1) {
    session.warn(
        fmt::format("--graph changes nothing: {} has no graph_launch_share", machine.name));
  }
}

}  // namespace lockstep::tasks
