// A message's *turn* is its distance (the receiver's rank minus the sender's) and then its place
// among the messages between those two ranks. Both ends work out the same turn.
//
// Sends and receives never share a thread block, and thread blocks and launches take their messages
// by turn. The earliest unfinished message is therefore running at both of its ends, so nothing can
// deadlock, however few thread blocks there are and however each rank shares them out.
#include "model/algorithms/messages.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "model/algorithms/planner.hpp"
#include "model/plan/builder.hpp"
#include "model/plan/stock_slicing.hpp"

namespace lockstep {
namespace {

struct ChosenMessage {
  const Message* message;
  Choice choice;
  Collective collective;
  int call;
  bool sends;
};

using Turn = std::pair<int, int>;

/// Each turn has a send, a receive or one of each.
std::map<Turn, std::vector<ChosenMessage>> by_turn(std::span<const Call> calls,
                                                   std::span<const Choice> choices, Rank rank,
                                                   int ranks) {
  std::map<Turn, std::vector<ChosenMessage>> turns;
  for (const bool sends : {true, false}) {
    std::map<Rank, int> earlier;
    for (int call = 0; call < std::ssize(calls); ++call) {
      for (const Message& message : sends ? calls[call].sends : calls[call].receives) {
        if (message.bytes == 0_B) continue;
        const int ahead = index(message.peer) - index(rank);
        const Turn turn{((sends ? ahead : -ahead) + ranks) % ranks, earlier[message.peer]++};
        turns[turn].push_back({&message, message.choice.value_or(choices[call]),
                               calls[call].collective, call, sends});
      }
    }
  }
  return turns;
}

/// Builds one launch.
class MessageThreadBlocks {
 public:
  /// The messages get the thread blocks and the calls that the launch `beside` leaves.
  MessageThreadBlocks(const Topology& topology, Plan beside)
      : topology_(topology), rank_(beside.rank), calls_(beside.calls), beside_(std::move(beside)) {}

  bool empty() const { return calls_.empty(); }

  /// Adds a whole turn if its calls fit. Cutting between a turn's send and receive could deadlock.
  bool try_add(const std::vector<ChosenMessage>& turn) {
    std::vector<int> calls = calls_;
    for (const ChosenMessage& transfer : turn) {
      if (std::ranges::count(calls, transfer.call) == 0) calls.push_back(transfer.call);
    }
    if (std::ssize(calls) > kMaxCallsPerPlan || budget_each_way() == 0) return false;
    calls_ = std::move(calls);
    transfers_.insert(transfers_.end(), turn.begin(), turn.end());
    return true;
  }

  /// Leaves the object empty.
  Plan take_plan() {
    PlanBuilder builder(rank_);
    for (const ThreadBlock& thread_block : beside_.thread_blocks) {
      builder.begin_thread_block();
      builder.copy_loops(beside_, thread_block, 0);
    }
    emit_direction(true, builder);
    emit_direction(false, builder);
    transfers_.clear();
    beside_ = {};
    return std::move(builder).finish(std::exchange(calls_, {}));
  }

 private:
  struct Part {
    const ChosenMessage* transfer;
    int channel;
    int channels;
  };

  int budget_each_way() const {
    return (topology_.thread_block_budget() - static_cast<int>(beside_.thread_blocks.size())) / 2;
  }

  /// Peers get thread blocks of their own while there are enough, so that one cannot hold up
  /// another.
  void emit_direction(bool sends, PlanBuilder& builder) const {
    std::map<Rank, int> peers;
    for (const ChosenMessage& transfer : transfers_) {
      if (transfer.sends == sends) peers.try_emplace(transfer.message->peer, peers.size());
    }
    if (peers.empty()) return;
    const int budget = budget_each_way();
    const int thread_blocks_per_peer = std::max(budget / static_cast<int>(peers.size()), 1);

    std::map<int, std::vector<Part>> thread_blocks;
    for (const ChosenMessage& transfer : transfers_) {
      if (transfer.sends != sends) continue;
      const int first = peers[transfer.message->peer] * thread_blocks_per_peer;
      const int channels =
          message_channels(topology_, transfer.collective, *transfer.message, transfer.choice);
      for (int c = 0; c < channels; ++c) {
        thread_blocks[(first + c % thread_blocks_per_peer) % budget].push_back(
            {&transfer, c, channels});
      }
    }
    for (const auto& [number, parts] : thread_blocks) {
      builder.begin_thread_block();
      for (const Part& part : parts) emit_part(part, builder);
    }
  }

  void emit_part(const Part& part, PlanBuilder& builder) const {
    const auto& [message, choice, collective, call, sends] = *part.transfer;
    const Window window = window_of(message->bytes, part.channel, part.channels);
    const Layout layout{.base = message->offset};
    const Capabilities& capabilities = topology_.capabilities();
    const Slicing slicing =
        capabilities.stock ? slice_as_stock(topology_, collective, choice, window.bytes())
                           : slice_to_pipeline(capabilities, choice.protocol, window.bytes(), 1);
    builder.begin_loop({
        .input = sends ? layout : Layout{},
        .output = sends ? Layout{} : layout,
        .extent = kNoExtent,
        .begin = window.begin,
        .end = window.end,
        .slice = slicing.slice,
        .slices = 1,
        .call = static_cast<std::uint16_t>(std::ranges::find(calls_, call) - calls_.begin()),
        .protocol = choice.protocol,
    });
    const Port fifo{message->peer, static_cast<std::uint16_t>(kMaxChannels + part.channel),
                    PortKind::fifo};
    builder.add(sends ? Move{{{rank_, 0, PortKind::input}}, {fifo}}
                      : Move{{fifo}, {{rank_, 0, PortKind::output}}});
  }

  const Topology& topology_;
  Rank rank_;
  std::vector<int> calls_;
  Plan beside_;
  std::vector<ChosenMessage> transfers_;
};

}  // namespace

int message_channels(const Topology& topology, Collective collective, const Message& message,
                     Choice choice) {
  choice = message.choice.value_or(choice);
  // A message crosses one link, which needs the channels that one ring has. Channels beyond a
  // peer's share of the thread blocks only take FIFOs, but only in an all-to-all do both ends know
  // that share.
  const int peers = collective == Collective::alltoallv ? topology.ranks() : 1;
  const int most = std::min(topology.capabilities().channels / topology.rings(),
                            topology.thread_block_budget() / 2 / peers);
  return channels_for(topology.capabilities(), choice.protocol, message.bytes, choice.channels,
                      most);
}

std::vector<Plan> plan_messages(const Topology& topology, std::span<const Call> calls,
                                std::span<const Choice> choices, Rank rank, const Plan* beside) {
  std::vector<Plan> plans;
  MessageThreadBlocks launch(topology, beside != nullptr ? *beside : Plan{.rank = rank});
  for (const auto& [turn, transfers] : by_turn(calls, choices, rank, topology.ranks())) {
    while (!launch.try_add(transfers)) plans.push_back(launch.take_plan());
  }
  if (!launch.empty()) plans.push_back(launch.take_plan());
  return plans;
}

}  // namespace lockstep
