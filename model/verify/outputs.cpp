#include "model/verify/outputs.hpp"

#include <algorithm>
#include <tuple>

#include "model/names.hpp"

namespace lockstep::verification {
namespace {

/// `reduced` is the fold of every rank's input, from offset 0.
std::vector<OutputRange> regions_of(const Call& call, int position, int ranks, Rank rank,
                                    Value reduced) {
  const Bytes block = size_of(call.type) * call.count;
  const Bytes own_block = block * index(rank);
  if (output_bytes(call, ranks, rank) == 0_B) return {};
  switch (call.collective) {
    case Collective::reducescatter: reduced.origin = own_block; [[fallthrough]];
    case Collective::allreduce:
    case Collective::reduce: return {{0_B, block, reduced}};
    case Collective::broadcast: return {{0_B, block, Value::of_input(call.root, position, 0_B)}};
    case Collective::scatter:
      return {{0_B, block, Value::of_input(call.root, position, own_block)}};
    default: break;
  }
  std::vector<OutputRange> regions;
  regions.reserve(ranks);
  const Bytes origin = call.collective == Collective::alltoall ? own_block : 0_B;
  for (int sender = 0; sender < ranks; ++sender) {
    regions.push_back(
        {block * sender, block * (sender + 1), Value::of_input(Rank{sender}, position, origin)});
    regions.back().starts_right = call.in_place == InPlace::yes && Rank{sender} == rank;
  }
  return regions;
}

struct Posted {
  int call;
  const Message* message;
};

/// A rank's sends or receives that have bytes, by peer and then in the order of the calls.
std::vector<Posted> posted(const std::vector<Call>& group, std::vector<Message> Call::* messages) {
  std::vector<Posted> all;
  for (int call = 0; call < std::ssize(group); ++call) {
    for (const Message& message : group[call].*messages) {
      if (message.bytes > 0_B) all.push_back({call, &message});
    }
  }
  std::ranges::sort(all, {},
                    [](const Posted& p) { return std::tuple(p.message->peer, p.call, p.message); });
  return all;
}

}  // namespace

Outputs::Outputs(std::span<const std::vector<Call>> groups) {
  std::size_t longest = 0;
  for (const auto& group : groups) {
    regions_.emplace_back(group.size());
    longest = std::max(longest, group.size());
  }
  for (int position = 0; position < static_cast<int>(longest); ++position) {
    expect_collective(groups, position);
  }
  expect_messages(groups);
}

void Outputs::expect_collective(std::span<const std::vector<Call>> groups, int position) {
  const auto collective_of = [&](int rank) -> const Call* {
    if (position >= std::ssize(groups[rank])) return nullptr;
    const Call& call = groups[rank][position];
    return is_point_to_point(call.collective) ? nullptr : &call;
  };
  const auto ranks = static_cast<int>(groups.size());
  const Call* call = collective_of(0);
  Value reduced{.finished = true};
  for (int rank = 0; rank < ranks; ++rank) {
    const Call* own = collective_of(rank);
    if (call != nullptr && own != nullptr ? *own != *call : own != call) {
      throw Failure("ranks 0 and {} disagree on call {}", rank, position);
    }
    reduced.fold_in(Value::of_input(Rank{rank}, position, 0_B));
  }
  for (int rank = 0; call != nullptr && rank < ranks; ++rank) {
    regions_[rank][position] = regions_of(*call, position, ranks, Rank{rank}, reduced);
  }
}

// Receivers come in rank order, so each sender's sends, sorted by peer, are used up in order.
void Outputs::expect_messages(std::span<const std::vector<Call>> groups) {
  std::vector<std::vector<Posted>> sends;
  for (const auto& group : groups) sends.push_back(posted(group, &Call::sends));
  std::vector<std::size_t> matched(groups.size());

  for (int rank = 0; rank < std::ssize(groups); ++rank) {
    for (const auto& [call, receive] : posted(groups[rank], &Call::receives)) {
      const int sender = index(receive->peer);
      const std::size_t next = matched.at(sender)++;
      const Message* send = next < sends[sender].size() ? sends[sender][next].message : nullptr;
      if (send == nullptr || send->peer != Rank{rank} || send->bytes != receive->bytes) {
        throw Failure("rank {} receives {} bytes from rank {}, whose sends do not match", rank,
                      receive->bytes, sender);
      }
      regions_[rank][call].push_back(
          {receive->offset, receive->offset + receive->bytes,
           Value::of_input(receive->peer, sends[sender][next].call, send->offset)});
    }
    for (auto& regions : regions_[rank])
      std::ranges::sort(regions, std::less{}, &OutputRange::begin);
  }
}

OutputRange* Outputs::region_at(Rank rank, int call, Bytes offset) {
  std::vector<OutputRange>& regions = regions_[index(rank)].at(call);
  const auto region = std::ranges::upper_bound(regions, offset, std::less{}, &OutputRange::end);
  return region != regions.end() && region->begin <= offset ? &*region : nullptr;
}

void Outputs::check_tiled(const Wording& wording) const {
  for (int rank = 0; rank < std::ssize(regions_); ++rank) {
    for (int call = 0; call < std::ssize(regions_[rank]); ++call) {
      for (const OutputRange& region : regions_[rank][call]) {
        OutputRange whole;
        whole.add_write(region.begin, region.end);
        if (region.written == whole.written || region.starts_right) continue;
        const char* fault = region.written == 0 ? "never written" : "not each written once";
        if (wording.output)
          throw Failure("{} {}", wording.output(Rank{rank}, region.begin, region.end), fault);
        throw Failure("rank {}, call {}: output bytes [{}, {}) are {}", rank, call, region.begin,
                      region.end, fault);
      }
    }
  }
}

}  // namespace lockstep::verification
