// The kernel: one thread's part in running one thread block of a plan.
//
// `Block` supplies everything that differs between AMD, NVIDIA and the CPU:
//   launch, thread block, thread     the kernel's arguments, the block's index and the thread's
//   threads, wave            the widths of a block and of a wave
//   barrier(stop)            joins the block; true if any thread passed true
//   any, converge, uniform   a wave's vote, its meeting point, and a value that it all shares
//   load_flag, store_flag    8 bytes, whole and at system scope
//   load_wire, store_wire    16 bytes of LL or LL128, at system scope; each half is whole
//   begin_poll               comes before each round of load_wire
//   load, store              16 bytes of a buffer, ordered only by the fences
//   drain                    waits for this thread's accesses
//   release, acquire         the system-scope fences
//   count_up, pause          an atomic increment among thread blocks; a breath in a spin loop
//   kWholeLines              whether a wave writes an LL128 line at once
//   kAnyAlignment            whether `load` and `store` take any address
// A Block that has `move_simple(work)` does the moves of Simple steps itself.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/launch.hpp"
#include "kernels/poller.hpp"
#include "kernels/ports.hpp"
#include "kernels/shared_memory.hpp"
#include "kernels/signals.hpp"
#include "kernels/streamer.hpp"

namespace lockstep::kernels {

template <typename Block>
class Interpreter {
 public:
  LOCKSTEP_INLINE Interpreter(Block& block, SharedStorage& storage)
      : block_(block), shared_(reinterpret_cast<SharedMemory&>(storage)) {}

  LOCKSTEP_INLINE void run() {
    if (launch().calls == 0) return Signaller<Block>(block_).run();
    fetch_plan(block_, shared_);
    if (block_.thread() == 0) now().position = {Cursor(shared_.program, block_.id())};
    block_.barrier(false);
    if (block_.id() == 0 && block_.thread() == 0) post();
    bool stopped = false;
    for (; !stopped && uniform(!now().position.at.done()); turn_ ^= 1) stopped = !step();
    if (!launch().context.has_proxy) return;
    if (!stopped) await_nic_reads();
    block_.barrier(false);
    if (block_.thread() == 0) finish();
  }

 private:
  LOCKSTEP_INLINE const Launch& launch() const { return block_.launch(); }

  LOCKSTEP_INLINE StepState& now() const { return shared_.steps[turn_]; }
  LOCKSTEP_INLINE StepState& other() const { return shared_.steps[turn_ ^ 1]; }

  /// Tells the compiler of a value that the whole wave shares, so that it branches on it cheaply.
  template <typename T>
  LOCKSTEP_INLINE T uniform(T value) const {
    return static_cast<T>(block_.uniform(static_cast<std::uint32_t>(value)));
  }

  /// Returns false, in every thread alike, after an abort or a mismatch.
  LOCKSTEP_INLINE bool step() {
    const Cursor& at = now().position.at;
    const int call = uniform(at.loop().call);
    if (block_.thread() == 0) {
      shared_.reducer =
          Reducer(launch().bindings[call], launch().context, at.instruction().finishes);
      Cursor ahead = at;
      ahead.advance();
      other().position = {ahead, &ahead.instruction() == &at.instruction(),
                          longest_move(at) > Bytes{} && !ahead.done()};
    }
    if (!now().position.opens_early) open_ports(now(), other());
    const int ports = uniform(at.instruction().ports());
    bool fine = true;
    for_own(ports, [&](int index) { fine = fine && await_turn(index, call); });
    fine = !block_.barrier(!fine);
    if (fine) {
      if (other().position.opens_early) open_ports(other(), now());
      fine = move_data(at, call);
      for_own(ports, [&](int index) {
        const PortState& port = now().ports[index];
        if (port.home != nullptr && port.is_source && !port.ordered) {
          fine = fine && await_header(index, call);
        }
      });
      // A fence covers other waves' stores only once they have left the compute unit.
      if (at.loop().protocol == Protocol::simple || launch().context.has_proxy) block_.drain();
      fine = !block_.barrier(!fine);
    }
    if (fine) {
      for_own(ports, [&](int index) { close_port(now().ports[index], call); });
    } else if (block_.thread() == 0) {
      report_mismatch(ports, call);
    }
    return fine;
  }

