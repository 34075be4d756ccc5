#include <numeric>

#include "api/tools/collector.hpp"
#include "base/files.hpp"
#include "model/machine/machine_file.hpp"
#include "model/workload/load.hpp"
#include "tasks/data_options.hpp"
#include "tasks/dataset_output.hpp"

namespace lockstep::api {
namespace {

/// What messages call a file that was given as text.
constexpr const char* kTextOrigin = "<text>";

template <typename Handle, typename Read>
Handle handle_of(Read read) {
  return with_standard_errors(
      [&] { return Access::make<Handle>(std::make_shared<const decltype(read())>(read())); });
}

void save_text(const std::string& path, const std::string& text) {
  with_standard_errors([&] { write_file(path, text); });
}

/// `layout` has the ranks of each node.
Cluster checked_cluster(const Machine& machine, Options shape, const std::vector<int>& layout) {
  const std::int64_t ranks = std::accumulate(layout.begin(), layout.end(), std::int64_t{0});
  if (layout.empty() || std::ranges::min(layout) < 1 || ranks > kMaxRanks) {
    throw std::invalid_argument(
        fmt::format("a cluster has 1 to {} ranks, and at least one on each node", kMaxRanks));
  }
  shape.set("machine", machine);
  return Access::make<Cluster>(machine, shape, static_cast<int>(layout.size()),
                               static_cast<int>(ranks));
}

Cluster even_cluster(const Machine& machine, int nodes, int ranks_per_node) {
  Options shape{{"nodes", nodes}};
  if (ranks_per_node != 0) shape.set("ranks_per_node", ranks_per_node);
  return checked_cluster(machine, shape,
                         std::vector(std::clamp(nodes, 0, kMaxRanks + 1),
                                     ranks_per_node != 0 ? ranks_per_node : machine.gpus()));
}

}  // namespace

Machine Machine::load(const std::string& preset_or_path) {
  return handle_of<Machine>([&] { return load_machine(preset_or_path); });
}

Machine Machine::parse(const std::string& text) {
  return handle_of<Machine>([&] { return parse_machine_toml(text, kTextOrigin); });
}

std::vector<std::string> Machine::presets() {
  const std::vector<std::string_view> names = preset_names();
  return {names.begin(), names.end()};
}

std::string Machine::name() const { return state_->value->name; }
int Machine::gpus() const { return static_cast<int>(state_->value->gpus.size()); }
std::string Machine::text() const { return machine_toml(*state_->value); }
void Machine::save(const std::string& path) const { save_text(path, text()); }

Cluster::Cluster(const Machine& machine)
    : Cluster(checked_cluster(machine, {}, {machine.gpus()})) {}

Cluster::Cluster(const Machine& machine, int nodes, int ranks_per_node)
    : Cluster(even_cluster(machine, nodes, ranks_per_node)) {}

Cluster Cluster::uneven(const Machine& machine, const std::vector<int>& layout) {
  return checked_cluster(machine, {{"layout", layout}}, layout);
}

Machine Cluster::machine() const { return state_->machine; }
int Cluster::nodes() const { return state_->nodes; }
int Cluster::ranks() const { return state_->ranks; }

Settings::Settings() : Settings(Access::make<Settings>()) {}

Settings::Settings(const std::map<std::string, std::string>& variables)
    : Settings(Access::make<Settings>(tuner::Variables(variables.begin(), variables.end()))) {}

Settings Settings::from_environment() {
  std::vector<std::string> skipped;
  const tuner::Variables variables = tuner::environment_variables(&skipped);
  return Access::make<Settings>(variables, skipped);
}

Settings Settings::with(const std::string& name, const std::string& value) const {
  tuner::Variables variables = state_->variables;
  variables[name] = value;
  return Access::make<Settings>(variables, state_->skipped);
}

std::map<std::string, std::string> Settings::variables() const {
  return {state_->variables.begin(), state_->variables.end()};
}

Table Table::load(const std::string& path) {
  return handle_of<Table>([&] { return tuner::load_table(path); });
}

Table Table::parse(const std::string& text) {
  return handle_of<Table>([&] { return tuner::parse_table_toml(text, kTextOrigin); });
}

std::string Table::text() const { return tuner::table_toml(*state_->value); }

void Table::save(const std::string& path) const {
  with_standard_errors([&] { tasks::save_table(*state_->value, path); });
}

Dataset Dataset::load(const std::string& path) {
  Collector session;
  return handle_of<Dataset>([&] { return tasks::load_data(session, {&path, 1}, {}, {}); });
}

Dataset Dataset::parse(const std::string& text) {
  return handle_of<Dataset>([&] { return tuner::parse_dataset(text, kTextOrigin); });
}

std::size_t Dataset::size() const {
  return state_->value->rows.size() + state_->value->transfers.size();
}

std::string Dataset::text() const {
  Collector session;
  tasks::print_dataset(session, tasks::Format::csv, *state_->value);
  return session.take_result().csv();
}

void Dataset::save(const std::string& path) const { save_text(path, text()); }

Workload Workload::load(const std::string& path) {
  return handle_of<Workload>([&] { return load_workload(path); });
}

Workload Workload::parse(const std::string& text) {
  return handle_of<Workload>([&] { return parse_workload(text, kTextOrigin); });
}

int Workload::ranks() const { return state_->value->least_ranks(); }
std::string Workload::text() const { return workload_text(*state_->value); }
void Workload::save(const std::string& path) const { save_text(path, text()); }

}  // namespace lockstep::api
