#include "model/plan/stock_slicing.hpp"

#include <algorithm>
#include <bit>

#include "model/fifo.hpp"

namespace lockstep {
namespace {

constexpr Bytes kNvlsChunk = 64_KiB;
/// A Simple ring's chunk fills half of the FIFO.
constexpr std::uint64_t kSlotsInChunk = kFifoSlots / 2;

/// The steps that a tree wants its window to have before it settles for chunks of this size.
double steps_wanted(const Topology& topology, Protocol protocol, Bytes chunk) {
  const double local_ranks = static_cast<double>(topology.ranks()) / topology.nodes();
  const auto levels = static_cast<double>(std::bit_width<unsigned>(topology.nodes()) - 1);
  if (protocol == Protocol::ll128) {
    return (1 + levels + 0.1 * local_ranks) * (chunk > 128_KiB ? 64 : 16) / local_ranks;
  }
  const double depth = local_ranks - 1 + levels;
  if (chunk > 128_KiB) return 8 * depth;
  return chunk > 64_KiB ? 4 * depth : depth;
}

Bytes tree_chunk(const Topology& topology, Protocol protocol, Bytes window, Bytes chunk) {
  while (chunk > topology.capabilities().stock->least_chunk[protocol] &&
         static_cast<double>(window / chunk) < steps_wanted(topology, protocol, chunk)) {
    chunk = chunk / 2;
  }
  return chunk;
}

/// A Simple broadcast or reduce keeps chunks of 512 KiB if it has 64 of them, and so on down.
Bytes chain_chunk(const Capabilities& capabilities, Bytes window, Bytes chunk) {
  constexpr Bytes kChunkForEachStep = 8_KiB;
  while (chunk > capabilities.stock->least_chunk.simple &&
         window / chunk < chunk / kChunkForEachStep) {
    chunk = chunk / 2;
  }
  return chunk;
}

}  // namespace

Slicing slice_as_stock(const Topology& topology, Collective collective, Choice choice,
                       Bytes window) {
  const Capabilities& capabilities = topology.capabilities();
  const Protocol protocol = choice.protocol;
  const Frame frame = frame_of(protocol, capabilities.ll128_line);
  const Bytes slot = slot_payload(frame, capabilities.fifo_bytes[protocol]);
  const auto slices_of = [&](Bytes wanted, std::uint64_t in_flight) -> Slicing {
    const Bytes slice =
        least(round_up(std::max(least(wanted, window), kPack), frame.payload), slot);
    const std::uint64_t steps = std::max<std::uint64_t>(pieces_in(window, slice), 1);
    return {slice, static_cast<std::uint32_t>(std::min(steps, in_flight))};
  };
  // Between GPUs, LL and LL128 pass each line on as it comes. A plan cannot show that, so short
  // steps stand for it.
  const bool chain = choice.algorithm == Algorithm::ring && has_root(collective);
  const bool local_tree = choice.algorithm == Algorithm::tree && topology.nodes() == 1;
  if (protocol != Protocol::simple && (chain || local_tree))
    return slice_to_pipeline(capabilities, protocol, window, 2 * (topology.ranks() - 1));
  if (chain) return slices_of(chain_chunk(capabilities, window, slot), 1);
  if (choice.algorithm == Algorithm::tree) {
    return slices_of(choice.in_switch ? kNvlsChunk : tree_chunk(topology, protocol, window, slot),
                     1);
  }
  if (choice.algorithm != Algorithm::ring) {
    return slices_of(reduces(collective) ? slot : capabilities.stock->message_chunk, kSlotsInChunk);
  }
  if (protocol != Protocol::simple) return slices_of(slot, 1);
  if (window <= capabilities.stock->ring_slice) return slices_of(window, kSlotsInChunk);
  const std::uint64_t slices = std::max<std::uint64_t>(pieces_in(window, slot), 2);
  return slices_of(Bytes{pieces_in(window, Bytes{slices})}, kSlotsInChunk);
}

}  // namespace lockstep