  /// Each port belongs to one thread. Those are the last ones, which a small step gives no data to
  /// move, so that they wait for headers while the first wait for data.
  template <typename Visit>
  LOCKSTEP_INLINE void for_own(int ports, Visit visit) const {
    const auto threads = static_cast<int>(block_.threads());
    LOCKSTEP_NO_UNROLL
    for (int index = threads - 1 - block_.thread(); index < ports; index += threads) visit(index);
  }

  LOCKSTEP_INLINE void open_ports(StepState& step, const StepState& before) {
    const Cursor& at = step.position.at;
    for_own(at.instruction().ports(), [&](int index) {
      PortState& port = step.ports[index];
      if (step.position.keeps_ports) {
        port = before.ports[index];
      } else {
        bind_port(port, at.instruction(), index);
      }
      open_port(port, at, index);
    });
  }

  LOCKSTEP_INLINE void bind_port(PortState& port, Instruction instruction, int index) {
    port.home = shared_.endpoints[instruction.first_port + index];
    port.port = shared_.program.ports[instruction.first_port + index];
    port.move = static_cast<std::uint8_t>(instruction.move_of(index));
    port.is_source = instruction.is_source(index);
    port.is_input = port.port.kind == PortKind::input;
    if (port.home != nullptr) port.end = *port.home;
  }

  /// Works out where the port's bytes are in the cursor's step.
  LOCKSTEP_INLINE void open_port(PortState& port, const Cursor& at, int index) {
    const Binding& call = launch().bindings[at.loop().call];
    const Piece piece = at.piece(port.move);
    port.bytes = piece.bytes;
    port.flagged = false;
    if (port.home == nullptr) {
      port.data = buffer_address(call, port.port.kind, port.port.peer, piece);
      return;
    }
    // Written back now, a barrier before another thread can bind the same end.
    port.step = port.end.step++;
    port.home->step = port.end.step;
    port.flagged = at.loop().protocol != Protocol::simple;
    port.ordered = !port.flagged || port.end.proxied;
    port.data = port.end.slots + slot_of(port.step) * port.end.slot_bytes;
    if (!port.end.proxied) return;
    const Rank self = launch().context.rank;
    const PortKind place =
        payload_place(at, index, self, call.signature.collective, call.nic_registered);
    if (place == PortKind::fifo) return;
    port.data = port.is_source ? buffer_address(call, place, self, piece) : nullptr;
  }

  LOCKSTEP_INLINE std::byte* buffer_address(const Binding& call, PortKind kind, Rank owner,
                                            const Piece& piece) const {
    const bool input = kind == PortKind::input;
    std::uintptr_t address =
        input ? reinterpret_cast<std::uintptr_t>(call.input) + piece.input.count
              : reinterpret_cast<std::uintptr_t>(call.output) + piece.output.count;
    if (owner != launch().context.rank) {
      address += (input ? call.input_shifts : call.output_shifts)[index(owner)];
    }
    return reinterpret_cast<std::byte*>(address);
  }

  /// Waits for room in a sink, or for a source's header if that is what orders its data.
  LOCKSTEP_INLINE bool await_turn(int index, int call) {
    PortState& port = now().ports[index];
    if (port.home == nullptr) return true;
    if (!port.is_source) return await_room(index, call, port.step);
    if (!port.ordered) return true;
    if (!await_header(index, call)) return false;
    block_.acquire();
    return true;
  }

  LOCKSTEP_INLINE bool await_room(int index, int call, std::uint64_t step) {
    PortState& port = now().ports[index];
    if (has_room(step, port.end.known_head)) return true;
    const bool fine = spin(index, call, [&] {
      port.end.known_head = block_.load_flag(port.end.head);
      return has_room(step, port.end.known_head);
    });
    port.home->known_head = port.end.known_head;
    return fine;
  }

