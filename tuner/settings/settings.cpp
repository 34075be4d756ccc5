#include "tuner/settings/settings.hpp"

#include <algorithm>
#include <utility>

#include "base/tokens.hpp"
#include "tuner/settings/variables.hpp"

namespace lockstep::tuner {
namespace {

/// No script can rely on a mistake in one of Lockstep's own variables, so that is an error.
void read_variable(const Variable& variable, std::string_view text, Settings& settings) {
  Assignment given{variable.name, text};
  try {
    variable.codec.read(settings, given);
  } catch (const BadInput& error) {
    given.remarks = {{error.what(), "it is ignored"}};
  }
  for (const auto& [problem, remedy] : given.remarks) {
    if (variable.name.starts_with("LOCKSTEP_")) {
      throw BadInput("{}={}: {}", variable.name, text, problem);
    }
    settings.corrections.push_back(
        fmt::format("{}={}: {}; {}", variable.name, text, problem, remedy));
  }
}

/// As in NCCL, MAX_CTAS lowers MIN_CTAS. Any other minimum wins over any maximum.
void reconcile_channel_bounds(Settings& s) {
  if (s.max_ctas && s.min_ctas > s.max_ctas) {
    s.corrections.push_back(
        fmt::format("NCCL_MIN_CTAS={} is above NCCL_MAX_CTAS={}; the maximum is used", *s.min_ctas,
                    *s.max_ctas));
    s.min_ctas = s.max_ctas;
  }
  const std::optional<int> fewest = s.min_channels();
  const auto raise = [&](std::string_view name, std::optional<int>& most) {
    if (!most || fewest <= most) return;
    s.corrections.push_back(fmt::format(
        "{}={} is above {}={}; the minimum is used",
        fewest == s.min_nchannels ? "NCCL_MIN_NCHANNELS" : "NCCL_MIN_CTAS", *fewest, name, *most));
    most = fewest;
  };
  raise("NCCL_MAX_NCHANNELS", s.max_nchannels);
  raise("NCCL_MAX_CTAS", s.max_ctas);
}

}  // namespace

Forced Forced::by_flag(std::string_view flag, std::string_view list,
                       Members (*parse_names)(std::string_view)) {
  Forced forced{
      .origin = fmt::format("{} {}", flag, list), .usual = parse_names(list), .strict = true};
  for (const Collective collective : every<Collective>()) forced.named[collective] = forced.usual;
  return forced;
}

Settings Settings::from(const Variables& variables, std::vector<std::string> corrections) {
  Settings settings;
  settings.corrections = std::move(corrections);
  Variables unread = variables;
  for (const Variable& variable : known_variables()) {
    const auto given = unread.extract(std::string(variable.name));
    const std::string_view text = given ? without_blanks(given.mapped()) : "";
    if (!text.empty()) read_variable(variable, text, settings);
  }
  reconcile_channel_bounds(settings);
  // As in NCCL, the file is made only if a log is asked for.
  if (const auto level = variables.find("NCCL_DEBUG");
      level == variables.end() || level->second.empty()) {
    settings.log.file.clear();
  }
  for (const auto& [name, text] : unread) {
    if (text.empty()) continue;
    settings.warnings.push_back(fmt::format("{} is set, but has no effect in Lockstep", name));
  }
  return settings;
}

Settings Settings::from_environment() {
  std::vector<std::string> skipped;
  const Variables variables = environment_variables(&skipped);
  return from(variables, std::move(skipped));
}

void Settings::use_table(const std::string& path) {
  table = std::make_shared<Table>(load_table(path));
  std::ranges::move(flaws(*table), std::back_inserter(warnings));
}

std::optional<int> Settings::max_channels() const {
  if (max_nchannels && max_ctas) return std::min(max_nchannels, max_ctas);
  return max_nchannels ? max_nchannels : max_ctas;
}

Machine Settings::applied_to(Machine machine) const {
  Capabilities& target = machine.capabilities;
  target.fifo_bytes = {ll_buffsize.value_or(target.fifo_bytes.ll),
                       ll128_buffsize.value_or(target.fifo_bytes.ll128),
                       buffsize.value_or(target.fifo_bytes.simple)};
  target.channels = std::min(target.channels, max_channels().value_or(target.channels));
  target.net_offload = net_offload.value_or(target.net_offload);
  if (cross_nic == 0) machine.fabric.kind = FabricKind::rail_only;
  machine.fabric.pxn = !pxn_disable;
  if (stock) machine.performance.metered.reset();
  machine.fabric.queue_pairs = ib_qps_per_connection;
  if (graph) machine.performance.launch *= std::exchange(machine.performance.graph_launch, 1);
  if (p2p_disable) {
    machine.interconnect = Interconnect::pcie;
    machine.links.clear();
  }
  return machine;
}

Topology Settings::applied_to(const Topology& topology) const {
  std::vector<Place> places(topology.ranks());
  for (int rank = 0; rank < topology.ranks(); ++rank) places[rank] = topology.place(Rank{rank});
  return {applied_to(topology.machine()), std::move(places)};
}

std::string Settings::shared() const {
  std::string lines = fmt::format("--channels={}\n", channels ? std::to_string(*channels) : "");
  for (const auto& [name, scope, codec] : known_variables()) {
    if (scope == Scope::job) lines += fmt::format("{}={}\n", name, codec.show(*this, name));
  }
  return lines;
}

Log Settings::open_log() const {
  Log opened(log);
  opened.write(LogLevel::version, Subsystem::init, "{}", LOCKSTEP_VERSION);
  for (const std::string& correction : corrections) opened.announce(LogLevel::warn, correction);
  for (const std::string& warning : warnings) opened.warn("{}", warning);
  return opened;
}

void Settings::print_warnings() const {
  for (const auto* lines : {&corrections, &warnings}) {
    for (const std::string& line : *lines) {
      if (is_news(line)) fmt::print(stderr, "warning: {}\n", line);
    }
  }
}

std::optional<std::string> disagreement(Rank a, std::string_view shared_a, Rank b,
                                        std::string_view shared_b) {
  if (shared_a == shared_b) return std::nullopt;
  const Variables of_a = parse_configuration(shared_a, "settings");
  Variables of_b = parse_configuration(shared_b, "settings");
  const auto state = [](const std::string& text) {
    return text.empty() ? "unset" : fmt::format("'{}'", text);
  };
  for (const auto& [name, text] : of_a) {
    if (text == of_b[name]) continue;
    return fmt::format("{} is {} on rank {} but {} on rank {}", name, state(text), a,
                       state(of_b[name]), b);
  }
  return fmt::format("rank {} and rank {} run different versions of Lockstep", a, b);
}

std::vector<std::string_view> variable_names() {
  std::vector<std::string_view> names;
  for (const Variable& variable : known_variables()) names.push_back(variable.name);
  return names;
}

}  // namespace lockstep::tuner
