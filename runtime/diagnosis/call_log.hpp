// A rank's last calls, kept so that they can be compared with its peers' and written out.
#pragma once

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
};

/// What all ranks must agree on, apart from where a registered call's buffers lie.
kernels::Signature signature_of(const Call& call);

/// On the wire, a collective's signature also has the low bits of its ordinal, above those of
/// `detail`. So no rank takes the steps of a like call that came before or after.
inline constexpr std::uint32_t kStampUnit = 1U << 24U;

constexpr void stamp(kernels::Signature& call, std::uint64_t ordinal) {
  call.detail += static_cast<std::uint32_t>(ordinal) * kStampUnit;
}
constexpr std::uint32_t stamp_of(const kernels::Signature& call) {
  return call.detail / kStampUnit;
}
constexpr std::uint32_t detail_of(const kernels::Signature& call) {
  return call.detail % kStampUnit;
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
  std::uint64_t add(const Call& call, const kernels::Signature& signature);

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
  void append(const CallRecord& record) { records_[appended_++ % records_.size()] = record; }

  int ranks_;
  mutable std::mutex mutex_;
  std::vector<CallRecord> records_;  ///< a ring
  std::uint64_t appended_ = 0;
  std::uint64_t calls_ = 0;
  std::uint64_t collectives_ = 0;
  std::vector<std::uint64_t> sent_;  ///< by peer
  std::vector<std::uint64_t> received_;
};

}  // namespace lockstep::runtime
