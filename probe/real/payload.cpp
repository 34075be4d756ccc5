#include "probe/real/payload.hpp"

namespace lockstep::probe {
namespace {

constexpr Bytes kTile = 128_KiB;
constexpr Bytes kStaged = 4_MiB;  ///< filled or checked at a time

}  // namespace

Payload::Payload(const Host& host, const Transfer& transfer, std::uint64_t seed)
    : pattern_{.call = {.collective = transfer.sources.size() > 1 ? Collective::allreduce
                                                                  : Collective::broadcast,
                        .count = transfer.bytes / 4_B,
                        .type = DataType::uint32},
               .ranks = std::max(1, static_cast<int>(transfer.sources.size())),
               .seed = seed},
      overwrites_(transfer.sinks.empty()) {
  deal(transfer);
  const auto allocate = [&](const std::vector<Location>& places, Bytes stand_in) {
    const Storage own = transfer.engine == Engine::cpu ? Storage::pinned : Storage::device;
    std::vector<Buffer> buffers;
    if (places.empty())
      buffers.push_back(host.allocate({transfer.node, own, transfer.device}, stand_in));
    for (const Location& place : places) {
      if (place.node == host.number()) buffers.push_back(host.allocate(place, transfer.bytes));
    }
    return buffers;
  };
  sources = allocate(transfer.sources, kTile);
  sinks = allocate(transfer.sinks, kTile * sub_executors.size());
  for (int term = 0; term < std::ssize(sources); ++term) fill(sources[term], Rank{term});
}

void Payload::deal(const Transfer& transfer) {
  const Bytes share =
      round_up({pieces_in(transfer.bytes, Bytes{1} * transfer.sub_executors)}, 256_B);
  const Bytes step = transfer.sources.empty() || overwrites_ ? kTile : share;
  for (Bytes begin; begin < transfer.bytes; begin += share) {
    const Bytes own_tile = kTile * sub_executors.size();
    const Bytes end = least(begin + share, transfer.bytes);
    std::vector<CopyRange>& sub_executor = sub_executors.emplace_back();
    for (Bytes at = begin; at < end; at += step) {
      sub_executor.push_back({transfer.sources.empty() ? 0_B : at, overwrites_ ? own_tile : at,
                              least(step, end - at)});
    }
  }
}

void Payload::fill(const Buffer& source, Rank term) const {
  check::Pattern pattern = pattern_;
  pattern.rank = term;
  std::vector<std::byte> staged;
  for (Bytes at; at < source.memory.size; at += kStaged) {
    staged.resize(least(kStaged, source.memory.size - at).count);
    check::write_input(pattern, at, staged);
    source.device->copy_now({source.memory.device + at.count, staged.data(), {staged.size()}});
  }
}

std::uint64_t Payload::count_wrong() const {
  std::uint64_t wrong = 0;
  std::vector<std::byte> staged;
  for (const Buffer& sink : sinks) {
    for (const std::span<const CopyRange> sub_executor : sub_executors) {
      for (const auto [from, to, bytes] : overwrites_ ? sub_executor.last(1) : sub_executor) {
        for (Bytes at; at < bytes; at += kStaged) {
          staged.resize(least(kStaged, bytes - at).count);
          sink.device->copy_now(
              {staged.data(), sink.memory.device + (to + at).count, {staged.size()}});
          wrong += check::check_output(pattern_, from + at, staged).elements;
        }
      }
    }
  }
  return wrong;
}

}  // namespace lockstep::probe
