// The kernel's arguments. Every pointer is an address on the device that runs the kernel.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/endpoint.hpp"
#include "kernels/status.hpp"
#include "model/plan/cursor.hpp"

namespace lockstep::kernels {

/// Bits of Binding::nic_registered.
inline constexpr std::uint8_t kInputOnNic = 1;
inline constexpr std::uint8_t kOutputOnNic = 2;

/// The widest thread block that the GPU kernels are compiled for.
inline constexpr int kMaxThreads = 512;

/// What a plan leaves open about one of its calls.
struct Binding {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  /// For a registered call, tables by rank: rank r's input is mapped at input + input_shifts[r].
  /// One table serves a window for its whole life.
  const std::int64_t* input_shifts = nullptr;
  const std::int64_t* output_shifts = nullptr;
  Signature signature;
  /// A pre-multiplied sum's factor: one element in the low bytes, or the address of one.
  std::uint64_t scalar = 0;
  bool scalar_is_address = false;
  /// The buffers that the proxy reaches by itself; see payload_place.
  std::uint8_t nic_registered = 0;
};

/// A communicator's counters, in device memory that starts as zeros.
struct Counters {
  std::uint64_t sequence;            ///< launches before the next one to post
  std::uint64_t known_taken;         ///< the last reading of Status::taken
  std::uint32_t thread_blocks_done;  ///< of the running launch
};

/// The same for all launches of a communicator, which must run one after another.
struct Context {
  Counters* counters = nullptr;
  Status* status = nullptr;
  ThreadBlockStatus* thread_block_status =
      nullptr;  ///< one for each thread block of the widest launch
  Rank rank{};
  std::int32_t ranks = 1;
  std::uint32_t ll128_line = 0;  ///< Capabilities::ll128_line
  bool fp8_fnuz = false;
  /// A launch waits for Status::taken rather than overwrite a post that has not been read.
  bool has_proxy = false;
};

/// A rank's one-sided dealings with one peer, counted over the communicator's life. They are kept
/// on the device so that a graph's replays go on counting.
struct Account {
  std::uint64_t received;  ///< the peer writes it
  std::uint64_t sent;
  std::uint64_t awaited;
};

/// The part of a one_sided::Round that follows its copies.
struct Signals {
  struct Raise {
    std::uint64_t* counter;  ///< the peer's Account::received for this rank
    Rank peer;
    std::uint64_t signals;
  };
  struct Await {
    Rank peer;
    std::uint64_t signals;
  };

  Account* accounts;             ///< by peer, in uncached memory
  const std::uint64_t* proxied;  ///< by peer: the signals that came through the proxy
  std::uint64_t* abandoned;      ///< becomes 1 when an abort ends a wait
  std::uint64_t* doorbell;       ///< the batch that the proxy is to deliver; it writes 0 back
  std::uint64_t batch;           ///< 0 for none
  bool flushes;
  std::int32_t raises;
  std::int32_t waits;
  Raise raise[kMaxPorts];
  Await await[kMaxPorts];
};

struct Launch {
  Context context;
  Program program{};
  Endpoint* const* endpoints = nullptr;  ///< one for each of Plan::ports; null for a buffer
  std::uint64_t plan = 0;                ///< the runtime's name for the plan, which gets posted
  std::uint64_t ticket = 0;              ///< its name for this launch, likewise; replays repeat it
  std::int32_t thread_blocks = 0;        ///< at least 1
  std::int32_t threads = 1;              ///< of each thread block on a GPU: Capabilities::threads
  std::int32_t calls = 0;  ///< with none, one thread block does `signals`, and posts nothing
  /// If the plan's records and `endpoints` lie together from `program.thread_blocks` on, on a
  /// pack's boundary: the packs that they take. Otherwise 0. Such a plan is fetched in one go.
  std::uint32_t plan_packs = 0;
  union {
    Binding bindings[kMaxBindings]{};
    Signals signals;
  };
};

static_assert(sizeof(Launch) <= 4096, "HIP and CUDA pass at most 4 KiB of arguments");

constexpr bool may_bypass_fifo(const Loop& loop, Collective collective,
                               std::uint8_t nic_registered) {
  return loop.offloaded ||
         (nic_registered != 0 && loop.protocol == Protocol::simple && !reduces(collective));
}

/// Where the payload of a proxied FIFO port lies in the cursor's step: in the slot, or, for a plain
/// Simple copy from a NIC-registered buffer, in that buffer at the piece's offset. The kernel then
/// moves only the header, and does not end before the head has passed the step. What a rank
/// receives bypasses the slot only in an offloaded loop, since the sender must know where to put
/// it.
constexpr PortKind payload_place(const Cursor& at, int port, Rank self, Collective collective,
                                 std::uint8_t nic_registered) {
  const Instruction& instruction = at.instruction();
  if (!may_bypass_fifo(at.loop(), collective, nic_registered) || instruction.sources != 1)
    return PortKind::fifo;
  if (at.loop().offloaded) {
    nic_registered |= kOutputOnNic;
  } else if (instruction.is_source(port)) {
    return PortKind::fifo;
  }
  const int first = instruction.move_of(port) * instruction.ports_per_move();
  for (int other = first; other < first + instruction.ports_per_move(); ++other) {
    const Port& buffer = at.port(other);
    if (buffer.peer != self) continue;
    if (buffer.kind == PortKind::input && (nic_registered & kInputOnNic) != 0)
      return PortKind::input;
    if (buffer.kind == PortKind::output && (nic_registered & kOutputOnNic) != 0)
      return PortKind::output;
  }
  return PortKind::fifo;
}

}  // namespace lockstep::kernels
