// A rank's last calls, kept so that they can be compared with its peers' and written out.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "kernels/endpoint.hpp"
#include "model/plan/call.hpp"

namespace lockstep {
struct Workload;
}

namespace lockstep::runtime {

/// By the host's wall clock. Instant{} stands for one that is not known.
using Instant = std::chrono::sys_time<std::chrono::microseconds>;

inline Instant wall_time() {
  return std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
}

/// How far a call has got. For one in a graph, it tells of the latest replay.
struct CallProgress {
  /// `launched` has started and waits for nobody, on a device that does not say when it ends.
  enum class State : std::uint8_t { captured, queued, running, launched, done };
  /// A `direct` call runs on the caller's thread, as on the CPU's null stream.
  enum class Way : std::uint8_t { direct, stream, graph };

  State state = State::queued;
  Way way = Way::direct;
  bool precise = false;      ///< `started` is right to 2 ms at worst
  std::uint64_t launch = 0;  ///< among this rank's, unless it is direct
  Instant issued;
  Instant started;
  Instant ended;
};

/// A collective, or one message of a point-to-point call. An all-to-all-v has both.
struct CallRecord {
  enum class Role : std::uint8_t { collective, send, receive, wait_for_signal };

  std::uint64_t number = 0;  ///< among this rank's calls, from 1
  /// Among the collectives, or among the messages to or from `peer`, from 1; 0 if not known.
  std::uint64_t ordinal = 0;
  kernels::Signature signature;
  Role role = Role::collective;
  Rank peer{};
  Bytes bytes;  ///< as nominal_bytes counts them
  CallProgress progress;
};

/// What all ranks must agree on, apart from where a registered call's buffers lie.
kernels::Signature signature_of(const Call& call);

/// On the wire, a collective's signature also has the low bits of its ordinal, above those of
/// `detail`. So no rank takes the steps of a like call that came before or after.
inline constexpr std::uint32_t kStampUnit = 1U << 24U;

/// The bit below them says that a call which a schedule may run is in place.
inline constexpr std::uint32_t kInPlaceMark = kStampUnit / 2;

constexpr void stamp(kernels::Signature& call, std::uint64_t ordinal) {
  call.detail += static_cast<std::uint32_t>(ordinal) * kStampUnit;
}
constexpr std::uint32_t stamp_of(const kernels::Signature& call) {
  return call.detail / kStampUnit;
}
constexpr std::uint32_t detail_of(const kernels::Signature& call) {
  return call.detail % kInPlaceMark;
}

/// "allreduce of 1024 float, sum"
std::string describe(const kernels::Signature& call);
/// "call 5 (allreduce of 1024 float, sum)"
std::string describe(const CallRecord& call);

/// Whether `theirs`, from rank `peer`, is the other side of `ours`, from rank `self`.
bool are_counterparts(Rank self, const CallRecord& ours, Rank peer, const CallRecord& theirs);

/// Any thread may call any member. Adding allocates nothing.
class CallLog {
 public:
  explicit CallLog(int ranks);

  /// Returns the call's number.
  std::uint64_t add(const Call& call, const kernels::Signature& signature, CallProgress::Way way);

  // These record the progress of calls, by their numbers. Direct calls start as they are added.

  void start(std::uint64_t number, std::uint64_t launch, Instant when, bool precise);
  void end(std::uint64_t number, Instant when);
  /// Ends all that came before `number` and go that way.
  void end_before(std::uint64_t number, CallProgress::Way way, Instant when);

  std::uint64_t collectives() const;
  /// The last `most` records, oldest first.
  std::vector<CallRecord> last(std::size_t most) const;
  /// The record of what call `number` sends to `peer`, or receives from it.
  std::optional<CallRecord> find(std::uint64_t number, Rank peer, bool sends) const;
  /// The other sides of rank `peer`'s records, as far as they are here.
  std::vector<CallRecord> counterparts(Rank self, Rank peer,
                                       const std::vector<CallRecord>& theirs) const;

  /// For `lockstep replay`, in which all ranks do alike: a send becomes one by each to the next.
  Workload as_workload() const;

 private:
  CallRecord& at(std::uint64_t position) { return records_[position % records_.size()]; }
  void append(const CallRecord& record) { at(appended_++) = record; }
  std::uint64_t oldest() const {
    return appended_ - std::min<std::uint64_t>(appended_, records_.size());
  }
  /// Of the first record whose number is not lower.
  std::uint64_t position_of(std::uint64_t number);

  int ranks_;
  mutable std::mutex mutex_;
  std::vector<CallRecord> records_;  ///< a ring
  std::uint64_t appended_ = 0;
  std::array<std::uint64_t, 2> ended_{};  ///< how far `end_before` has got: direct, and on streams
  std::uint64_t calls_ = 0;
  std::uint64_t collectives_ = 0;
  std::vector<std::uint64_t> sent_;  ///< by peer
  std::vector<std::uint64_t> received_;
};

}  // namespace lockstep::runtime
