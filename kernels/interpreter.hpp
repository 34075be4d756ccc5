// The interpreter: one thread's part in running one thread block of any plan.
//
// Each wave walks the step cursor by itself. In a step it waits for room and for the headers that
// order data, and moves its tiles. After one barrier, the publisher sends headers and credits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/mover.hpp"
#include "kernels/port_record.hpp"
#include "kernels/post.hpp"

namespace lockstep::kernels {

template <typename Block>
class Interpreter {
 public:
  LOCKSTEP_INLINE Interpreter(Block& block, SharedStorage& storage)
      : block_(block), staged_(reinterpret_cast<StagedPort*>(&storage)), ports_(block) {}

  LOCKSTEP_INLINE void run() {
    const Program program = program_of(launch().images, own_image());
    stage_ports(0, true);
    if (block_.id() == 0 && is_last_thread(block_)) post();
    bool fine = true;
    for (Cursor at(program, 0); fine && !at.done(); at.advance()) fine = step(at);
    if (!fine && is_publisher(block_)) ports_.report_mismatch();
    if (!read_whole(launch().context).has_proxy || !is_publisher(block_)) return;
    block_.converge_seats();
    const auto call = static_cast<int>(block_.uniform(bypassing_call_));
    if (fine && call >= 0) await_nic_reads(call);
    if (is_last_thread(block_)) finish_for_proxy(block_, launch());
  }

 private:
  struct State : PortState {
    Endpoint* home;
    std::uintptr_t start;  ///< StagedPort::start
    std::int32_t block;
    std::int32_t next_block;  ///< is fetched from the order table a repetition ahead
  };
  using Ports = StepPorts<Block, State, kMaxPorts>;

  LOCKSTEP_INLINE const Launch& launch() const { return block_.launch(); }

  LOCKSTEP_INLINE const std::byte* own_image() const {
    const PlanImages& images = launch().images;
    return block_.constant(images.first + std::size_t{images.stride} * block_.id());
  }
  LOCKSTEP_INLINE const PortRecord* records() const {
    return reinterpret_cast<const PortRecord*>(own_image() + launch().images.ports);
  }

  LOCKSTEP_INLINE void post() {
    const Context context = read_whole(launch().context);
    if (context.has_proxy) return post_for_proxy(block_, launch());
    post_for_watchdog(block_, launch(), block_.global(context.counters)->sequence);
  }

  /// Brings the ports from `first` on into shared memory, a thread for each. No wave reads what was
  /// there after the barrier of the step before.
  LOCKSTEP_INLINE void stage_ports(std::uint32_t first, bool at_start) {
    first_staged_ = first;
    const std::uint32_t rest = launch().images.port_count - first;
    const std::uint32_t count = rest < kStagedPorts ? rest : kStagedPorts;
    LOCKSTEP_NO_UNROLL
    for (std::uint32_t done = 0; done < count; done += block_.threads()) {
      const std::uint32_t index = done + block_.thread();
      const PortRecord record = records()[first + (index < count ? index : 0)];
      if (at_start) block_.template prefetch<kFetchedImageBytes>(own_image());
      if (index >= count) continue;
      StagedPort port = stage(record);
      // Or the compiler would copy the walk whole, through private memory.
      Block::pin(port.record.walk.length);
      Block::pin(port.record.walk.width);
      staged_[index] = port;
    }
    block_.barrier(false);
  }

  LOCKSTEP_INLINE StagedPort stage(PortRecord record) const {
    if (record.home == nullptr) return {record, shift_of(record)};
    const Endpoint end = *block_.global(record.home);
    record.first_step += end.step;
    record.last_pass_step += end.step;
    if (end.proxied) record.roles |= PortRecord::kProxied | PortState::kOrdered;
    return {record,         reinterpret_cast<std::uintptr_t>(end.slots),
            end.headers,    end.head,
            end.known_head, end.slot_bytes};
  }

  LOCKSTEP_INLINE std::uintptr_t shift_of(const PortRecord& record) const {
    if (record.peer == launch().context.rank) return 0;
    const Binding& call = launch().bindings[record.call];
    const std::int64_t* shifts =
        (record.roles & PortState::kInput) != 0 ? call.input_shifts : call.output_shifts;
    return block_.global(shifts)[index(record.peer)];
  }

  /// Returns false, in every thread alike, after an abort or a mismatch.
  LOCKSTEP_INLINE bool step(const Cursor& at) {
    const Loop loop = read_whole(at.loop());
    const Instruction instruction = read_whole(at.instruction());
    open_ports(at, loop, instruction);
    bool fine = ports_.await_room();
    if (fine && has_ordered(State::kReceives)) {
      fine = ports_.await_headers(true);
      block_.after_header();
    }
    fine = in_whole_wave(block_, fine) && move_data(at, loop, instruction);
    if (fine && is_publisher(block_) && loop.protocol != Protocol::simple)
      fine = ports_.await_headers(false);
    // What earlier launches wrote is out already, so a signal that opens a call waits for nothing.
    const bool orders_data = Block::pinned(moved_) != 0 && has_ordered(0);
    if (orders_data) block_.drain();
    if (block_.barrier(!fine)) return false;
    if (is_publisher(block_)) close_ports(at, orders_data);
    return true;
  }

