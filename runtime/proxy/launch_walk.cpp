#include "runtime/proxy/launch_walk.hpp"

#include "kernels/launch.hpp"

namespace lockstep::runtime {

LaunchWalk::LaunchWalk(const ServedPlan& plan, const kernels::Post& post,
                       const UserBuffers& buffers)
    : plan_(plan), post_(post), buffers_(buffers) {
  thread_blocks_.reserve(plan.thread_blocks.size());
  for (const int thread_block : plan.thread_blocks)
    thread_blocks_.push_back({Cursor(plan.program, thread_block)});
}

bool LaunchWalk::advance() {
  bool progressed = false;
  for (ThreadBlockWalk& thread_block : thread_blocks_) progressed |= advance(thread_block);
  std::erase_if(thread_blocks_,
                [](const ThreadBlockWalk& thread_block) { return thread_block.at.done(); });
  return progressed;
}

bool LaunchWalk::advance(ThreadBlockWalk& thread_block) const {
  bool progressed = false;
  for (; !thread_block.at.done(); thread_block.at.advance(), thread_block.port = 0) {
    for (; thread_block.port < thread_block.at.instruction().ports();
         ++thread_block.port, progressed = true) {
      const auto [out, in, staging] = end_of(thread_block);
      if (in != nullptr) in->expect(*staging, expected(thread_block, in->nic()));
      if (out == nullptr) continue;
      const std::optional<kernels::StepLabel> label = staging->published();
      if (!label) return progressed;
      out->take(*staging, *label, expected(thread_block, out->nic()));
    }
  }
  return progressed;
}

const ServedPlan::End& LaunchWalk::end_of(const ThreadBlockWalk& thread_block) const {
  return plan_.ends[thread_block.at.instruction().first_port + thread_block.port];
}

ExpectedStep LaunchWalk::expected(const ThreadBlockWalk& thread_block, int nic) const {
  const Cursor& at = thread_block.at;
  const Piece piece = at.piece(at.instruction().move_of(thread_block.port));
  const Rank self = plan_.posted->plan.rank;
  const kernels::Post::Buffers& call = post_.buffers[at.loop().call];
  const PortKind place = kernels::payload_place(at, thread_block.port, self,
                                                plan_.posted->calls[at.loop().call].collective,
                                                static_cast<std::uint8_t>(call.nic_registered));
  if (place == PortKind::fifo || piece.bytes == 0_B) return {piece.bytes};

  const auto* start = reinterpret_cast<const std::byte*>(
      place == PortKind::input ? call.input + piece.input.count : call.output + piece.output.count);
  const std::shared_ptr<const net::Region> region = buffers_.region_of(start, piece.bytes, nic);
  if (!region) {
    throw Failure("rank {} runs a launch that needs its buffer at {} registered with the NIC, {}",
                  self, fmt::ptr(start),
                  at.loop().offloaded ? "which it is not; LOCKSTEP_NET_OFFLOAD=0 does without"
                                      : "but it has been deregistered");
  }
  const Bytes offset{static_cast<std::uint64_t>(start - region->data())};
  return {piece.bytes, {region, {region.get(), offset, piece.bytes}}, at.loop().offloaded};
}

std::string LaunchWalk::awaited() const {
  const ThreadBlockWalk& thread_block = thread_blocks_.front();
  const Outflow& out = *end_of(thread_block).out;
  return fmt::format(
      "{} bytes in step {} of channel {} to rank {}",
      thread_block.at.piece(thread_block.at.instruction().move_of(thread_block.port)).bytes,
      out.traffic().steps, out.id().channel, out.id().receiver);
}

}  // namespace lockstep::runtime
