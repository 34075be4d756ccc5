// How a launch tells the host that it has started and that it has finished. One thread does each.
#pragma once

#include <cstdint>

#include "kernels/block.hpp"

namespace lockstep::kernels {

/// With no proxy, only the watchdog reads a post, long after it is written. So its words need no
/// order, and the next launch says that this one has finished, which saves a trip to the host.
template <typename Block>
LOCKSTEP_INLINE void post_for_watchdog(Block& block, const Launch& launch, std::uint64_t finished) {
  block.global(launch.context.counters)->sequence = finished + 1;
  Post& post = launch.context.status->posts[(finished + 1) % kPostSlots];
  block.store_flag(&launch.context.status->finished, finished);
  block.store_flag(&post.plan, launch.plan);
  block.store_flag(&post.ticket, launch.ticket);
  block.store_flag(&post.sequence, finished + 1);
}

template <typename Block>
LOCKSTEP_INLINE void post_for_proxy(Block& block, const Launch& launch) {
  Counters& counters = *block.global(launch.context.counters);
  const std::uint64_t sequence = counters.sequence + 1;
  for (SpinWait<Block> wait; sequence > counters.known_taken + kPostSlots;) {
    counters.known_taken = block.load_flag(&launch.context.status->taken);
    if (wait.should_check_abort(block) && is_aborted(block)) return;
  }
  Post& post = launch.context.status->posts[sequence % kPostSlots];
  block.store_flag(&post.sequence, 0);
  block.store_flag(&post.plan, launch.plan);
  block.store_flag(&post.ticket, launch.ticket);
  block.store_flag(&post.calls, launch.calls);
  LOCKSTEP_NO_UNROLL
  for (int i = 0; i < launch.calls; ++i) {
    const Binding call = read_whole(launch.bindings[i]);
    block.store_flag(&post.buffers[i].input, reinterpret_cast<std::uintptr_t>(call.input));
    block.store_flag(&post.buffers[i].output, reinterpret_cast<std::uintptr_t>(call.output));
    block.store_flag(&post.buffers[i].nic_registered, call.nic_registered);
  }
  block.drain();
  block.before_header();
  block.store_flag(&post.sequence, sequence);
}

/// For a thread of each thread block's publisher. A proxy takes `finished` to mean that every
/// header of the launch is out, so they have to be before the count goes up.
template <typename Block>
LOCKSTEP_INLINE void finish_for_proxy(Block& block, const Launch& launch) {
  Counters& counters = *block.global(launch.context.counters);
  const std::uint64_t sequence = counters.sequence + 1;
  const auto thread_blocks = static_cast<std::uint32_t>(launch.thread_blocks);
  block.drain();  // the headers
  block.before_header();
  if (thread_blocks > 1 && block.count_up(&counters.thread_blocks_done) != thread_blocks) return;
  block.before_header();
  counters.thread_blocks_done = 0;
  counters.sequence = sequence;
  block.store_flag(&launch.context.status->finished, sequence);
}

}  // namespace lockstep::kernels
