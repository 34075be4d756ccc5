#include "tuner/select/select.hpp"

#include <algorithm>
#include <set>

#include "model/algorithms/planner.hpp"
#include "model/schedule/proof.hpp"
#include "model/schedule/translation.hpp"
#include "tuner/select/candidate_filter.hpp"
#include "tuner/select/stock_explanation.hpp"

namespace lockstep::tuner {
namespace {

/// Bounds the memory of a job whose sizes never repeat.
constexpr std::size_t kMostRemembered = 4096;

bool has_partitioned_gpus(const Topology& topology) {
  for (int node = 0; node < topology.nodes(); ++node) {
    const auto gpu = [&](Rank rank) { return topology.place(rank).gpu; };
    const std::span<const Rank> members = topology.members(node);
    if (std::ranges::adjacent_find(members, {}, gpu) != members.end()) return true;
  }
  return false;
}

Situation job_situation(const Topology& topology, const Settings& settings) {
  const Machine& machine = topology.machine();
  const bool linked = joined_by_gpu_links(topology);
  const Bytes chunk = topology.nodes() > 1 ? settings.p2p_net_chunk
                      : linked             ? settings.p2p_nvl_chunk
                                           : settings.p2p_pci_chunk;
  Situation job{.arch = machine.capabilities.arch, .thresholds = &settings.thresholds};
  // RCCL caps the chunk at a slot of its own Simple FIFO, whose default is not ours.
  job.chunk = least(chunk, settings.buffsize.value_or(4_MiB) / 8);
  const bool has_ll128 =
      machine.capabilities.ll128_line > 0_B &&
      (forced_choices(settings, Collective::sendrecv).protocols & member(Protocol::ll128)) != 0;
  const std::optional<bool> disabled = settings.direct_allgather_disable;
  const bool net_ll = settings.alloc_p2p_net_ll_buffers.value_or(false);
  job.set(Fact::nodes, topology.nodes());
  job.set(Fact::ranks, topology.ranks());
  // Ranks may group their calls differently, so the size of a group is not a shared fact.
  job.set(Fact::pipe_ops, 1);
  job.set(Fact::all_xgmi, linked && machine.interconnect == Interconnect::xgmi);
  job.set(Fact::ainic, std::ranges::any_of(machine.nics, &Nic::ainic));
  job.set(Fact::partitioned, has_partitioned_gpus(topology));
  job.set(Fact::dda, settings.dda_enable);
  job.set(Fact::direct_allgather, !disabled ? Switch::unset : *disabled ? Switch::off : Switch::on);
  job.set(Fact::p2p_ll128, net_ll && has_ll128);
  job.set(Fact::p2p_ll_threshold_set, settings.thresholds.contains("NCCL_P2P_LL_THRESHOLD"));
  job.set(Fact::p2p_net_ll, net_ll);
  job.set(Fact::p2p_net_ll_set, settings.alloc_p2p_net_ll_buffers.has_value());
  return job;
}

/// The channels over which RCCL spreads a message. Its per-channel thresholds count these.
int threshold_channels(const Topology& topology, Bytes message, Bytes chunk) {
  const int most = topology.capabilities().channels;
  const bool one_node = topology.nodes() == 1;
  const Bytes least_part = one_node ? chunk / 8 : chunk / 2;
  const Bytes largest_part = one_node ? chunk * 32 : chunk;
  const std::uint64_t fair_share = std::max(most / topology.ranks(), 1);
  int channels =
      static_cast<int>(std::clamp<std::uint64_t>(pieces_in(message, least_part), 1, fair_share));
  while (channels * 2 <= most && message > largest_part * channels) channels *= 2;
  return channels;
}

}  // namespace

/// A call, reduced to what is the same on every rank that takes part, so that they choose alike.
struct Selector::Request {
  Call call;
  Path path;
};

Selector::Selector(const Topology& topology, Settings settings)
    : topology_(topology),
      settings_(std::move(settings)),
      job_(job_situation(topology, settings_)),
      bands_(topology) {
  for (const Schedule& schedule : settings_.schedules()) {
    if (std::ssize(schedule.gpus) == topology.ranks() && !machine_obstacle(schedule, topology))
      prove(schedule, topology);
  }
}

Outlook Selector::outlook(Collective collective, Bytes size, Choice choice) const {
  return outlook_for(
      topology_.machine(),
      {collective, choice.algorithm, choice.protocol, topology_.nodes(), topology_.ranks(), size},
      settings_.stock);
}

bool Selector::has_schedule_for(Call call) const {
  return std::ranges::any_of(settings_.schedules(), [&](const Schedule& schedule) {
    call.in_place = schedule.in_place ? InPlace::yes : InPlace::no;
    return !schedule.misfit(call, topology_.ranks());
  });
}

Selector::Request Selector::request_for(const Call& call) const {
  const Path widest = topology_.ranks() == 1 ? Path::self : Path::local;
  Request request{call, topology_.nodes() > 1 ? Path::network : widest};
  // Ranks need not agree on arguments that their collective ignores.
  if (!reduces(call.collective)) request.call.op = Operator::sum;
  if (!has_root(call.collective)) request.call.root = Rank{0};
  forget_type(request.call);
  return request;
}

/// The two ends of a message share its size and its path, and nothing else of their calls.
Selector::Request Selector::request_for(const Call& call, const Message& message, Rank rank) const {
  if (index(message.peer) < 0 || index(message.peer) >= topology_.ranks()) {
    throw BadInput("peer {} is not among the ranks 0 to {}", message.peer, topology_.ranks() - 1);
  }
  const Path between = topology_.same_node(rank, message.peer) ? Path::local : Path::network;
  const Message anonymous{.peer = Rank{topology_.ranks() - 1}, .bytes = message.bytes};
  return {{.collective = call.collective, .type = DataType::uint8, .sends = {anonymous}},
          message.peer == rank ? Path::self : between};
}

Selector::Request Selector::principal_request(const Call& call, Rank rank) const {
  if (!is_point_to_point(call.collective)) return request_for(call);
  // Of equal messages, one that crosses the network takes longest.
  const auto weight = [&](const Message& message) {
    const bool exists = index(message.peer) >= 0 && index(message.peer) < topology_.ranks();
    return std::tuple(message.peer != rank, message.bytes,
                      exists && !topology_.same_node(rank, message.peer));
  };
  Message principal{.peer = rank};
  for (const auto* messages : {&call.sends, &call.receives}) {
    for (const Message& message : *messages) {
      if (weight(message) > weight(principal)) principal = message;
    }
  }
  return request_for(call, principal, rank);
}

Situation Selector::situation_of(const Request& request) const {
  const Call& call = request.call;
  Situation situation = job_;
  situation.set(Fact::collective, call.collective);
  situation.set(Fact::dtype, call.type);
  situation.set(Fact::op, call.op);
  situation.set(Fact::registered, call.registered);
  situation.set(Fact::path, request.path);
  situation.bytes = nominal_bytes(call, topology_.ranks());
  situation.message = nominal_bytes(call, 1);
  situation.channels = threshold_channels(topology_, situation.message, situation.chunk);
  return situation;
}

Choice Selector::remembered(const Request& request) const {
  const Call& call = request.call;
  const Key key{call.collective, call.sends.empty() ? call.count : call.sends.front().bytes.count,
                call.type,       call.op,
                call.root,       call.registered,
                call.in_place,   request.path};
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = chosen_.find(key); found != chosen_.end()) return found->second;
  }
  // Pricing a new band is slow, and must not hold up other threads. Two that race choose alike.
  const Situation situation = situation_of(request);
  const Choice choice = settings_.stock ? stock_choice(topology_, settings_, call, situation)
                                        : decide(topology_, settings_, call, situation, bands_);
  const std::scoped_lock lock(mutex_);
  if (chosen_.size() == kMostRemembered) chosen_.clear();
  return chosen_[key] = choice;
}

Choice Selector::select(Call& call, Rank rank) const {
  for (auto* messages : {&call.sends, &call.receives}) {
    for (Message& message : *messages)
      message.choice = remembered(request_for(call, message, rank));
  }
  return remembered(principal_request(call, rank));
}

Explanation Selector::explain(const Call& call, Rank rank) const {
  const Request request = principal_request(call, rank);
  if (settings_.stock)
    return stock_explanation(topology_, settings_, request.call, situation_of(request));
  Explanation told =
      decide_with_reasons(topology_, settings_, request.call, situation_of(request), bands_);
  if (call.collective != Collective::alltoallv) return told;
  told.reasons.push_back(
      fmt::format("each message has a choice of its own: this one is for rank {}'s largest, and "
                  "the times are for the whole call",
                  rank));
  for (Candidate& candidate : told.candidates) {
    if (!candidate.cost) continue;
    candidate.choice.channels = settings_.channels.value_or(0);
    candidate.cost = predict(topology_, call, candidate.choice);
    candidate.choice.channels = channels_used(topology_, call, candidate.choice);
    if (candidate.dropped.empty()) told.cost = *candidate.cost;
  }
  return told;
}

}  // namespace lockstep::tuner
