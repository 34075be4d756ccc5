#include "model/plan/plan.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "model/machine/topology.hpp"

namespace lockstep {

Program Plan::program(const Topology& topology) const {
  return {thread_blocks.data(), loops.data(), instructions.data(),
          walks.data(),         ports.data(), topology.order_table().data()};
}

std::vector<FifoUse> fifo_uses(const Plan& plan) {
  std::vector<FifoUse> uses;
  uses.reserve(plan.ports.size());
  for (int thread_block = 0; thread_block < std::ssize(plan.thread_blocks); ++thread_block) {
    for (const Loop& loop : plan.loops_of(plan.thread_blocks[thread_block])) {
      for (const Instruction& instruction : plan.instructions_of(loop)) {
        for (int i = 0; i < instruction.ports(); ++i) {
          const Port& port = plan.ports[instruction.first_port + i];
          if (port.kind != PortKind::fifo) continue;
          const bool sends = !instruction.is_source(i);
          const FifoId fifo{sends ? plan.rank : port.peer, sends ? port.peer : plan.rank,
                            port.channel, loop.protocol};
          uses.push_back({fifo, sends, thread_block, instruction.first_port + i});
        }
      }
    }
  }
  return uses;
}

Bytes scratch_end(const Plan& plan, const Loop& loop) {
  if (!loop.wide) return {};
  std::uint64_t blocks = 0;
  for (const Instruction& instruction : plan.instructions_of(loop)) {
    for (int i = 0; i < instruction.ports(); ++i) {
      const Port& port = plan.ports[instruction.first_port + i];
      if (port.kind != PortKind::scratch) continue;
      const std::uint64_t width = plan.walks[instruction.first_walk + instruction.move_of(i)].width;
      blocks = std::max(blocks, port.block + width * instruction.repeat);
    }
  }
  return blocks == 0 ? Bytes{} : Bytes{loop.scratch} + loop.pitch() * blocks;
}

Bytes scratch_end(const Plan& plan) {
  Bytes end;
  for (const Loop& loop : plan.loops) end = std::max(end, scratch_end(plan, loop));
  return end;
}

std::uint64_t hash(const Plan& plan) {
  std::uint64_t h = hash_of(plan.rank);
  for (const int call : plan.calls) h = hash_of(h, call);
  for (const ThreadBlock& thread_block : plan.thread_blocks)
    h = hash_of(h, thread_block.first_loop, thread_block.loops);
  for (const Loop& loop : plan.loops)
    h = hash_of(h, hash_unplaced(loop), loop.begin.count, loop.scratch);
  for (const Instruction& i : plan.instructions) h = hash_of(h, hash_unplaced(i));
  for (const Walk& walk : plan.walks)
    h = hash_of(h, walk.first, walk.length, walk.start, walk.width);
  for (const Port& port : plan.ports)
    h = hash_of(h, port.peer, port.channel, port.kind, port.block);
  return h;
}

std::uint64_t hash_unplaced(const Loop& loop) {
  return hash_of(loop.input.base.count, loop.input.stride.count, loop.output.base.count,
                 loop.output.stride.count, loop.extent.count, (loop.end - loop.begin).count,
                 loop.slice.count, loop.slices, loop.instructions, loop.call, loop.protocol,
                 loop.offloaded, loop.on_engines, loop.wide);
}

std::uint64_t hash_unplaced(const Instruction& i) {
  return hash_of(i.repeat, i.moves, i.sources, i.sinks, i.finishes);
}

}  // namespace lockstep