  LOCKSTEP_INLINE bool await_header(int index, int call) {
    HeaderState state = HeaderState::pending;
    spin(index, call, [&] {
      state = check_header(block_, now().ports[index], launch().bindings[call].signature);
      return state != HeaderState::pending;
    });
    return state == HeaderState::expected;
  }

  template <typename Ready>
  LOCKSTEP_INLINE bool spin(int index, int call, Ready ready) {
    SpinWait<Block> spin_wait(block_);
    while (!ready()) {
      if (!spin_wait.should_check_abort()) continue;
      spin_wait.report(index, now().ports[index], call);
      if (spin_wait.aborted()) return false;
    }
    spin_wait.satisfied();
    return true;
  }

  static constexpr Bytes longest_move(const Cursor& at) {
    return least(at.loop().slice, at.loop().end - at.position());
  }

  LOCKSTEP_INLINE bool move_data(const Cursor& at, int call) {
    const Instruction instruction = at.instruction();
    const Protocol protocol = uniform(at.loop().protocol);
    if (protocol == Protocol::ll) stamp_old_slots(uniform(instruction.ports()));
    const Bytes longest = longest_move(at);
    if (uniform(longest == Bytes{})) return true;
    has_moved_data_ = true;
    const StepMoves work{now().ports,
                         uniform(instruction.moves),
                         uniform(instruction.sources),
                         uniform(instruction.sinks),
                         call,
                         uniform(static_cast<std::uint32_t>(longest.count)),
                         shared_.reducer};
    if (protocol == Protocol::ll) {
      // A small step is as long as its code, and only the folds of direct plans have many sources.
      return work.sources <= 2 ? Poller<Block, LlFormat<Block>, 2>::run(block_, work)
                               : Poller<Block, LlFormat<Block>>::run(block_, work);
    }
    if (protocol == Protocol::ll128) return Poller<Block, Ll128Format<Block>>::run(block_, work);
    if constexpr (requires { block_.move_simple(work); }) {
      block_.move_simple(work);
    } else {
      Streamer(block_, work).run();
    }
    return true;
  }

  LOCKSTEP_INLINE void stamp_old_slots(int ports) {
    const auto is_due = [&](const PortState& port) {
      return port.flagged && !port.is_source && stamps_whole_slot(Protocol::ll, port.step);
    };
    bool some = false;
    LOCKSTEP_NO_UNROLL
    for (int index = block_.thread() % block_.wave(); index < ports; index += block_.wave()) {
      some |= is_due(now().ports[index]);
    }
    if (!block_.any(some)) return;
    LOCKSTEP_NO_UNROLL
    for (int index = 0; index < ports; ++index) {
      if (is_due(now().ports[index])) LlFormat(block_).stamp_rest(now().ports[index]);
    }
  }

  /// Returns a source's slot, or publishes a sink's.
  LOCKSTEP_INLINE void close_port(const PortState& port, int call) {
    if (port.home == nullptr) return;
    if (port.is_source) {
      block_.store_flag(port.end.head, port.step + 1);
      return;
    }
    // What earlier launches wrote is out already, so a signal that opens a call needs no fence.
    if (port.ordered && has_moved_data_) block_.release();
    const SlotHeader header =
        SlotHeader::of({launch().bindings[call].signature, port.bytes}, port.step);
    LOCKSTEP_UNROLL
    for (int i = 0; i < SlotHeader::kWords; ++i) {
      block_.store_flag(&port.end.headers[slot_of(port.step)].words[i], header.words[i]);
    }
  }

