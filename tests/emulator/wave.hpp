// The state of a running kernel: its dispatch, its thread blocks, and their waves of 64 lanes.
#pragma once

#include <bit>
#include <cstring>
#include <deque>

#include "base/hash.hpp"
#include "tests/emulator/launch.hpp"
#include "tests/emulator/opcodes.hpp"
#include "tests/emulator/requests.hpp"
#include "tests/emulator/wave_clock.hpp"

namespace lockstep::emulator {

inline constexpr int kLanes = 64;

template <typename T>
using Lanes = std::array<T, kLanes>;

/// The unsigned integer that is as wide as T.
template <typename T>
using BitsOf =
    std::conditional_t<sizeof(T) == 8, u64, std::conditional_t<sizeof(T) == 4, u32, u16>>;

/// The source of all that is left to chance.
class Chance {
 public:
  explicit Chance(u64 seed) : state_(scramble(seed)) {}
  u32 below(u32 limit) {
    return static_cast<u32>(((state_ = scramble(state_ + 1)) >> 32U) * limit >> 32U);
  }

 private:
  u64 state_;
};

struct ThreadBlock;
struct Dispatch;

struct Wave {
  enum class State : std::uint8_t { running, stalled, asleep, at_barrier, ended };

  Wave(ThreadBlock& in, int number);

  /// Runs up to `most` instructions. Throws Failure, with the place, for a fault.
  void run(u32 most);
  /// Whether memory now differs from what it polled before it fell asleep.
  bool has_news() const;
  std::string describe() const;

  u64 pair(int first) const { return u64{scalars[first + 1]} << 32U | scalars[first]; }
  void set_pair(int first, u64 value) { std::memcpy(&scalars[first], &value, sizeof value); }
  u64 exec() const { return pair(kExec); }

  /// A scalar register or a constant, without its modifiers.
  template <typename T>
  T scalar(const Operand& operand) const {
    using Bits = BitsOf<T>;
    switch (operand.kind) {
      case Operand::Kind::scalar:
        return std::bit_cast<T>(
            static_cast<Bits>(sizeof(T) == 8 ? pair(operand.first) : scalars[operand.first]));
      case Operand::Kind::real:
        using Real =
            std::conditional_t<sizeof(T) == 8, f64, std::conditional_t<sizeof(T) == 4, f32, f16>>;
        return std::bit_cast<T>(static_cast<Real>(operand.real));
      case Operand::Kind::literal:
        // A literal has 32 bits, which are the high ones of a double.
        if constexpr (std::is_same_v<T, f64>) return std::bit_cast<T>(operand.value << 32U);
        if constexpr (std::is_same_v<T, i64>) return static_cast<i32>(operand.value);
        [[fallthrough]];
      default: return std::bit_cast<T>(static_cast<Bits>(operand.value));
    }
  }
  template <typename T>
  void set_scalar(const Operand& operand, T value) {
    std::memcpy(&scalars[operand.first], &value, sizeof value);
  }

  ThreadBlock& block;
  int number;
  State state = State::running;
  u64 pc;           ///< of the next instruction
  u64 last_pc = 0;  ///< of the one that runs, or ran last
  std::array<u32, kScalarRegisters> scalars{};
  bool scc = false;
  std::vector<Lanes<u32>> vectors;
  Requests requests;
  WaveClock clock;
  std::vector<std::pair<u64, Line>> polled;  ///< lines read with sc1 since it last woke or stored
  /// At an s_waitcnt it stalls until its stores land by chance, rather than make them land.
  bool is_patient = false;
  u32 slowness = 1;  ///< it runs in about one round of this many
};

struct ThreadBlock {
  ThreadBlock(Dispatch& in, int number);

  /// Lets the waves go on if all that have not ended are at the barrier.
  void try_to_leave_barrier();

  Dispatch& dispatch;
  int number;
  ComputeUnit unit;
  std::vector<std::byte> lds;
  std::deque<Wave> waves;
  u64 stores = 0;
  std::unordered_map<u64, Moment> scalar_lines;  ///< when each came into the scalar cache
};

struct Dispatch {
  /// With a meter, nothing is left to chance: every access takes effect when it is issued.
  Dispatch(KernelLaunch launched, Chance& by_chance, Meter* metered);

  /// Throws Failure unless all of the bytes lie in one allocation.
  const Allocation& allocation_of(u64 address, u64 bytes);

  KernelLaunch launch;
  Chance& chance;
  Meter* meter;
  struct alignas(kLineBytes) AlignedLine : Line {};
  std::vector<AlignedLine> arguments;
  std::deque<Allocation> allocations;  ///< those used so far
  std::vector<Cache> l2_caches;        ///< one for each die, which take thread blocks in turn
  std::deque<ThreadBlock> blocks;
  int live_waves = 0;
};

}  // namespace lockstep::emulator
