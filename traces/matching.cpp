#include "traces/matching.hpp"

#include <algorithm>

namespace lockstep::traces {
namespace {

bool agree(const TracedCall& a, const TracedCall& b) {
  return a.collective == b.collective && a.ranks == b.ranks &&
         (a.collective == Collective::alltoall || a.bytes == b.bytes);
}

std::vector<Rank> members_of(const MatchedCall::End& end, int world) {
  const TracedCall& call = *end.call;
  if (call.activity == Activity::send) return {end.rank, *call.peer};
  if (call.activity == Activity::receive) return {*call.peer, end.rank};
  std::vector<Rank> ranks = call.ranks;
  for (int rank = 0; call.ranks.empty() && rank < world; ++rank) ranks.push_back(Rank{rank});
  return ranks;
}

}  // namespace

Time MatchedCall::shortest() const {
  Time shortest = Time::max();
  for (const End& end : ends) shortest = std::min(shortest, end.operation->duration);
  return shortest;
}

Bytes MatchedCall::bytes() const {
  Bytes sum;
  for (const End& end : ends) sum += end.call->bytes;
  return call().per_rank ? sum : round_down(sum / ends.size(), size_of(call().type));
}

bool MatchedCall::is_even() const {
  return std::ranges::all_of(ends, [&](const End& end) {
    const std::vector<Bytes>& splits = end.call->splits;
    return end.call->bytes == call().bytes &&
           std::ranges::adjacent_find(splits, std::not_equal_to()) == splits.end();
  });
}

std::vector<MatchedCall> match_calls(const Profile& profile) {
  // By communicator, and for messages by sender and receiver: each rank's calls in order.
  std::map<std::pair<std::string_view, std::vector<Rank>>,
           std::map<Rank, std::vector<MatchedCall::End>>>
      queues;
  for (const auto& [number, rank] : profile.ranks) {
    for (const TracedOperation& operation : rank.operations) {
      if (operation.call < 0) continue;
      const MatchedCall::End end{number, &operation, &rank.calls[operation.call]};
      const bool is_message = end.call->activity != Activity::plain;
      if (is_message && end.call->peer.value_or(number) == number) continue;
      queues[{end.call->group, is_message ? members_of(end, 0) : std::vector<Rank>{}}][number]
          .push_back(end);
    }
  }
  std::vector<MatchedCall> matched;
  for (auto& [communicator, of_rank] : queues) {
    const MatchedCall::End example = of_rank.begin()->second.front();
    const std::vector<Rank> members = members_of(example, profile.world);
    for (std::size_t turn = 0;; ++turn) {
      MatchedCall call;
      for (const Rank member : members) {
        const std::vector<MatchedCall::End>& queue = of_rank[member];
        if (turn >= queue.size() || (!call.ends.empty() && !agree(call.call(), *queue[turn].call)))
          break;
        call.ends.push_back(queue[turn]);
      }
      if (call.ends.size() < members.size()) break;
      matched.push_back(std::move(call));
    }
  }
  return matched;
}

}  // namespace lockstep::traces