  /// Threads that meet a mismatch only stop. One thread then looks for it, so none race to record.
  LOCKSTEP_INLINE void report_mismatch(int ports, int call) {
    ThreadBlockStatus& status = launch().context.thread_block_status[block_.id()];
    if (block_.load_flag(&launch().context.status->abort) != 0) return;
    LOCKSTEP_NO_UNROLL
    for (int index = 0; index < ports; ++index) {
      const PortState& port = now().ports[index];
      const Signature& ours = launch().bindings[call].signature;
      if (port.home == nullptr || !port.is_source) continue;
      if (check_header(block_, port, ours) != HeaderState::mismatched) continue;
      Mismatch& mismatch = status.mismatch;
      mismatch.peer = port.port.peer;
      mismatch.call = call;
      mismatch.step = port.step;
      mismatch.ours = {ours, port.bytes};
      mismatch.theirs = load_header(block_, port).label();
      block_.release();
      block_.store_flag(&status.mismatched, 1);
      block_.release();
      block_.store_flag(&launch().context.status->abort, 1);
      return;
    }
  }

  /// The caller may reuse its buffers when the kernel ends, so the proxy must have sent them.
  LOCKSTEP_INLINE void await_nic_reads() {
    const Program& program = shared_.program;
    const ThreadBlock thread_block = program.thread_blocks[block_.id()];
    for (std::uint32_t i = 0; i < thread_block.loops; ++i) {
      const Loop& loop = program.loops[thread_block.first_loop + i];
      const Binding& call = launch().bindings[loop.call];
      if (!may_bypass_fifo(loop, call.signature.collective, call.nic_registered)) continue;
      for (std::uint32_t j = 0; j < loop.instructions; ++j) {
        const Instruction& instruction = program.instructions[loop.first_instruction + j];
        bool fine = true;
        for_own(instruction.ports(), [&](int index) {
          PortState& port = now().ports[index];
          bind_port(port, instruction, index);
          if (port.home == nullptr || port.is_source || !port.end.proxied) return;
          port.step = port.end.step - 1;
          fine = fine && await_room(index, loop.call, port.step + kFifoSlots);
        });
        if (block_.barrier(!fine)) return;
      }
    }
  }

  LOCKSTEP_INLINE void post() {
    const Context& context = launch().context;
    Counters& counters = *context.counters;
    const std::uint64_t sequence = counters.sequence + 1;
    if (!context.has_proxy) {
      // In place of `finish`, which would make the kernel end a trip to the host later.
      counters.sequence = sequence;
      block_.store_flag(&context.status->finished, sequence - 1);
    }
    SpinWait<Block> spin_wait(block_);
    while (context.has_proxy && sequence > counters.known_taken + kPostSlots) {
      counters.known_taken = block_.load_flag(&context.status->taken);
      if (spin_wait.should_check_abort() && spin_wait.aborted()) return;
    }
    Post& post = context.status->posts[sequence % kPostSlots];
    block_.store_flag(&post.sequence, 0);
    block_.store_flag(&post.plan, launch().plan);
    block_.store_flag(&post.ticket, launch().ticket);
    block_.store_flag(&post.calls, launch().calls);
    LOCKSTEP_NO_UNROLL
    for (int i = 0; i < launch().calls; ++i) {
      const Binding& call = launch().bindings[i];
      block_.store_flag(&post.buffers[i].input, reinterpret_cast<std::uintptr_t>(call.input));
      block_.store_flag(&post.buffers[i].output, reinterpret_cast<std::uintptr_t>(call.output));
      block_.store_flag(&post.buffers[i].nic_registered, call.nic_registered);
    }
    // The watchdog alone reads a post long after it is written, and is not worth a fence's time.
    if (context.has_proxy) block_.release();
    block_.store_flag(&post.sequence, sequence);
  }

  LOCKSTEP_INLINE void finish() {
    Counters& counters = *launch().context.counters;
    const std::uint64_t sequence = counters.sequence + 1;
    const auto thread_blocks = static_cast<std::uint32_t>(launch().thread_blocks);
    if (thread_blocks > 1 && block_.count_up(&counters.thread_blocks_done) != thread_blocks) return;
    counters.thread_blocks_done = 0;
    counters.sequence = sequence;
    block_.store_flag(&launch().context.status->finished, sequence);
  }

  Block& block_;
  SharedMemory& shared_;
  int turn_ = 0;
  bool has_moved_data_ = false;
};

}  // namespace lockstep::kernels
