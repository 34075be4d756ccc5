#include "model/plan/call.hpp"

#include <algorithm>

namespace lockstep {
namespace {

Bytes counted_bytes(const Call& call) { return size_of(call.type) * call.count; }

bool has_block_per_rank(Collective c) {
  return c == Collective::allgather || c == Collective::reducescatter ||
         c == Collective::alltoall || c == Collective::gather || c == Collective::scatter;
}

Bytes total_of(const std::vector<Message>& messages) {
  Bytes total;
  for (const Message& message : messages) total += message.bytes;
  return total;
}

Bytes end_of(const std::vector<Message>& messages) {
  Bytes end;
  for (const Message& message : messages) end = std::max(end, message.offset + message.bytes);
  return end;
}

/// Shares of a half and of one and a half come in pairs, so every rank's total is the even one.
Call uneven_exchange(Bytes size, DataType type, int ranks, Rank rank) {
  const std::uint64_t even = size / size_of(type) / ranks;
  const int unpaired = ranks % 2 == 0 && ranks > 2 ? 2 : ranks % 2;
  const auto share = [&](int from, int to) {
    const int turn = (from + to) % ranks;
    if (turn < unpaired) return size_of(type) * even;
    return size_of(type) * (turn % 2 == 0 ? even + even / 2 : even - even / 2);
  };
  Call call{.collective = Collective::alltoallv, .type = type};
  Bytes sent;
  Bytes received;
  for (int peer = 0; peer < ranks; ++peer) {
    sent += call.sends.emplace_back(Message{Rank{peer}, sent, share(index(rank), peer)}).bytes;
    received +=
        call.receives.emplace_back(Message{Rank{peer}, received, share(peer, index(rank))}).bytes;
  }
  return call;
}

}  // namespace

Bytes nominal_bytes(const Call& call, int ranks) {
  if (is_point_to_point(call.collective)) {
    return std::max(total_of(call.sends), total_of(call.receives));
  }
  return counted_bytes(call) * (has_block_per_rank(call.collective) ? ranks : 1);
}

Bytes input_bytes(const Call& call, int ranks, Rank rank) {
  switch (call.collective) {
    case Collective::allgather:
    case Collective::gather: return counted_bytes(call);
    case Collective::broadcast:
    case Collective::scatter: return rank == call.root ? nominal_bytes(call, ranks) : 0_B;
    case Collective::sendrecv:
    case Collective::alltoallv: return end_of(call.sends);
    default: return nominal_bytes(call, ranks);
  }
}

Bytes output_bytes(const Call& call, int ranks, Rank rank) {
  switch (call.collective) {
    case Collective::reducescatter:
    case Collective::scatter: return counted_bytes(call);
    case Collective::reduce:
    case Collective::gather: return rank == call.root ? nominal_bytes(call, ranks) : 0_B;
    case Collective::sendrecv:
    case Collective::alltoallv: return end_of(call.receives);
    default: return nominal_bytes(call, ranks);
  }
}

std::optional<Overlay> in_place_overlay(const Call& call, Rank rank) {
  const Bytes own_block = counted_bytes(call) * index(rank);
  switch (call.collective) {
    case Collective::allreduce:
    case Collective::broadcast:
    case Collective::reduce: return Overlay{};
    case Collective::allgather:
    case Collective::gather: return Overlay{.input = own_block};
    case Collective::reducescatter:
    case Collective::scatter: return Overlay{.output = own_block};
    default: return std::nullopt;
  }
}

Call benchmark_call(Collective collective, Bytes size, DataType type, int ranks, Rank rank) {
  if (collective == Collective::alltoallv) return uneven_exchange(size, type, ranks, rank);
  Call call{.collective = collective, .type = type};
  if (collective == Collective::sendrecv) {
    const Bytes bytes = round_down(size, size_of(type));
    call.sends = {{.peer = Rank{(index(rank) + 1) % ranks}, .bytes = bytes}};
    call.receives = {{.peer = Rank{(index(rank) + ranks - 1) % ranks}, .bytes = bytes}};
  } else {
    call.count = size / size_of(type) / (has_block_per_rank(collective) ? ranks : 1);
  }
  return call;
}

double bus_factor(Collective collective, int ranks) {
  const double others = static_cast<double>(ranks - 1) / ranks;
  if (collective == Collective::allreduce) return 2 * others;
  return has_block_per_rank(collective) || collective == Collective::alltoallv ? others : 1;
}

}  // namespace lockstep