  /// `receives` is kReceives to ask about the sources, and 0 to ask about the sinks.
  LOCKSTEP_INLINE bool has_ordered(std::uint32_t receives) {
    return ports_.any([&](const State& port) {
      return (port.roles & (State::kReceives | State::kOrdered)) == (receives | State::kOrdered);
    });
  }

  /// Works out each port's step, and where its bytes are.
  LOCKSTEP_INLINE void open_ports(const Cursor& at, const Loop& loop,
                                  const Instruction& instruction) {
    ports_.begin(instruction.ports(), loop.call);
    if (instruction.first_port != bound_port_) {
      bind_ports(at, instruction);
    } else {
      ports_.for_each([](State& port, int) { ++port.step; });
    }
    if (instruction.repeat > 1 && at.slice() == 0) walk_on(at, instruction);
    const Binding call = read_whole(launch().bindings[loop.call]);
    ports_.for_each([&](State& port, int index) {
      const Piece piece = at.piece_of(port.block);
      const bool is_fifo = port.is(State::kReceives | State::kSends);
      const std::uintptr_t in_buffer = address_of(piece, port.is(State::kInput), call);
      port.data = reinterpret_cast<std::byte*>(
          port.start + (is_fifo ? slot_of(port.step) * port.slot_bytes : in_buffer));
      port.bytes = index < instruction.ports() ? static_cast<std::uint32_t>(piece.bytes.count) : 0;
      const std::uint32_t on_wire = wire_bytes(loop.protocol, port.bytes);
      port.span_bytes = is_fifo ? on_wire : wide_bytes<Block>(port.data, port.bytes);
    });
    const int unusual = call.nic_registered | static_cast<std::uint8_t>(loop.offloaded) |
                        static_cast<std::uint8_t>(loop.wide);
    if (__builtin_expect(unusual == 0, true)) return;
    if (loop.wide) return widen_ports(at, loop, instruction);
    bypassing_call_ = loop.call;
    Block::pin(bypassing_call_);  // the scalar registers are all taken
    ports_.for_each([&](State& port, int) {
      if (port.is(PortRecord::kProxied)) bypass_fifo(port, at, loop, instruction, call);
    });
  }

  /// Mends what open_ports assumed: that a move takes one block, and that no port is in scratch.
  LOCKSTEP_INLINE void widen_ports(const Cursor& at, const Loop& loop,
                                   const Instruction& instruction) {
    const auto pitch = static_cast<std::uint32_t>(loop.pitch().count);
    ports_.for_each([&](State& port, int index) {
      const PortRecord& record = staged(index < instruction.ports() ? index : 0).record;
      const std::uint32_t run = index < instruction.ports() ? pitch * record.walk.width : 0;
      port.bytes = run == 0 ? 0 : run - pitch + port.bytes;
      const std::uint32_t earlier_runs = run * at.repetition();
      if (port.is(PortRecord::kScratch))
        port.data = reinterpret_cast<std::byte*>(record.first_step + earlier_runs);
      port.span_bytes = port.is(State::kReceives | State::kSends)
                            ? wire_bytes(loop.protocol, port.bytes)
                            : wide_bytes<Block>(port.data, port.bytes);
    });
  }

  LOCKSTEP_INLINE void bind_ports(const Cursor& at, const Instruction& instruction) {
    bound_port_ = instruction.first_port;
    if (__builtin_expect(bound_port_ - first_staged_ > kStagedPorts - instruction.ports(), false)) {
      stage_ports(bound_port_, false);
    }
    ports_.for_each([&](State& port, int index) {
      const bool is_present = index < instruction.ports();
      const StagedPort from = staged(is_present ? index : 0);
      port.roles = is_present ? from.record.roles : 0;
      port.peer = from.record.peer;
      port.step = from.record.step_at(at);
      port.known_head = from.known_head;
      port.headers = from.headers;
      port.head = from.head;
      port.home = from.record.home;
      port.start = from.start;
      port.slot_bytes = from.slot_bytes;
      port.block = port.next_block = from.record.first_block;
    });
  }

  LOCKSTEP_INLINE const StagedPort& staged(int index) const {
    return staged_[bound_port_ - first_staged_ + index];
  }

  /// Starts a repetition, and asks for the blocks of the next.
  LOCKSTEP_INLINE void walk_on(const Cursor& at, const Instruction& instruction) {
    const std::uint32_t next = at.repetition() + 1 == instruction.repeat ? 0 : at.repetition() + 1;
    ports_.for_each([&](State& port, int index) {
      port.block = port.next_block;
      port.next_block = block_of(staged(index < instruction.ports() ? index : 0).record.walk, next,
                                 block_.global(launch().images.order_table));
    });
  }

