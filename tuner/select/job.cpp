#include "tuner/select/job.hpp"

#include "model/algorithms/planner.hpp"
#include "tuner/stock/library.hpp"

#include "base/progress.hpp"

namespace lockstep::tuner {

void JobOptions::ask_for_algorithms(std::string list) {
  algorithms = std::move(list);
  registered |= find_named<Algorithm>(algorithms) == Algorithm::ce;
}

bool JobOptions::runs_in_place(const Settings& settings) const {
  return in_place || (!schedule.empty() && !settings.schedules().front().out_of_place);
}

std::vector<Bytes> JobOptions::sizes_that_apply(const Settings& settings,
                                                std::vector<Bytes> sizes) const {
  if (schedule.empty()) return sizes;
  const Schedule& forced = settings.schedules().front();
  const Bytes last = sizes.back();
  std::erase_if(sizes, [&](Bytes size) { return forced.size_misfit(size, type).has_value(); });
  if (!sizes.empty()) return sizes;
  throw BadInput("{} {}, so it cannot run {}", forced.origin,
                 forced.size_misfit(last, type).value_or(""), readable(last));
}

bool JobOptions::allows(Choice choice) const {
  ChoiceSet allowed;
  if (!algorithms.empty()) allowed.algorithms = parse_algorithms(algorithms);
  if (!protocols.empty()) allowed.protocols = parse_protocols(protocols);
  return allowed.contains(choice);
}

JobOptions JobOptions::forcing(Choice choice) const {
  JobOptions forced = *this;
  forced.algorithms =
      choice.variant != Variant::none ? name_of(choice.variant) : name_of(choice.algorithm);
  forced.protocols = name_of(choice.protocol);
  return forced;
}

Settings JobOptions::read_settings() const {
  std::vector<std::string> skipped;
  Variables variables = environment_variables(&skipped);
  return settings_from(std::move(variables), std::move(skipped));
}

Settings JobOptions::settings_from(Variables variables, std::vector<std::string> skipped) const {
  // A variable that an option replaces is not read, so it may be malformed.
  const bool only_schedule = !schedule.empty() && !schedule_where_it_fits;
  if (!algorithms.empty() || only_schedule) variables.erase("NCCL_ALGO");
  if (!protocols.empty()) variables.erase("NCCL_PROTO");
  if (!table.empty()) {
    variables.erase("LOCKSTEP_TABLE");
    variables.erase("NCCL_TUNER_CONFIG_FILE");
  }
  if (!schedule.empty()) variables.erase("LOCKSTEP_SCHEDULES");
  Settings settings = applied_to(Settings::from(variables, std::move(skipped)));
  if (!table.empty()) settings.use_table(table);
  if (!schedule.empty()) {
    settings.loaded_schedules = std::make_shared<std::vector<Schedule>>(1, load_schedule(schedule));
    settings.schedule_by_flag = true;
  }
  if (only_schedule) {
    settings.algorithms =
        Forced::by_flag("--schedule", name_of(Algorithm::schedule), parse_algorithms);
    settings.algorithms.origin = "--schedule";
  }
  return settings;
}

Settings JobOptions::applied_to(Settings settings) const {
  if (!algorithms.empty())
    settings.algorithms = Forced::by_flag("--algo", algorithms, parse_algorithms);
  if (!protocols.empty())
    settings.protocols = Forced::by_flag("--proto", protocols, parse_protocols);
  settings.channels = channels;
  settings.stock = stock;
  settings.graph = graph;
  return settings;
}

Call JobOptions::call(Collective collective, Bytes size, int ranks, Rank rank) const {
  Call call = benchmark_call(collective, size, type, ranks, rank);
  call.op = op;
  call.root = Rank{root};
  call.registered = registered;
  return call;
}

Job::Job(const Topology& shape, const Settings& settings, JobOptions options)
    : options_(std::move(options)),
      topology_(settings.stock ? as_stock(shape, settings) : settings.applied_to(shape)),
      selector_(topology_, settings) {}

Call Job::call(Collective collective, Bytes size, Rank rank) const {
  if (index(rank) < 0 || index(rank) >= topology_.ranks()) {
    throw BadInput("there is no rank {}: the job has ranks 0 to {}", rank, topology_.ranks() - 1);
  }
  if (size > kMaxBytes) throw BadInput("{} is more than {}", readable(size), readable(kMaxBytes));
  Call made = options_.call(collective, size, topology_.ranks(), rank);
  if (options_.in_place && !options_.schedule_where_it_fits && !in_place_overlay(made, rank))
    throw BadInput("{} cannot run in place", collective);
  if (selector_.has_schedule_for(made))
    made.in_place = options_.runs_in_place(selector_.settings()) ? InPlace::yes : InPlace::no;
  return made;
}

SelectedCall Job::select(Collective collective, Bytes size, Rank rank) const {
  SelectedCall selected{call(collective, size, rank)};
  selected.choice = selector_.select(selected.call, rank);
  return selected;
}

Plan Job::plan(Collective collective, Bytes size, Rank rank) const {
  const SelectedCall selected = select(collective, size, rank);
  Plan made = lockstep::plan(topology_, selected.call, selected.choice, rank);
  if (rank == Rank{0} && topology_.machine().accuracy.residuals)
    made.correction = outlook(collective, size).correction;
  return made;
}

Outlook Job::outlook(Collective collective, Bytes size) const {
  // putsignal is no call, and always runs on the copy engines.
  const Choice made =
      collective == Collective::putsignal ? Choice{Algorithm::ce} : select(collective, size).choice;
  return selector_.outlook(collective, size, made);
}

Choice Job::choice(Collective collective, Bytes size) const {
  SelectedCall selected = select(collective, size);
  selected.choice.channels = channels_used(topology_, selected.call, selected.choice);
  return selected.choice;
}

Explanation Job::explain(Collective collective, Bytes size) const {
  Explanation told = selector_.explain(call(collective, size), Rank{0});
  told.outlook = outlook(collective, size);
  return told;
}

Proof Job::prove(Collective collective, Bytes size, Depth depth) const {
  require_provable(topology_, {});
  std::vector<std::vector<Call>> groups;
  std::vector<Plan> plans;
  for (int rank = 0; rank < topology_.ranks(); ++rank) {
    stop_if_interrupted();
    SelectedCall selected = select(collective, size, Rank{rank});
    plans.push_back(lockstep::plan(topology_, selected.call, selected.choice, Rank{rank}));
    groups.push_back({std::move(selected.call)});
    if (rank == 0) require_provable(topology_, plans[0]);
  }
  return verify(topology_, groups, plans, depth);
}

}  // namespace lockstep::tuner
