#include "runtime/one_sided/one_sided.hpp"

#include <algorithm>

namespace lockstep::runtime {
namespace {

/// 1 is HIP's and CUDA's name for the legacy stream, which takes no batch either.
bool is_legacy_stream(backend::Stream stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 1;
}

/// Removes and returns as many as one launch holds.
std::span<const one_sided::Tally> take_tallies(std::span<const one_sided::Tally>& tallies) {
  const auto taken = tallies.first(std::min<std::size_t>(tallies.size(), kMaxPorts));
  tallies = tallies.subspan(taken.size());
  return taken;
}

}  // namespace

OneSided::OneSided(const OneSidedProxy::Surroundings& surroundings, const Windows& windows)
    : around_(surroundings),
      windows_(windows),
      accounts_(around_.mesh, around_.device, around_.job),
      proxy_(surroundings, accounts_.postbox()) {}

void OneSided::add_window(const SymmetricWindow& window) {
  proxy_.add_window(window.number, window.start, window.sizes[index(around_.mesh.rank())]);
  around_.mesh.barrier("opening a window to puts");
}

OneSided::Located OneSided::locate(const OneSidedRequest& request) const {
  if (request.window == nullptr) return {};
  const SymmetricWindow& target = windows_.at(request.window);
  const Bytes room = target.sizes[index(request.peer)];
  if (request.offset > room || request.bytes > room - request.offset) {
    throw BadInput("a put of {} bytes at offset {} leaves the window of rank {}, which has {}",
                   request.bytes, request.offset, request.peer, room);
  }
  if (request.bytes == 0_B) return {};
  const WindowSpot source = windows_.find(request.source, request.bytes);
  if (source.window == nullptr) {
    throw BadInput("the source of a put must lie in a window, and {} bytes at {} do not",
                   request.bytes, fmt::ptr(request.source));
  }
  return {source, &target};
}

OneSided::Prepared OneSided::prepare(std::span<const OneSidedRequest> requests, bool captured) {
  if (requests.empty()) return {};
  Prepared prepared{.captured = captured};
  std::vector<Located> places;
  std::vector<one_sided::Operation> operations;
  for (const OneSidedRequest& request : requests) {
    const SymmetricWindow* target = places.emplace_back(locate(request)).target;
    std::byte* part = target != nullptr ? target->parts[index(request.peer)].device : nullptr;
    const bool mapped = accounts_.maps(request.peer) && (target == nullptr || part != nullptr);
    operations.push_back({request.peer, request.bytes, !mapped, request.awaited});
    prepared.ends.push_back(
        {request.source, part != nullptr ? part + request.offset.count : nullptr});
  }

  const Rank self = around_.mesh.rank();
  prepared.rounds =
      one_sided::plan_rounds(around_.job.topology, operations, self, around_.settings.ce_chunk);
  for (const one_sided::Round& round : prepared.rounds) {
    for (const one_sided::Tally& tally : round.signals) accounts_.counter_at(tally.peer);
    std::vector<Delivery> deliveries;
    for (const one_sided::Put& transfer : round.proxied) {
      const auto& [source, target] = places[transfer.call];
      deliveries.push_back(target == nullptr
                               ? Delivery{.peer = transfer.peer, .signals = true}
                               : Delivery{transfer.peer, source.window->number,
                                          source.offset + transfer.from, target->number,
                                          requests[transfer.call].offset + transfer.to,
                                          transfer.bytes, transfer.signals});
    }
    prepared.batches.push_back(deliveries.empty() ? 0
                                                  : proxy_.submit(std::move(deliveries), captured));
    around_.log.info(
        Subsystem::coll,
        "rank {}, one-sided round: {} copies in {} waves, {} proxied, {} signals, {} waits", self,
        round.copies.size(), round.waves(), round.proxied.size(), round.signals.size(),
        round.waits.size());
  }
  return prepared;
}

template <typename EndsOf>
void OneSided::launch_copies(const one_sided::Round& round, EndsOf ends_of, backend::Stream stream,
                             bool captured) {
  backend::Device& device = around_.device;
  const bool batched = around_.settings.ce_batch && device.info().batched_copies && !captured &&
                       !is_legacy_stream(stream);
  std::vector<backend::Copy> copies;
  for (std::uint64_t wave = 0; wave < round.waves(); ++wave) {
    copies.clear();
    for (const one_sided::Put& transfer : round.wave(wave)) {
      const Ends ends = ends_of(transfer);
      const backend::Copy copy{ends.target + transfer.to.count, ends.source + transfer.from.count,
                               transfer.bytes};
      if (copy.to != copy.from) copies.push_back(copy);
    }
    if (batched && copies.size() > 1) {
      device.copy_batch(copies, stream);
    } else {
      for (const backend::Copy& copy : copies) device.copy(copy, stream);
    }
  }
}

void OneSided::launch_signals(const one_sided::Round& round, std::uint64_t batch,
                              backend::Stream stream) {
  std::span<const one_sided::Tally> raises = round.signals;
  std::span<const one_sided::Tally> waits = round.waits;
  do {
    kernels::Launch launch{.context = around_.monitor.context(),
                           .thread_blocks = 1,
                           .threads = around_.device.info().wave,
                           .kernel = kernels::Kernel::signals,
                           .signals = accounts_.blank_signals()};
    kernels::Signals& signals = launch.signals;
    signals.batch = std::exchange(batch, 0);
    for (const auto& [peer, count] : take_tallies(raises)) {
      signals.raise[signals.raises++] = {accounts_.counter_at(peer), peer, count};
    }
    if (raises.empty()) {
      signals.flushes = round.flushes;
      for (const auto& [peer, count] : take_tallies(waits))
        signals.await[signals.waits++] = {peer, count};
    }
    around_.device.launch(launch, stream);
  } while (!raises.empty() || !waits.empty());
}

void OneSided::launch(const Prepared& prepared, backend::Stream stream) {
  const auto ends_of = [&](const one_sided::Put& copy) { return prepared.ends[copy.call]; };
  for (auto batch = prepared.batches.begin(); const one_sided::Round& round : prepared.rounds) {
    launch_copies(round, ends_of, stream, prepared.captured);
    if (!round.only_copies()) launch_signals(round, *batch, stream);
    ++batch;
  }
}

void OneSided::copy(const Plan& plan, const Call& call, const kernels::Binding& buffers,
                    backend::Stream stream, bool captured) {
  const Topology& topology = around_.job.topology;
  const WindowSpot output =
      windows_.find(buffers.output, output_bytes(call, topology.ranks(), plan.rank));
  const auto ends_of = [&](const one_sided::Put& copy) {
    return Ends{buffers.input, output.window->parts[index(copy.peer)].device + output.offset.count};
  };
  for (const one_sided::Round& round : one_sided::rounds_of(topology, plan)) {
    launch_copies(round, ends_of, stream, captured);
  }
}

}  // namespace lockstep::runtime