  LOCKSTEP_INLINE static std::uintptr_t address_of(const Piece& piece, bool in_input,
                                                   const Binding& call) {
    return in_input ? reinterpret_cast<std::uintptr_t>(call.input) + piece.input.count
                    : reinterpret_cast<std::uintptr_t>(call.output) + piece.output.count;
  }

  /// Where the NIC reaches the buffer by itself, a source's payload is there, and a sink needs
  /// none.
  LOCKSTEP_INLINE static void bypass_fifo(State& port, const Cursor& at, const Loop& loop,
                                          const Instruction& instruction, const Binding& call) {
    const auto own_buffers = static_cast<std::uint8_t>(port.roles >> PortRecord::kOwnBuffersShift);
    const PortKind place = payload_place(loop, instruction, port.is(State::kReceives), own_buffers,
                                         call.signature.collective, call.nic_registered);
    if (place == PortKind::fifo) return;
    const std::uintptr_t address =
        address_of(at.piece_of(port.block), place == PortKind::input, call);
    port.data = port.is(State::kSends) ? nullptr : reinterpret_cast<std::byte*>(address);
    port.span_bytes = port.is(State::kSends) ? 0 : wide_bytes<Block>(port.data, port.bytes);
  }

  LOCKSTEP_INLINE std::uint32_t wire_bytes(Protocol protocol, std::uint32_t payload) const {
    if (protocol == Protocol::ll128) return Ll128Format<Block, 1>(block_).wire_bytes(payload);
    return SimpleFormat<Block, 1>::wire_bytes(payload) << (protocol == Protocol::ll ? 1 : 0);
  }

  LOCKSTEP_INLINE bool move_data(const Cursor& at, const Loop& loop,
                                 const Instruction& instruction) {
    if (loop.protocol == Protocol::ll)
      stamp_old_slots(block_, ports_, instruction.ports(), block_.threads());
    auto longest = static_cast<std::uint32_t>(least(loop.slice, loop.end - at.position()).count);
    if (__builtin_expect(loop.wide, false)) {
      const std::uint32_t widest = block_.uniform(staged(0).record.walk.width);
      longest = static_cast<std::uint32_t>(loop.span_of(widest, Bytes{longest}).count);
    }
    if (longest == 0) return true;
    moved_ = 1;
    const Binding call = read_whole(launch().bindings[loop.call]);
    const bool is_ragged =
        ports_.any([](const State& port) { return port.span_bytes < port.bytes; });
    return run_mover(
        block_, loop.protocol, is_ragged || instruction.sources > call.plain_sources,
        StepMoves<Ports>{ports_, instruction.moves, instruction.sources, instruction.sinks,
                         instruction.finishes, longest, loop.call, call.signature.type});
  }

  /// Publishes the sinks' slots and returns the sources'.
  LOCKSTEP_INLINE void close_ports(const Cursor& at, bool orders_data) {
    if (orders_data) block_.before_header();
    ports_.publish_headers();
    const std::uint32_t is_done = at.in_last_pass() ? PortRecord::kLastUse : 0;
    ports_.for_each([&](const State& port, int) {
      if (port.is(State::kReceives)) block_.store_flag(port.head, port.step + 1);
      if (!port.is(is_done)) return;
      block_.global(port.home)->step = port.step + 1;
      block_.global(port.home)->known_head = port.known_head;
    });
  }

  /// The caller may reuse its buffers when the kernel ends, so the proxy must have sent them: every
  /// slot of the FIFOs that stood for them must be free.
  LOCKSTEP_INLINE void await_nic_reads(int reported_call) {
    const std::uint32_t count = launch().images.port_count;
    LOCKSTEP_NO_UNROLL
    for (std::uint32_t first = 0; first < count; first += kMaxPorts) {
      ports_.begin(static_cast<int>(count - first < kMaxPorts ? count - first : kMaxPorts),
                   reported_call);
      ports_.for_each([&](State& port, int index) {
        const PortRecord record = records()[first + index < count ? first + index : first];
        const Binding& call = launch().bindings[record.call];
        const Loop loop{
            .protocol = (record.roles & PortRecord::kSimple) != 0 ? Protocol::simple : Protocol::ll,
            .offloaded = (record.roles & PortRecord::kOffloaded) != 0};
        port.roles = 0;
        if ((record.roles & State::kSends) == 0 || first + index >= count ||
            !may_bypass_fifo(loop, call.signature.collective, call.nic_registered))
          return;
        const Endpoint end = *block_.global(record.home);
        port.roles = end.proxied ? State::kSends : 0;
        port.peer = record.peer;
        port.step = end.step - 1 + kFifoSlots;
        port.known_head = end.known_head;
        port.head = end.head;
      });
      if (!ports_.await_room()) return;
    }
  }

  Block& block_;
  StagedPort* staged_;
  Ports ports_;
  std::uint32_t first_staged_ = 0;
  std::uint32_t bound_port_ = ~0U;  ///< the first of the instruction that `ports_` are set up for
  int bypassing_call_ = -1;         ///< the last whose payload may have bypassed its FIFOs
  std::uint32_t moved_ = 0;         ///< 1 once a step has had bytes
};

}  // namespace lockstep::kernels
