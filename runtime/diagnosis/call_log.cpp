#include "runtime/diagnosis/call_log.hpp"

#include <algorithm>

#include "model/machine/topology.hpp"
#include "model/names.hpp"
#include "model/workload/workload.hpp"

namespace lockstep::runtime {
namespace {

constexpr std::size_t kKeptRecords = 4096;

static_assert(kMaxRanks <= kStampUnit, "a root must fit under the stamp");

}  // namespace

kernels::Signature signature_of(const Call& call) {
  const std::uint64_t count = call.collective == Collective::sendrecv
                                  ? nominal_bytes(call, 1) / size_of(call.type)
                                  : call.count;
  return {count, static_cast<std::uint32_t>(call.root), call.collective, call.type, call.op};
}

std::string describe(const kernels::Signature& call) {
  if (call.collective == Collective::alltoallv) return fmt::format("alltoallv of {}", call.type);
  std::string text = fmt::format("{} of {} {}", call.collective, call.count, call.type);
  if (reduces(call.collective)) text += fmt::format(", {}", call.op);
  if (has_root(call.collective)) text += fmt::format(", root {}", detail_of(call));
  return text;
}

std::string describe(const CallRecord& call) {
  if (call.role == CallRecord::Role::wait_for_signal) {
    return fmt::format("ncclWaitSignal (for signal number {})", call.number);
  }
  const kernels::Signature& signature = call.signature;
  if (call.role == CallRecord::Role::collective || signature.collective != Collective::sendrecv) {
    return fmt::format("call {} ({})", call.number, describe(signature));
  }
  return fmt::format("call {} ({} of {} {})", call.number,
                     call.role == CallRecord::Role::send ? "send" : "receive", signature.count,
                     signature.type);
}

bool are_counterparts(Rank self, const CallRecord& ours, Rank peer, const CallRecord& theirs) {
  if (ours.ordinal == 0 || ours.ordinal != theirs.ordinal) return false;
  if (ours.role == CallRecord::Role::collective || theirs.role == CallRecord::Role::collective) {
    return ours.role == theirs.role;
  }
  return ours.role != theirs.role && ours.peer == peer && theirs.peer == self;
}

CallLog::CallLog(int ranks)
    : ranks_(ranks),
      records_(kKeptRecords + std::size_t{4} * ranks),
      sent_(ranks),
      received_(ranks) {}

std::uint64_t CallLog::add(const Call& call, const kernels::Signature& signature) {
  const std::scoped_lock lock(mutex_);
  CallRecord record{
      .number = ++calls_, .signature = signature, .bytes = nominal_bytes(call, ranks_)};
  if (call.collective != Collective::sendrecv) {
    record.ordinal = ++collectives_;
    append(record);
  }
  for (const bool sends : {true, false}) {
    for (const Message& message : sends ? call.sends : call.receives) {
      if (message.bytes == 0_B) continue;  // plans leave these out, so they need no partner
      record.role = sends ? CallRecord::Role::send : CallRecord::Role::receive;
      record.peer = message.peer;
      record.ordinal = ++(sends ? sent_ : received_)[index(message.peer)];
      record.signature.count = message.bytes / size_of(call.type);
      record.bytes = message.bytes;
      append(record);
    }
  }
  return calls_;
}

std::uint64_t CallLog::collectives() const {
  const std::scoped_lock lock(mutex_);
  return collectives_;
}

std::vector<CallRecord> CallLog::last(std::size_t most) const {
  const std::scoped_lock lock(mutex_);
  std::vector<CallRecord> records;
  for (auto i = appended_ - std::min({appended_, most, records_.size()}); i < appended_; ++i) {
    records.push_back(records_[i % records_.size()]);
  }
  return records;
}

std::optional<CallRecord> CallLog::find(std::uint64_t number, Rank peer, bool sends) const {
  const CallRecord::Role role = sends ? CallRecord::Role::send : CallRecord::Role::receive;
  const std::scoped_lock lock(mutex_);
  std::optional<CallRecord> collective;
  for (const CallRecord& record : records_) {
    if (record.number != number) continue;
    if (record.role == role && record.peer == peer) return record;
    if (record.role == CallRecord::Role::collective) collective = record;
  }
  return collective;
}

std::vector<CallRecord> CallLog::counterparts(Rank self, Rank peer,
                                              const std::vector<CallRecord>& theirs) const {
  const std::scoped_lock lock(mutex_);
  std::vector<CallRecord> found;
  for (const CallRecord& other : theirs) {
    const auto ours = std::ranges::find_if(records_, [&](const CallRecord& record) {
      return are_counterparts(self, record, peer, other);
    });
    if (ours != records_.end()) found.push_back(*ours);
  }
  return found;
}

Workload CallLog::as_workload() const {
  Workload workload{.ranks = ranks_};
  for (const CallRecord& record : last(records_.size())) {
    const kernels::Signature& call = record.signature;
    const bool is_send =
        call.collective == Collective::sendrecv && record.role == CallRecord::Role::send;
    if (record.role != CallRecord::Role::collective && !is_send) continue;
    workload.operations.push_back({.collective = call.collective,
                                   .bytes = record.bytes,
                                   .type = call.type,
                                   .root = Rank(has_root(call.collective) ? call.detail : 0)});
  }
  return workload;
}

}  // namespace lockstep::runtime
