#include "backend/sim/fault.hpp"

#include <algorithm>
#include <set>

#include "base/tokens.hpp"

namespace lockstep::sim {
namespace {

constexpr double kLeastFactor = 1e-4;
constexpr double kMostFactor = 100;
constexpr double kMostDelayUs = 60e6;

/// The fields of a fault, taken one by one.
class FaultFields {
 public:
  explicit FaultFields(std::string_view text) : text_(text), rest_(text) {}

  std::string_view next() {
    if (ended_) refuse();
    const std::string_view field = rest_.substr(0, rest_.find(':'));
    ended_ = field.size() == rest_.size();
    rest_.remove_prefix(field.size() + (ended_ ? 0 : 1));
    return field;
  }

  template <typename Number>
  Number number(std::string_view name, Number least, Number most) {
    const std::string_view field = next();
    const std::optional<Number> value = number_in<Number>(field);
    if (!value || !(*value >= least && *value <= most)) {
      throw BadInput("fault '{}': {} must be from {} to {}, not '{}'", text_, name, least, most,
                     field);
    }
    return *value;
  }

  int position(std::string_view name) { return number(name, 0, kMaxRanks); }

  void expect_end() const {
    if (!ended_) refuse();
  }

 private:
  [[noreturn]] void refuse() const {
    throw BadInput("fault '{}' has the wrong number of fields: expected one of {}", text_,
                   kFaultForms);
  }

