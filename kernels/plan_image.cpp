#include "kernels/plan_image.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace lockstep::kernels {
namespace {

constexpr Bytes kImageAlignment = 64_B;

/// What does not depend on the steps before the port.
PortRecord describe_port(const Plan& plan, const Loop& loop, const Instruction& instruction,
                         int index, std::span<const Rank> order_table, const std::byte* scratch) {
  const Port* ports = &plan.ports[instruction.first_port];
  const Port& port = ports[index];
  const int move = instruction.move_of(index);
  Walk walk = plan.walks[instruction.first_walk + move];
  if (port.kind != PortKind::scratch) walk.start += port.block;
  const std::uint32_t own_buffers = own_buffers_of(instruction, ports, move, plan.rank);
  PortRecord record{.roles = own_buffers << PortRecord::kOwnBuffersShift,
                    .walk = walk,
                    .peer = port.peer,
                    .first_block = block_of(walk, 0, order_table.data()),
                    .call = loop.call};
  if (port.kind == PortKind::input) record.roles |= PortState::kInput;
  if (port.kind == PortKind::output && port.peer == plan.rank)
    record.roles |= PortState::kOwnOutput;
  if (port.kind == PortKind::scratch) {
    record.roles |= PortRecord::kScratch;
    record.first_step = reinterpret_cast<std::uintptr_t>(scratch) + loop.scratch +
                        (loop.pitch() * port.block).count;
  }
  const bool is_fifo = port.kind == PortKind::fifo;
  if (loop.wide && (is_fifo ? walk.width == 0 : !instruction.is_source(index)))
    record.roles |= PortState::kOrdered;
  if (!is_fifo) return record;
  record.roles |= instruction.is_source(index) ? PortState::kReceives : PortState::kSends;
  if (loop.protocol == Protocol::simple) record.roles |= PortState::kOrdered | PortRecord::kSimple;
  if (loop.offloaded) record.roles |= PortRecord::kOffloaded;
  return record;
}

/// One thread block's records, which count from its own first.
struct Image {
  std::vector<Loop> loops;
  std::vector<Instruction> instructions;
  std::vector<PortRecord> ports;
};

Image image_of(const Plan& plan, const ThreadBlock& thread_block, std::vector<PortRecord> ports) {
  Image image{.ports = std::move(ports)};
  std::uint32_t first_port = 0;
  for (const Loop& loop : plan.loops_of(thread_block)) {
    image.loops.emplace_back(loop).first_instruction =
        static_cast<std::uint32_t>(image.instructions.size());
    for (const Instruction& instruction : plan.instructions_of(loop)) {
      image.instructions.emplace_back(instruction).first_port = first_port;
      first_port += instruction.ports();
    }
  }
  return image;
}

template <typename Record>
void put_records(std::byte* to, const std::vector<Record>& records) {
  std::ranges::copy(std::as_bytes(std::span(records)), to);
}

}  // namespace

std::vector<PortRecord> port_records(const Plan& plan, const ThreadBlock& thread_block,
                                     std::span<const Rank> order_table,
                                     std::span<Endpoint* const> endpoints,
                                     const std::byte* scratch) {
  struct Use {
    std::uint64_t earlier_loops = 0;  ///< steps
    std::uint64_t repetitions = 0;    ///< in one pass of this loop, so far
    std::size_t last_record = 0;
  };
  std::unordered_map<Endpoint*, Use> uses;
  std::vector<PortRecord> records;
  for (const Loop& loop : plan.loops_of(thread_block)) {
    const std::size_t first_record = records.size();
    const std::uint64_t steps =
        std::max<std::uint64_t>(pieces_in(loop.end - loop.begin, loop.slice), 1);
    const std::uint64_t before_last_pass = (loop.passes() - 1) * loop.slices;
    for (const Instruction& instruction : plan.instructions_of(loop)) {
      for (int index = 0; index < instruction.ports(); ++index) {
        PortRecord& record = records.emplace_back(
            describe_port(plan, loop, instruction, index, order_table, scratch));
        record.home = endpoints[instruction.first_port + index];
        if (record.home == nullptr) continue;
        Use& use = uses[record.home];
        record.first_step = use.earlier_loops + use.repetitions * loop.slices;
        record.last_pass_step = use.earlier_loops + use.repetitions * (steps - before_last_pass);
        use.repetitions += instruction.repeat;
        use.last_record = records.size() - 1;
      }
    }
    const std::span of_loop = std::span(records).subspan(first_record);
    for (PortRecord& record : of_loop) {
      if (record.home == nullptr) continue;
      record.pass_steps = static_cast<std::uint32_t>(uses[record.home].repetitions * loop.slices);
      record.last_pass_step += uses[record.home].repetitions * before_last_pass;
    }
    for (const PortRecord& record : of_loop) {
      if (record.home == nullptr) continue;
      Use& use = uses[record.home];
      use.earlier_loops += std::exchange(use.repetitions, 0) * steps;
    }
  }
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): any order gives the same
  for (const auto& [home, use] : uses) records[use.last_record].roles |= PortRecord::kLastUse;
  return records;
}

PackedPlan pack_plan(const Plan& plan, std::span<const Rank> order_table,
                     std::span<Endpoint* const> endpoints, const std::byte* scratch) {
  std::vector<Image> images;
  std::size_t loops = 0;
  std::size_t instructions = 0;
  std::size_t ports = 0;
  for (const ThreadBlock& thread_block : plan.thread_blocks) {
    const Image& image = images.emplace_back(image_of(
        plan, thread_block, port_records(plan, thread_block, order_table, endpoints, scratch)));
    loops = std::max(loops, image.loops.size());
    instructions = std::max(instructions, image.instructions.size());
    ports = std::max(ports, image.ports.size());
  }
  const auto aligned = [](std::size_t offset) {
    return static_cast<std::uint32_t>(round_up(Bytes{offset}, kImageAlignment).count);
  };
  PlanImages layout{
      .instructions = static_cast<std::uint32_t>(sizeof(ThreadBlock) + loops * sizeof(Loop)),
      .port_count = static_cast<std::uint32_t>(ports)};
  layout.ports = aligned(layout.instructions + instructions * sizeof(Instruction));
  layout.stride = aligned(std::max(layout.ports + ports * sizeof(PortRecord), kFetchedImageBytes));

  PackedPlan packed{std::vector<std::byte>(images.size() * layout.stride), layout};
  for (std::byte* start = packed.bytes.data(); Image& image : images) {
    // The records that pad an image name this rank's own buffer, for which staging reads nothing.
    image.ports.resize(ports, {.peer = plan.rank});
    put_records(start, std::vector{ThreadBlock{0, static_cast<std::uint32_t>(image.loops.size())}});
    put_records(start + sizeof(ThreadBlock), image.loops);
    put_records(start + layout.instructions, image.instructions);
    put_records(start + layout.ports, image.ports);
    start += layout.stride;
  }
  return packed;
}

}  // namespace lockstep::kernels
