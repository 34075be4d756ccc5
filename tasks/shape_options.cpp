#include "tasks/shape_options.hpp"

#include <cmath>
#include <numeric>

#include "model/machine/machine_file.hpp"
#include "tasks/session.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

constexpr std::size_t kMaxSweepSizes = 10'000;

CLI::Option* add_size_option(CLI::App& app, const std::string& flags, const std::string& help,
                             const std::function<void(Bytes)>& take) {
  const auto read = [flags, take](const std::string& text) {
    try {
      take(parse_bytes(text));
    } catch (const BadInput& error) {
      throw CLI::ValidationError(flags, error.what());
    }
  };
  return app.add_option_function<std::string>(flags, read, help)->type_name("SIZE");
}

}  // namespace

Machine machine_named(Session& session, const std::string& preset_or_path) {
  const std::shared_ptr<const Machine> loaded = session.given.machines.find(preset_or_path);
  Machine machine = loaded ? *loaded : load_machine(preset_or_path);
  session.warn_once(machine.notes);  // a sweep loads its machine for each node count
  return machine;
}

void add_machine_option(CLI::App& app, std::string& machine) {
  app.add_option("--machine", machine,
                 fmt::format("A machine file, an RCCL/NCCL topology file, or a preset: {}",
                             fmt::join(preset_names(), " ")))
      ->type_name("MACHINE");
}

void ShapeOptions::add_to(CLI::App& app) {
  const CLI::Range count(1, kMaxRanks);
  add_machine_option(app, machine);
  CLI::Option* nodes_flag = app.add_option("--nodes", nodes, "Nodes in the job")->check(count);
  CLI::Option* ranks_flag =
      app.add_option_function<int>(
             "--ranks-per-node", [this](int ranks) { ranks_per_node = ranks; },
             "Ranks on each node: by default one for each GPU; more than that partitions the GPUs")
          ->check(count);
  app.add_option("--layout", layout, "Ranks on each of several uneven nodes, such as 7,8")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(count)
      ->excludes(nodes_flag, ranks_flag);
}

Machine ShapeOptions::node(Session& session) const {
  if (machine.empty()) {
    throw BadInput("--machine is required: a machine file, a topology file, or one of {}",
                   fmt::join(preset_names(), " "));
  }
  Machine loaded = machine_named(session, machine);
  if (loaded.assumed)
    session.warn_once({{fmt::format("the rates of {} are assumed", loaded.name)}});
  return loaded;
}

Topology ShapeOptions::topology(Session& session) const {
  const Machine loaded = node(session);
  const int each = ranks_per_node.value_or(static_cast<int>(loaded.gpus.size()));
  const std::vector<int> counts = layout.empty() ? std::vector(nodes, each) : layout;
  const std::int64_t ranks = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
  if (ranks > kMaxRanks) throw BadInput("{} ranks are over the limit of {}", ranks, kMaxRanks);
  return {loaded, place_in_order(loaded, counts)};
}

void add_bytes_option(CLI::App& app, Bytes& bytes) {
  add_size_option(app, "--bytes", "Size, as in nccl-tests' size column; K, M and G are binary",
                  [&bytes](Bytes size) { bytes = size; })
      ->required();
}

void SweepOptions::add_to(CLI::App& app) {
  // If only one end is given and it lies beyond the other's default, the sweep is that one size.
  CLI::Option* from =
      add_size_option(app, "-b,--minbytes", fmt::format("First size (default {})", readable(first)),
                      [this](Bytes size) {
                        first = size;
                        last = std::max(last, size);
                      });
  CLI::Option* to =
      add_size_option(app, "-e,--maxbytes", fmt::format("Last size (default {})", readable(last)),
                      [this, from](Bytes size) {
                        last = size;
                        if (from->empty()) first = least(first, size);
                      });
  CLI::Option* by =
      app.add_option("-f,--stepfactor", factor, "Ratio of each size to the one before")
          ->capture_default_str();
  add_size_option(app, "--bytes", "One size, in place of a sweep", [this](Bytes size) {
    first = last = size;
  })->excludes(from, to, by);
}

std::vector<Bytes> SweepOptions::sizes() const {
  if (first > last) throw BadInput("-b {} is over -e {}", readable(first), readable(last));
  if (!(factor > 1)) throw BadInput("-f {} must be more than 1", factor);
  std::vector<Bytes> all{first};
  while (true) {
    const auto size = static_cast<double>(all.back().count);
    const double next = std::max(size + 1, std::floor(size * factor));
    if (next > static_cast<double>(last.count)) return all;
    if (all.size() == kMaxSweepSizes) {
      throw BadInput("-f {} makes a sweep of over {} sizes", factor, kMaxSweepSizes);
    }
    all.push_back({static_cast<std::uint64_t>(next)});
  }
}

}  // namespace lockstep::tasks
