// What a rank asks for, and the way chosen to do it.
#pragma once

#include <optional>
#include <vector>

#include "model/kinds.hpp"

namespace lockstep {

struct Schedule;

struct Choice {
  Algorithm algorithm = Algorithm::ring;
  Protocol protocol = Protocol::simple;
  int channels = 0;  ///< 0 leaves it to the planner
  Variant variant = Variant::none;
  /// The plan stands for NCCL's NVLS, in which the NVSwitch reduces. It can only be simulated.
  bool in_switch = false;
  const Schedule* schedule = nullptr;  ///< for Algorithm::schedule

  friend bool operator==(const Choice&, const Choice&) = default;
};

/// One send or receive of a point-to-point call.
struct Message {
  Rank peer{};
  Bytes offset;  ///< into the call's input for a send, into its output for a receive
  Bytes bytes;
  std::optional<Choice> choice;  ///< replaces the call's; both ends must have the same one

  friend bool operator==(const Message&, const Message&) = default;
};

/// Whether a call's buffers overlay each other. Algorithms are right either way, so it is stated
/// only for the sake of schedules from files.
enum class InPlace : std::uint8_t { either, no, yes };

struct Call {
  Collective collective = Collective::allreduce;
  /// Elements, as the nccl function counts them: one rank's block where each rank has a block.
  std::uint64_t count = 0;
  DataType type = DataType::float32;
  Operator op = Operator::sum;
  Rank root{};
  /// Both buffers lie in symmetric windows, at the same offsets on every rank.
  bool registered = false;
  /// A point-to-point call has these in place of a count. ncclSend is a call with one send.
  std::vector<Message> sends;
  std::vector<Message> receives;
  /// Its messages share memory with a collective of its group, so they cannot run beside those.
  bool follows_collectives = false;
  InPlace in_place = InPlace::either;

  friend bool operator==(const Call&, const Call&) = default;
};

/// Whether ranks may name different types for the same bytes. An all-gather and an all-to-all only
/// move bytes too, but RCCL's thresholds for them depend on the type.
constexpr bool moves_plain_bytes(Collective c) {
  return is_point_to_point(c) || (has_root(c) && !reduces(c));
}

/// Makes such a call count bytes, so that it is the same on all ranks.
inline void forget_type(Call& call) {
  if (!moves_plain_bytes(call.collective)) return;
  call.count *= size_of(call.type).count;
  call.type = DataType::uint8;
}

/// The size that nccl-tests prints and thresholds compare: the total where each rank has a block.
/// For a point-to-point call, the larger of what this rank sends and receives.
Bytes nominal_bytes(const Call& call, int ranks);

/// How much of each buffer `rank` must provide.
Bytes input_bytes(const Call& call, int ranks, Rank rank);
Bytes output_bytes(const Call& call, int ranks, Rank rank);

/// Where each buffer starts in the one allocation of an in-place call.
struct Overlay {
  Bytes input;
  Bytes output;
};

/// Empty for the collectives that cannot run in place: all-to-all and point-to-point.
std::optional<Overlay> in_place_overlay(const Call& call, Rank rank);

/// The call that a benchmark of `size` bytes makes on `rank`, rounded down to whole elements and
/// blocks. sendrecv passes a message to the next rank. alltoallv sends messages of a half, one and
/// one and a half times the even share.
Call benchmark_call(Collective collective, Bytes size, DataType type, int ranks, Rank rank);

/// nccl-tests' ratio of bus bandwidth to algorithm bandwidth.
double bus_factor(Collective collective, int ranks);

}  // namespace lockstep
