#include "model/cost/plan_sample.hpp"

#include <algorithm>
#include <numeric>

#include "model/algorithms/planner.hpp"

namespace lockstep::cost {
namespace {

/// The fewest nodes among which a binary tree has a node with a parent and two children.
constexpr int kSampledNodes = 4;
/// In a job of up to so many nodes, one that is unlike the rest weighs too much to stand for them.
constexpr int kNodesOfSmallJob = 7;
/// No further node is sampled once the plans have had this many ports.
constexpr std::size_t kSampledPorts = 50'000;
/// Not 0, so that choices can still be compared where there is no way round it.
constexpr double kSpeedOfDeadLink = 1e-6;

bool is_rooted_tree(const Call& call, Choice choice) {
  return has_root(call.collective) && traits_of(choice.algorithm).follows_chains;
}

/// Steps in one phase are taken to run at the same time. All thread blocks reach their nth
/// instructions together, but one that receives a finished result must wait for the thread block
/// that makes it, and so has the next phase. So has any that receives in a tree with a root.
///
/// The thread blocks of a wide loop may take unequal numbers of steps in their node. Those are
/// short beside a send to another node, so their nth such sends still meet.
int phase_of(const Cursor& at, Ordinals ordinals, bool in_rooted_tree, Hop hop) {
  if (at.loop().wide && hop == Hop::network) return -1 - ordinals.to_network;
  const Instruction& instruction = at.instruction();
  bool receives = false;
  bool delivers = false;
  for (int port = 0; port < instruction.ports_per_move(); ++port) {
    receives |= instruction.is_source(port) && at.port(port).kind == PortKind::fifo;
    delivers |= at.port(port).kind == PortKind::output;
  }
  return 2 * ordinals.all + (receives && (delivers || in_rooted_tree) ? 1 : 0);
}

/// Two pipelines of `slices` slices each run along chains of `length` ranks, and cross one link at
/// different depths. This is the share of the time for which both use the link, averaged over all
/// pairs of depths.
double pipeline_overlap(std::uint64_t slices, int length) {
  double sum = 0;
  for (int apart = 1; apart < length; ++apart) {
    sum += (length - apart) * std::max(1 - apart / static_cast<double>(slices), 0.0);
  }
  return length > 1 ? 2 * sum / (length * (length - 1)) : 1;
}

template <typename T>
int index_in(std::vector<T>& distinct, T value) {
  const auto position = std::ranges::find(distinct, value) - distinct.begin();
  if (position == std::ssize(distinct)) distinct.push_back(std::move(value));
  return static_cast<int>(position);
}

double sum_of(const HopBytes& bytes) { return bytes[0] + bytes[1] + bytes[2]; }

}  // namespace

PlanSample::PlanSample(const Topology& topology, const Call& call, Choice choice)
    : topology_(topology),
      call_(call),
      choice_(choice),
      cluster_(topology.machine(), topology.nodes()),
      conditions_(find_conditions()),
      figures_(under(conditions_, topology.machine().performance)),
      costs_(figures_, choice.protocol) {
  // Channels a period apart take the same routes, so one plan stands for all of them.
  const int channels = is_point_to_point(call.collective) ? 1 : conditions_.channels;
  int period = 1;
  if (!is_point_to_point(call.collective)) {
    const Machine& machine = topology.machine();
    const std::size_t nics_each =
        topology.nodes() > 1 ? machine.nics.size() / machine.gpus.size() : 1;
    period =
        std::lcm(channel_period(topology, call, choice), std::max(static_cast<int>(nics_each), 1));
  }
  channels_alike_ = !is_point_to_point(call.collective) &&
                    (channels == 1 || (period == 1 && !has_root(call.collective)));
  // A ring enters the root's node twice, unless the root is the first or last there. Which is so
  // differs from channel to channel. A tree's root is the head of its node only in the first.
  paths_differ_ = has_root(call.collective) && std::min(channels, period) > 1;

  choose_nodes();
  std::vector<std::pair<Plan, int>> plans;
  std::size_t ports = 0;
  for (std::size_t n = 0; n < nodes_.size(); ++n) {
    for (const Rank rank : topology.members(nodes_[n])) {
      for (int channel = 0; channel < std::min(period, channels); ++channel) {
        const int copies = (channels - channel + period - 1) / period;
        ports += plans.emplace_back(plan_of(rank, channel), copies).first.ports.size();
      }
    }
    if (ports > kSampledPorts) nodes_.resize(n + 1);
  }
  whole_ = std::ssize(nodes_) == topology.nodes();
  for (const auto& [plan, copies] : plans) add_loads(plan, copies);
  // With a root, one channel may suit a short kernel where all of them together do not.
  for (auto& [rank, occupancy] : occupancies_) {
    if (has_root(call.collective) && channels > 1 && occupancy.kernel != KernelKind::interpreter)
      occupancy.kernel = occupancy_of(topology, plan(topology, call, choice, rank)).kernel;
  }
  if (!whole_) merge_sampled_nodes();

  for (const auto& [resource, bytes] : totals_) {
    if (raise(traffic_, resource, bytes)) {
      busiest_[static_cast<std::size_t>(cluster_.kind(resource))] = resource;
    }
  }
  for (const auto& [plan, copies] : plans) {
    std::vector<std::vector<StageRun>> thread_blocks(plan.thread_blocks.size());
    for (const PricedInstruction& position : priced_instructions(plan)) {
      thread_blocks[position.thread_block].emplace_back(position.stage,
                                                        position.instruction->repeat);
    }
    for (std::vector<StageRun>& thread_block : thread_blocks)
      index_in(thread_blocks_, std::move(thread_block));
  }
}

Conditions PlanSample::find_conditions() const {
  Conditions conditions = conditions_of(topology_, plan_of(Rank{0}, 0));
  if (!is_point_to_point(call_.collective))
    conditions.channels = channels_used(topology_, call_, choice_);
  return conditions;
}

void PlanSample::choose_nodes() {
  nodes_ = {has_root(call_.collective) ? topology_.place(call_.root).node : 0};
  for (const DegradedPart& part : topology_.machine().degraded) {
    if (part.node < topology_.nodes() && nodes_.size() < kSampledNodes) index_in(nodes_, part.node);
  }
  if (topology_.nodes() > kSampledNodes && is_circulant(topology_, call_, choice_)) return;
  const int wanted = topology_.nodes() <= kNodesOfSmallJob ? topology_.nodes() : kSampledNodes;
  for (int ahead = 1; ahead < wanted; ++ahead)
    index_in(nodes_, (nodes_.front() + ahead) % topology_.nodes());
  if (topology_.even()) return;
  std::vector<int> all(topology_.nodes());
  std::iota(all.begin(), all.end(), 0);
  const auto [smallest, largest] =
      std::ranges::minmax(all, {}, [&](int node) { return topology_.members(node).size(); });
  index_in(nodes_, smallest);
  index_in(nodes_, largest);
}

bool PlanSample::sampled(Rank rank) const {
  return std::ranges::count(nodes_, topology_.place(rank).node) > 0;
}

std::vector<Rank> PlanSample::last_ranks() const {
  std::vector<int> nodes = nodes_;
  index_in(nodes, (nodes_.front() + topology_.nodes() - 1) % topology_.nodes());
  std::vector<Rank> ranks;
  for (const int node : nodes)
    std::ranges::copy(topology_.members(node), std::back_inserter(ranks));
  return ranks;
}

int PlanSample::pipeline_depth() const {
  return is_point_to_point(call_.collective) ? 0
                                             : lockstep::pipeline_depth(topology_, call_, choice_);
}

Plan PlanSample::plan_of(Rank rank, int channel) const {
  if (!is_point_to_point(call_.collective)) {
    return plan_channels(topology_, call_, choice_, rank, channel, channel + 1);
  }
  const Collective collective = call_.sends.size() > 1 ? call_.collective : Collective::sendrecv;
  const int ranks = topology_.ranks();
  const Call call =
      benchmark_call(collective, nominal_bytes(call_, ranks), call_.type, ranks, rank);
  return plan(topology_, call, choice_, rank);
}

Route PlanSample::route(Rank from, Rank to, int channel) const {
  return cluster_.route(topology_.place(from), topology_.place(to), channel);
}

Delay PlanSample::delay(Rank from, const Port& to) const {
  const Route path = route(from, to.peer, to.channel);
  return {path.hop, path.switching};
}

void PlanSample::add_loads(const Plan& plan, int copies) {
  const Occupancy own = occupancy_of(topology_, plan);
  Occupancy& sum = occupancies_.try_emplace(plan.rank, Occupancy{.thread_blocks = 0}).first->second;
  sum.thread_blocks += own.thread_blocks * copies;
  sum.messages += own.messages * copies;
  sum.kernel = own.kernel;
  const bool to_root = has_root(call_.collective) && plan.rank == call_.root &&
                       traits_of(choice_.algorithm).reaches_all_ranks;

  each_instruction(topology_, plan, [&](const Cursor& at, int /*thread block*/, Ordinals ordinals) {
    const Instruction& instruction = at.instruction();
    const SliceCounts slicing = SliceCounts::of(at.loop());
    const double steps =
        instruction.repeat * (static_cast<double>(slicing.steps - 1) + slicing.tail);
    for (int i = 0; i < instruction.ports(); ++i) {
      const Port& port = at.port(i);
      const bool is_source = instruction.is_source(i);
      const bool own_transfer = crosses_route(port, is_source, plan.rank);
      // A transfer is counted at its sender. If the sender is not sampled, it is counted here.
      if (!own_transfer && (port.peer == plan.rank || whole_ || sampled(port.peer))) continue;
      const Route path = is_source ? route(port.peer, plan.rank, port.channel)
                                   : route(plan.rank, port.peer, port.channel);
      const Bytes payload = at.piece(instruction.move_of(i)).bytes;
      const Bytes wire =
          port_bytes(topology_.machine(), at.loop().protocol, port, payload) * copies;
      const auto hop = static_cast<std::size_t>(path.hop);
      const int phase = phase_of(at, ordinals, is_rooted_tree(call_, choice_), path.hop);
      for (const Resource resource : path.resources()) {
        // A byte on a degraded link counts for as many as a sound one would carry meanwhile.
        const double load =
            static_cast<double>(wire.count) / std::max(cluster_.speed(resource), kSpeedOfDeadLink);
        totals_[resource][hop] += load * steps;
        // All who send straight to a root do so in their first step.
        if (!own_transfer && to_root) bursts_[{resource, 0, kAllChains}][hop] += load;
        if (!own_transfer) continue;
        bursts_[{resource, phase, kAllChains}][hop] += load;
        if (const int chain = chain_of(port, path, phase); chain != kAllChains)
          bursts_[{resource, phase, chain}][hop] += load;
      }
    }
  });
}

/// Reduces the sampled nodes to one, each of whose resources is as busy as the busiest of its like.
/// That node stands for every node of the job.
void PlanSample::merge_sampled_nodes() {
  std::map<Burst, HopBytes> bursts;
  for (const auto& [burst, bytes] : bursts_) {
    const std::optional<Resource> part = cluster_.on_first_node(burst.resource);
    if (!part) continue;
    HopBytes& most = bursts[{*part, burst.phase, burst.chain}];
    if (sum_of(bytes) > sum_of(most)) most = bytes;
  }
  bursts_ = std::move(bursts);

  std::map<Rank, Occupancy> occupancies;
  for (const auto& [rank, occupancy] : occupancies_) {
    Occupancy& most = occupancies[Rank{topology_.local_index(rank)}];
    most = {std::max(most.thread_blocks, occupancy.thread_blocks),
            std::max(most.messages, occupancy.messages)};
  }
  occupancies_ = std::move(occupancies);
}

bool PlanSample::raise(Traffic& traffic, Resource resource, HopBytes bytes) const {
  const ResourceKind kind = cluster_.kind(resource);
  const double width = cluster_.rate(resource).bytes_per_s /
                       unit_rate(topology_.machine().performance, kind).bytes_per_s;
  for (double& count : bytes) count /= width;
  HopBytes& most = traffic.bytes[static_cast<std::size_t>(kind)];
  if (costs_.of(kind, bytes) <= costs_.of(kind, most)) return false;
  most = bytes;
  return true;
}

std::string PlanSample::busiest(ResourceKind kind) const {
  return cluster_.name(busiest_[static_cast<std::size_t>(kind)]);
}

int PlanSample::chain_of(const Port& port, const Route& path, int phase) const {
  if (!traits_of(choice_.algorithm).follows_chains || has_root(call_.collective) ||
      path.hop == Hop::network) {
    return kAllChains;
  }
  // The two trees go up a chain together, but come back to it at different times.
  const bool apart = phase % 2 == 1 && topology_.nodes() > 1;
  return port.channel % (topology_.rings() * (apart ? 2 : 1));
}

HopBytes PlanSample::contending_bytes(Burst burst, double overlap) const {
  const auto bytes_of = [&](int chain) {
    const auto found = bursts_.find({burst.resource, burst.phase, chain});
    return found != bursts_.end() ? found->second : HopBytes{};
  };
  HopBytes met = bytes_of(burst.chain);
  const HopBytes all = bytes_of(kAllChains);
  for (std::size_t hop = 0; hop < met.size(); ++hop) met[hop] += (all[hop] - met[hop]) * overlap;
  return met;
}

/// That of all the channels of the plan's rank.
Occupancy PlanSample::occupancy_behind(const Plan& plan) const {
  if (!whole_ && channels_alike_) {
    const Occupancy one = occupancy_of(topology_, plan);
    return {one.thread_blocks * conditions_.channels, one.messages * conditions_.channels};
  }
  const auto found = occupancies_.find(whole_ ? plan.rank : Rank{topology_.local_index(plan.rank)});
  return found != occupancies_.end() ? found->second : Occupancy{};
}

Stage PlanSample::stage_at(const Cursor& at, Rank rank, Ordinals ordinals,
                           Occupancy occupancy) const {
  Stage stage{.work = step_work(topology_, at, rank), .slicing = SliceCounts::of(at.loop())};
  stage.occupancy = occupancy;
  if (!stage.work.proxied) stage.occupancy.messages = 0;

  const Instruction& instruction = at.instruction();
  const double overlap =
      pipeline_overlap(stage.slicing.steps, topology_.ranks() / topology_.nodes());
  for (int i = 0; i < instruction.ports(); ++i) {
    const Port& port = at.port(i);
    const bool is_source = instruction.is_source(i);
    stage.receives |= is_source && port.kind == PortKind::fifo;
    if (!crosses_route(port, is_source, rank)) continue;
    const Route path =
        is_source ? route(port.peer, rank, port.channel) : route(rank, port.peer, port.channel);
    if (port.kind == PortKind::fifo) {
      const Delay delay{path.hop, path.switching};
      stage.sent = std::max(stage.sent.value_or(delay), delay);
    }
    const int phase = phase_of(at, ordinals, is_rooted_tree(call_, choice_), path.hop);
    for (const Resource resource : path.resources()) {
      const std::optional<Resource> known = whole_ ? resource : cluster_.on_first_node(resource);
      if (!known) continue;
      raise(stage.traffic, *known,
            contending_bytes({*known, phase, chain_of(port, path, phase)}, overlap));
    }
  }
  return stage;
}

std::vector<PricedInstruction> PlanSample::priced_instructions(const Plan& plan) {
  std::vector<PricedInstruction> priced;
  priced.reserve(plan.instructions.size());
  const Occupancy occupancy = occupancy_behind(plan);
  each_instruction(topology_, plan, [&](const Cursor& at, int thread_block, Ordinals ordinals) {
    priced.push_back({thread_block, &at.instruction(),
                      index_in(stages_, stage_at(at, plan.rank, ordinals, occupancy))});
  });
  return priced;
}

}  // namespace lockstep::cost
