#include "runtime/proxy/staging_layout.hpp"

#include <map>

#include "model/fifo.hpp"
#include "model/plan/cursor.hpp"

namespace lockstep::runtime {
namespace {

/// Eight of these fill a page, which is the least that a pool gives out.
constexpr Bytes kNarrowestSlot = 512_B;

/// A message with steps this small is not sent through a shared staging FIFO. There it would hold
/// up later sends until it was received, and programs often send such notes ahead of their
/// receives.
constexpr Bytes kShortMessageSlot = 4_KiB;

bool carries_messages(const FifoId& fifo) { return fifo.channel >= kMaxChannels; }

struct PortLoad {
  int call = 0;  ///< index into Plan::calls
  Bytes largest_step;
};

/// By port. No step of a loop is larger than the one at the start of its window.
std::vector<PortLoad> port_loads(const Plan& plan, const Topology& topology,
                                 const std::vector<FifoUse>& uses) {
  std::set<int> thread_blocks;
  for (const FifoUse& use : uses) thread_blocks.insert(use.thread_block);
  const Program program = plan.program(topology);
  std::vector<PortLoad> loads(plan.ports.size());
  for (const int thread_block : thread_blocks) {
    for (Cursor at(program, thread_block); !at.done();) {
      if (at.pass() > 0) {
        at.skip_passes(pieces_in(at.loop().end - at.position(), at.loop().chunk()));
        continue;
      }
      const Instruction& instruction = at.instruction();
      for (int port = 0; port < instruction.ports(); ++port) {
        PortLoad& load = loads[instruction.first_port + port];
        load = {at.loop().call,
                std::max(load.largest_step, at.piece(instruction.move_of(port)).bytes)};
      }
      at.advance();
    }
  }
  return loads;
}

}  // namespace

Crossing StagingLayout::crossing_of(const FifoId& fifo) const {
  return cluster_.crossing(topology_.place(fifo.sender), topology_.place(fifo.receiver),
                           fifo.channel);
}

Bytes StagingLayout::slot_of(const FlowId& flow) const {
  return slot_bytes(topology_.capabilities().fifo_bytes[flow.fifo.protocol] /
                    (std::uint64_t{1} << (2U * flow.narrowing)));
}

/// Messages keep to one flow, whatever their sizes, because they match in order.
std::uint8_t StagingLayout::narrowing_for(const FifoId& fifo, Bytes largest_step) const {
  if (carries_messages(fifo)) return 0;
  const Frame frame = frame_of(fifo.protocol, topology_.capabilities().ll128_line);
  const Bytes needed = std::max(wire_bytes(frame, largest_step), kNarrowestSlot);
  FlowId narrower{fifo, 1};
  while (slot_of(narrower) >= needed) ++narrower.narrowing;
  return narrower.narrowing - 1;
}

StagingId StagingLayout::staging_for(const FlowId& flow) const {
  const Crossing via = crossing_of(flow.fifo);
  if (flow.fifo.sender == self_)
    return {true, via.exit_nic, via.exit_gpu, slot_of(flow).count, flow};
  return {false, via.entry_nic, topology_.place(self_).gpu, slot_of(flow).count, flow};
}

std::optional<StagingId> StagingLayout::own_staging(const FlowId& flow) {
  const FifoId& fifo = flow.fifo;
  if (shares_ && carries_messages(fifo) && fifo.protocol == Protocol::simple) {
    const bool sends = fifo.sender == self_;
    const Rank peer = sends ? fifo.receiver : fifo.sender;
    std::set<Rank>& unshared = unshared_peers_[sends ? 1 : 0];
    if (unshared.size() < kUnsharedPeers) unshared.insert(peer);
    if (!unshared.contains(peer)) return std::nullopt;
  }
  return staging_for(flow);
}

std::vector<StagedPort> StagingLayout::ports_of(const Plan& plan) {
  std::vector<FifoUse> uses = fifo_uses(plan);
  std::erase_if(uses, [&](const FifoUse& use) {
    return topology_.same_node(use.fifo.sender, use.fifo.receiver);
  });
  // The two ends may group their calls differently, so each call is sized alone.
  const std::vector<PortLoad> loads = port_loads(plan, topology_, uses);
  std::map<std::pair<int, FifoId>, Bytes> largest_steps;
  for (const FifoUse& use : uses) {
    Bytes& largest = largest_steps[{loads[use.port].call, use.fifo}];
    largest = std::max(largest, loads[use.port].largest_step);
  }

  std::vector<StagedPort> ports;
  std::map<StagingId, std::map<int, int>> shared_numbers;  // by pool, and then by thread block
  for (const FifoUse& use : uses) {
    const Bytes largest = largest_steps[{loads[use.port].call, use.fifo}];
    const FlowId flow{use.fifo, narrowing_for(use.fifo, largest)};
    StagingId staging = staging_for(flow);
    const bool is_shared = !own_staging(flow);
    if (is_shared && use.sends && largest <= kShortMessageSlot) {
      staging.slot_bytes = std::min(staging.slot_bytes, kShortMessageSlot.count);
    } else if (is_shared) {
      staging.flow = {};
      std::map<int, int>& numbers = shared_numbers[staging];
      staging.shared = numbers.try_emplace(use.thread_block, numbers.size()).first->second;
    }
    ports.push_back({use.port, use.thread_block, flow, staging});
  }
  return ports;
}

}  // namespace lockstep::runtime