  std::string_view text_;
  std::string_view rest_;
  bool ended_ = false;
};

bool is_of_nic(Fault::Kind kind) {
  return kind == Fault::Kind::slow_nic || kind == Fault::Kind::dead_nic;
}

void require_present(const Fault& fault, std::string_view what, int position,
                     std::ptrdiff_t count) {
  if (position < 0 || position >= count) {
    throw BadInput("fault {} names {} {}, but there are {}, numbered from 0", fault.kind, what,
                   position, count);
  }
}

std::set<Resource> struck_uplink(const Cluster& cluster, const Fault& fault) {
  if (cluster.leaves() == 0) {
    throw BadInput("fault {}: the fabric of '{}' is '{}', which has no uplinks", fault.kind,
                   cluster.machine().name, cluster.machine().fabric.kind);
  }
  require_present(fault, "leaf", fault.node, cluster.leaves());
  require_present(fault, "uplink", fault.device, cluster.uplinks_per_leaf());
  return {cluster.uplink(fault.node, fault.device, Cluster::out),
          cluster.uplink(fault.node, fault.device, Cluster::in)};
}

std::set<Resource> struck_by(const Cluster& cluster, const Fault& fault) {
  if (is_of_uplink(fault.kind)) return struck_uplink(cluster, fault);
  const Machine& machine = cluster.machine();
  require_present(fault, "node", fault.node, cluster.nodes());
  std::set<Resource> struck;
  if (fault.kind == Fault::Kind::slow_node) {
    for (int part = 0; part < cluster.resources_per_node(); ++part)
      struck.insert(cluster.on_node(fault.node, part));
    return struck;
  }
  if (is_of_nic(fault.kind)) {
    require_present(fault, "NIC", fault.device, std::ssize(machine.nics));
    const NicPlace nic{fault.node, fault.device};
    return {cluster.nic(nic, Cluster::out), cluster.nic(nic, Cluster::in)};
  }
  require_present(fault, "GPU", std::max(fault.device, fault.other), std::ssize(machine.gpus));
  if (fault.kind == Fault::Kind::slow_gpu) return {cluster.memory({fault.node, fault.device})};
  const auto joins = [&](GpuLink link) {
    return link.from == fault.device && link.to == fault.other;
  };
  const bool switched =
      machine.interconnect == Interconnect::nvswitch && fault.device != fault.other;
  if (!switched && std::ranges::none_of(machine.links, joins)) {
    throw BadInput("fault {}: '{}' has no link from GPU {} to GPU {}", fault.kind, machine.name,
                   fault.device, fault.other);
  }
  const Place a{fault.node, fault.device};
  const Place b{fault.node, fault.other};
  for (const Route& route : {cluster.route(a, b), cluster.route(b, a)}) {
    struck.insert(route.resources().begin(), route.resources().end());
  }
  return struck;
}

}  // namespace

Fault parse_fault(std::string_view text) {
  FaultFields fields(text);
  Fault fault{.kind = parse<Fault::Kind>(fields.next())};
  if (is_of_rank(fault.kind)) {
    fault.rank = Rank{fields.position("RANK")};
  } else if (fault.kind == Fault::Kind::slow_node) {
    fault.node = fields.position("NODE");
  } else if (is_of_uplink(fault.kind)) {
    fault.node = fields.position("LEAF");
    fault.device = fields.position("UPLINK");
  } else {
    fault.node = fields.position("NODE");
    fault.device = fields.position(is_of_nic(fault.kind) ? "NIC" : "GPU");
    if (fault.kind == Fault::Kind::slow_link || fault.kind == Fault::Kind::dead_link)
      fault.other = fields.position("GPU");
  }
  if (name_of(fault.kind).starts_with("slow")) {
    fault.factor = fields.number("FACTOR", kLeastFactor, kMostFactor);
  } else if (fault.kind == Fault::Kind::late_rank) {
    fault.delay = Time{fields.number("MICROSECONDS", 0.0, kMostDelayUs)};
  }
  fields.expect_end();
  return fault;
}

Cluster cluster_under(Machine machine, int nodes, std::span<const Fault> faults) {
  Cluster cluster(std::move(machine), nodes);
  for (const Fault& fault : faults) {
    if (fault.kind == Fault::Kind::dead_uplink) cluster.route_around(fault.node, fault.device);
  }
  return cluster;
}

std::vector<double> compute_speeds(const Topology& topology, std::span<const Fault> faults) {
  std::vector<double> speeds(topology.ranks(), 1);
  for (const Fault& fault : faults) {
    if (fault.kind != Fault::Kind::slow_gpu) continue;
    require_present(fault, "node", fault.node, topology.nodes());
    for (const Rank rank : topology.members(fault.node)) {
      if (topology.place(rank).gpu == fault.device) speeds[index(rank)] *= fault.factor;
    }
  }
  return speeds;
}

std::vector<Rate> capacities(const Cluster& cluster, std::span<const Fault> faults) {
  std::vector<Rate> rates(cluster.resources());
  for (int id = 0; id < cluster.resources(); ++id) {
    rates[id] = cluster.rate(Resource{id}) * cluster.speed(Resource{id});
  }
  for (const Fault& fault : faults) {
    if (is_of_rank(fault.kind)) continue;
    for (const Resource resource : struck_by(cluster, fault)) {
      rates[index(resource)] = rates[index(resource)] * fault.factor;
    }
  }
  return rates;
}

std::vector<Time> delays(int ranks, std::span<const Fault> faults) {
  std::vector<Time> late(ranks);
  for (const Fault& fault : faults) {
    if (!is_of_rank(fault.kind)) continue;
    require_present(fault, "rank", index(fault.rank), ranks);
    late[index(fault.rank)] += fault.kind == Fault::Kind::dead_rank ? kNever : fault.delay;
  }
  return late;
}

RankNamer rank_namer(const Topology& topology) {
  return [&topology](Rank rank) {
    return fmt::format("rank {} (node {})", rank, topology.place(rank).node);
  };
}

void stall_at(std::string_view link, const Topology& topology, Rank from, Rank to) {
  const Waiter sender{from, {to}};
  throw Failure("the call stalled: {}; {} is down",
                explain_waits({&sender, 1}, rank_namer(topology)), link);
}

void refuse_dead_ranks(const Topology& topology, std::span<const Time> starts) {
  std::vector<Culprit> dead;
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    if (starts[rank] == kNever) dead.push_back({Rank{rank}, Charge::dead});
  }
  if (!dead.empty()) throw Failure("the call stalled: {}", accuse(dead, rank_namer(topology)));
}

}  // namespace lockstep::sim
