#include "cli/choice_options.hpp"

#include <CLI/App.hpp>

#include "model/plan/program.hpp"

namespace lockstep::cli {
namespace {

template <typename Enum>
CLI::Option* add_named_option(CLI::App& app, const std::string& name, Enum& value,
                              std::string_view default_text) {
  return app.add_option_function<std::string>(
      name, [&value](const std::string& text) { value = parse<Enum>(text); },
      fmt::format("{}{}", fmt::join(Spelling<Enum>::names, " "), default_text));
}

/// Unlike a variable's list, a flag's holds for every collective.
tuner::Forced forced_by_flag(std::string_view flag, std::string_view list,
                             tuner::Members (*parse_names)(std::string_view)) {
  tuner::Forced forced{.origin = fmt::format("{} {}", flag, list), .usual = parse_names(list)};
  for (const Collective collective : every<Collective>()) forced.named[collective] = forced.usual;
  return forced;
}

}  // namespace

void add_collective_argument(CLI::App& app, Collective& collective) {
  add_named_option(app, "COLL", collective, "")->required();
}

void ChoiceOptions::add_lists_to(CLI::App& app) {
  app.add_option("--algo", algorithms,
                 fmt::format("Select among these only: {},oneshot,twoshot",
                             fmt::join(Spelling<Algorithm>::names, ",")))
      ->each([this](const std::string& list) {
        registered |= find_named<Algorithm>(list) == Algorithm::ce;
      });
  app.add_option("--proto", protocols, "Select among these only: ll,ll128,simple");
}

void ChoiceOptions::add_to(CLI::App& app) {
  add_lists_to(app);
  app.add_option_function<int>(
         "--channels", [this](int count) { channels = count; }, "Use this many channels")
      ->check(CLI::Range(1, kMaxChannels));
  app.add_option("--table", table, "A threshold table: Lockstep's TOML or the RCCL/NCCL tuner CSV");
  add_named_option(app, "--dtype", type, " (default float)");
  add_named_option(app, "--op", op, " (default sum)");
  app.add_option("--root", root, "The root of a collective that has one (default 0)");
  app.add_flag("--registered", registered,
               "The buffers lie in symmetric windows, as with --algo ce");
}

bool ChoiceOptions::allows(Choice choice) const {
  tuner::ChoiceSet allowed;
  if (!algorithms.empty()) allowed.algorithms = tuner::parse_algorithms(algorithms);
  if (!protocols.empty()) allowed.protocols = tuner::parse_protocols(protocols);
  return allowed.contains(choice);
}

ChoiceOptions ChoiceOptions::forcing(Choice choice) const {
  ChoiceOptions flags = *this;
  flags.algorithms =
      choice.variant != Variant::none ? name_of(choice.variant) : name_of(choice.algorithm);
  flags.protocols = name_of(choice.protocol);
  return flags;
}

tuner::Settings ChoiceOptions::settings() const {
  tuner::Variables variables = tuner::environment_variables();
  if (!algorithms.empty()) variables.erase("NCCL_ALGO");
  if (!protocols.empty()) variables.erase("NCCL_PROTO");
  if (!table.empty()) {
    variables.erase("LOCKSTEP_TABLE");
    variables.erase("NCCL_TUNER_CONFIG_FILE");
  }
  tuner::Settings settings = tuner::Settings::from(variables);
  if (!algorithms.empty())
    settings.algorithms = forced_by_flag("--algo", algorithms, tuner::parse_algorithms);
  if (!protocols.empty())
    settings.protocols = forced_by_flag("--proto", protocols, tuner::parse_protocols);
  if (!table.empty()) settings.use_table(table);
  settings.channels = channels;
  for (const std::string& warning : settings.warnings) fmt::print(stderr, "warning: {}\n", warning);
  return settings;
}

Call ChoiceOptions::call(Collective collective, Bytes size, int ranks, Rank rank) const {
  Call call = benchmark_call(collective, size, type, ranks, rank);
  call.op = op;
  call.root = Rank{root};
  call.registered = registered;
  return call;
}

Job::Job(const ShapeOptions& shape, const ChoiceOptions& choice)
    : Job(shape.topology(), choice.settings(), choice) {}

Job::Job(const Topology& shape, const tuner::Settings& settings, ChoiceOptions choice)
    : choice_(std::move(choice)),
      topology_(settings.applied_to(shape)),
      selector_(topology_, settings) {}

Selected Job::select(Collective collective, Bytes size, Rank rank) const {
  Selected selected{choice_.call(collective, size, topology_.ranks(), rank)};
  selected.choice = selector_.select(selected.call, rank);
  return selected;
}

}  // namespace lockstep::cli
