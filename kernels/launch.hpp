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
/// NVIDIA has no scalar registers, so each thread needs all 255 of its own. A wider launch is
/// narrowed to this.
inline constexpr int kMaxNvidiaThreads = 256;

/// What a plan leaves open about one of its calls.
struct Binding {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  /// For a registered call, tables by rank: rank r's input is mapped at input + input_shifts[r].
  /// One table serves a window for its whole life.
  const std::int64_t* input_shifts = nullptr;
  const std::int64_t* output_shifts = nullptr;
  Signature signature;
  /// If not null, it is laid out like the output, and folded into each result that goes there.
  const std::byte* bias = nullptr;
  /// A pre-multiplied sum's factor: one element in the low bytes, or the address of one.
  std::uint64_t scalar = 0;
  bool scalar_is_address = false;
  /// The buffers that the proxy reaches by itself; see payload_place.
  std::uint8_t nic_registered = 0;
  /// DevicePlan sets it: a step with more sources than this needs the general form. See
  /// buffers.hpp.
  std::uint8_t plain_sources = 0;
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

/// A plan as the interpreter reads it: an image for each thread block, all of one layout, so that a
/// thread block fetches its own at once. kernels/plan_image.hpp makes them.
struct PlanImages {
  const std::byte* first = nullptr;
  const Rank* order_table = nullptr;
  std::uint32_t stride = 0;
  /// An image starts with its ThreadBlock and its Loops. These are the offsets of what follows.
  std::uint32_t instructions = 0;
  std::uint32_t ports = 0;
  std::uint32_t port_count = 0;
};

/// The kernels, as X(name). Their symbols are lockstep_NAME.
///   run, run_group  the interpreter, for up to kFewBindings calls and for more
///   signals         the end of a round of one-sided calls
///   short_*         a plan that has been lowered (model/plan/lowering.hpp). The `general` ones
///   take any
///                   count, alignment and operator, and a bias. The others have no code for those.
// clang-format off
#define LOCKSTEP_KERNELS(X)                 \
  X(run) X(run_group) X(signals)            \
  X(short_ll) X(short_ll_general)           \
  X(short_ll128) X(short_ll128_general)     \
  X(short_simple) X(short_simple_general)   \
  X(short_windows) X(short_windows_general)
// clang-format on

#define LOCKSTEP_ENUMERATOR(name) name,
enum class Kernel : std::uint8_t { LOCKSTEP_KERNELS(LOCKSTEP_ENUMERATOR) };
#undef LOCKSTEP_ENUMERATOR

#define LOCKSTEP_SYMBOL(name) "lockstep_" #name,
inline constexpr const char* kKernelSymbols[]{LOCKSTEP_KERNELS(LOCKSTEP_SYMBOL)};
#undef LOCKSTEP_SYMBOL

constexpr bool is_short(Kernel kernel) { return kernel >= Kernel::short_ll; }
constexpr bool is_general(Kernel kernel) {
  return is_short(kernel) && static_cast<int>(kernel) % 2 == 0;
}
/// Of a short kernel.
constexpr Kernel general_form(Kernel kernel) {
  return is_general(kernel) ? kernel : static_cast<Kernel>(static_cast<int>(kernel) + 1);
}

inline constexpr int kFewBindings = 2;

struct ShortWork : ShortShape {
  Endpoint* ends;  ///< the first channel's row of the table
};

struct Launch {
  Context context;
  std::uint64_t plan = 0;          ///< the runtime's name for the plan, which gets posted
  std::uint64_t ticket = 0;        ///< its name for this launch, likewise; replays repeat it
  std::int32_t thread_blocks = 0;  ///< at least 1
  std::int32_t threads = 1;        ///< of each thread block on a GPU
  std::int32_t calls = 0;
  Kernel kernel = Kernel::run;
  PlanImages images;
  ShortWork shapes[kFewBindings]{};  ///< as in ShortPlan
  union {
    Binding bindings[kMaxBindings]{};
    Signals signals;
  };
};

static_assert(sizeof(Launch) <= 4096, "HIP and CUDA pass at most 4 KiB of arguments");

/// How much of a Launch a kernel takes. The rest is not sent to the GPU.
constexpr std::size_t argument_bytes(Kernel kernel) {
  const bool takes_all = kernel == Kernel::run_group || kernel == Kernel::signals;
  return sizeof(Launch) - (takes_all ? 0 : (kMaxBindings - kFewBindings) * sizeof(Binding));
}

constexpr bool may_bypass_fifo(const Loop& loop, Collective collective,
                               std::uint8_t nic_registered) {
  return loop.offloaded || (nic_registered != 0 && loop.protocol == Protocol::simple &&
                            !reduces(collective) && !loop.wide);
}

/// Where the payload of a proxied FIFO port lies in the cursor's step: in the slot, or, for a plain
/// Simple copy from a NIC-registered buffer, in that buffer at the piece's offset. The kernel then
/// moves only the header, and does not end before the head has passed the step. What a rank
/// receives bypasses the slot only in an offloaded loop, since the sender must know where to put
/// it.
constexpr PortKind payload_place(const Loop& loop, const Instruction& instruction, bool is_source,
                                 std::uint8_t own_buffers, Collective collective,
                                 std::uint8_t nic_registered) {
  if (!may_bypass_fifo(loop, collective, nic_registered) || instruction.sources != 1 ||
      (is_source && !loop.offloaded)) {
    return PortKind::fifo;
  }
  const int reached = own_buffers & (nic_registered | (loop.offloaded ? kOutputOnNic : 0));
  if ((reached & kInputOnNic) != 0) return PortKind::input;
  return reached != 0 ? PortKind::output : PortKind::fifo;
}

/// Which of this rank's buffers are among a move's ports, in the bits of Binding::nic_registered.
constexpr std::uint8_t own_buffers_of(const Instruction& instruction, const Port* ports, int move,
                                      Rank self) {
  std::uint8_t buffers = 0;
  for (int i = 0; i < instruction.ports_per_move(); ++i) {
    const Port& port = ports[move * instruction.ports_per_move() + i];
    if (port.peer != self || port.kind == PortKind::fifo) continue;
    buffers |= port.kind == PortKind::input ? kInputOnNic : kOutputOnNic;
  }
  return buffers;
}

constexpr PortKind payload_place(const Cursor& at, int port, Rank self, Collective collective,
                                 std::uint8_t nic_registered) {
  const Instruction& instruction = at.instruction();
  return payload_place(at.loop(), instruction, instruction.is_source(port),
                       own_buffers_of(instruction, &at.port(0), instruction.move_of(port), self),
                       collective, nic_registered);
}

}  // namespace lockstep::kernels
