#include "runtime/diagnosis/call_log.hpp"

#include <algorithm>
#include <numeric>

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

std::uint64_t CallLog::add(const Call& call, const kernels::Signature& signature,
                           CallProgress::Way way) {
  using State = CallProgress::State;
  CallProgress progress{.state = way == CallProgress::Way::graph ? State::captured : State::queued,
                        .way = way,
                        .issued = wall_time()};
  if (way == CallProgress::Way::direct) {
    progress.state = State::running;
    progress.precise = true;
    progress.started = progress.issued;
  }
  const std::scoped_lock lock(mutex_);
  CallRecord record{.number = ++calls_,
                    .signature = signature,
                    .bytes = nominal_bytes(call, ranks_),
                    .progress = progress};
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

std::uint64_t CallLog::position_of(std::uint64_t number) {
  std::uint64_t low = oldest();
  for (std::uint64_t high = appended_; low < high;) {
    const std::uint64_t middle = std::midpoint(low, high);
    if (at(middle).number < number) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

void CallLog::start(std::uint64_t number, std::uint64_t launch, Instant when, bool precise) {
  const std::scoped_lock lock(mutex_);
  for (std::uint64_t i = position_of(number); i < appended_ && at(i).number == number; ++i) {
    CallProgress& progress = at(i).progress;
    if (progress.way == CallProgress::Way::direct) continue;
    const bool goes_on = progress.way == CallProgress::Way::stream && progress.launch != 0;
    progress.state = CallProgress::State::running;
    progress.ended = {};
    if (goes_on) continue;  // a call may take several launches
    progress.launch = launch;
    progress.started = when;
    progress.precise = precise;
  }
}

void CallLog::end(std::uint64_t number, Instant when) {
  const std::scoped_lock lock(mutex_);
  for (std::uint64_t i = position_of(number); i < appended_ && at(i).number == number; ++i) {
    CallProgress& progress = at(i).progress;
    if (progress.way == CallProgress::Way::direct) continue;
    progress.state = CallProgress::State::done;
    progress.ended = when;
  }
}

void CallLog::end_before(std::uint64_t number, CallProgress::Way way, Instant when) {
  const std::scoped_lock lock(mutex_);
  std::uint64_t& next = ended_.at(static_cast<std::size_t>(way));
  for (next = std::max(next, oldest()); next < appended_ && at(next).number < number; ++next) {
    CallProgress& progress = at(next).progress;
    if (progress.way != way || progress.state == CallProgress::State::done) continue;
    progress.state = CallProgress::State::done;
    progress.ended = when;
  }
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
