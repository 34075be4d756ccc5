#include "model/machine/accuracy_toml.hpp"

#include <algorithm>
#include <tuple>

#include "model/machine/topology.hpp"
#include "model/names.hpp"

namespace lockstep {
namespace {

constexpr double kWidestSpread = 5;
constexpr double kLargestRatio = 1000;

void read_sweep(const TomlValue& table, std::vector<ResidualPoint>& points) {
  if (!table.is_table()) table.refuse("must be a table");
  TomlReader sweep(table);
  CallPoint call{.collective = sweep.require("collective").named<Collective>(),
                 .algorithm = sweep.require("algo").named<Algorithm>(),
                 .protocol = sweep.require("proto").named<Protocol>(),
                 .nodes = sweep.require("nodes").integer(1, kMaxRanks)};
  call.ranks = sweep.require("ranks").integer(call.nodes, kMaxRanks);
  const std::vector<TomlValue> sizes = sweep.require("bytes").list();
  const std::vector<TomlValue> ratios = sweep.require("ratios").list(sizes.size());
  sweep.refuse_unknown_keys();
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    call.bytes = sizes[i].bytes(1_B, kMaxBytes);
    points.push_back({call, ratios[i].number(1 / kLargestRatio, kLargestRatio)});
  }
}

std::string sweeps_toml(const std::vector<ResidualPoint>& points) {
  const auto sweep_of = [](const CallPoint& call) {
    return std::tuple(call.collective, call.algorithm, call.protocol, call.nodes, call.ranks);
  };
  std::string text;
  for (auto point = points.begin(); point != points.end();) {
    const CallPoint first = point->call;
    std::vector<std::string> sizes;
    std::vector<double> ratios;
    for (; point != points.end() && sweep_of(point->call) == sweep_of(first); ++point) {
      sizes.push_back(toml_string(readable(point->call.bytes)));
      ratios.push_back(std::clamp(point->ratio, 1 / kLargestRatio, kLargestRatio));
    }
    text += fmt::format(
        "\n[[accuracy.sweep]]\ncollective = \"{}\"\nalgo = \"{}\"\nproto = \"{}\"\nnodes = {}\n"
        "ranks = {}\nbytes = [{}]\nratios = [{:.4g}]\n",
        first.collective, first.algorithm, first.protocol, first.nodes, first.ranks,
        fmt::join(sizes, ", "), fmt::join(ratios, ", "));
  }
  return text;
}

}  // namespace

void read_accuracy(TomlReader& file, Accuracy& accuracy) {
  const auto read_spread = [&](const std::string& key, double& spread) {
    if (const auto value = file.find("accuracy." + key)) spread = value->number(0, kWidestSpread);
  };
  if (const auto value = file.find("accuracy.stock")) accuracy.stock = value->boolean();
  read_spread("scatter", accuracy.scatter);
  for (const Protocol protocol : every<Protocol>()) {
    read_spread(fmt::format("fit_on_one_node.{}", protocol), accuracy.fit_on_one_node[protocol]);
    read_spread(fmt::format("fit_on_network.{}", protocol), accuracy.fit_on_network[protocol]);
  }
  const std::optional<TomlValue> sweeps = file.find("accuracy.sweep");
  if (!sweeps) return;
  std::vector<ResidualPoint> points;
  for (const TomlValue& sweep : sweeps->list()) read_sweep(sweep, points);
  accuracy.residuals = std::make_shared<const std::vector<ResidualPoint>>(std::move(points));
}

std::string accuracy_toml(const Accuracy& accuracy) {
  const auto spreads = [](const PerProtocol<double>& all) {
    return fmt::format("{{ ll = {:.3g}, ll128 = {:.3g}, simple = {:.3g} }}", all.ll, all.ll128,
                       all.simple);
  };
  return fmt::format(
      "\n[accuracy]\nstock = {}\nscatter = {:.3g}\nfit_on_one_node = {}\nfit_on_network = {}\n{}",
      accuracy.stock, accuracy.scatter, spreads(accuracy.fit_on_one_node),
      spreads(accuracy.fit_on_network), accuracy.residuals ? sweeps_toml(*accuracy.residuals) : "");
}

}  // namespace lockstep
