#include "runtime/recorder/flight_recorder.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "model/workload/workload.hpp"
#include "runtime/recorder/dump_file.hpp"

namespace lockstep::runtime {
namespace {

/// A rank that says nothing for this long counts as stopped.
constexpr std::chrono::milliseconds kRecordTime{1500};
/// On each side of its current call, a rank tells `lockstep status` of so many.
constexpr std::ptrdiff_t kCallsInStatus = 128;

FlightRecord::Whereabouts whereabouts_after(Answer::Kind kind) {
  if (kind == Answer::Kind::silent) return FlightRecord::Whereabouts::silent;
  return kind == Answer::Kind::gone ? FlightRecord::Whereabouts::gone
                                    : FlightRecord::Whereabouts::closed;
}

}  // namespace

FlightRecorder::FlightRecorder(Surroundings surroundings) : around_(std::move(surroundings)) {
  try {
    server_.emplace(around_.job, around_.mesh.rank(),
                    [this](std::chrono::milliseconds watch, const std::stop_token& stop) {
                      return survey(watch, stop);
                    });
  } catch (const Failure& failure) {
    around_.log.warn("{}", failure.what());
  }
  around_.mesh.serve(Service::flight_record,
                     [this](Rank, std::string_view question) { return answer(question); });
}

FlightRecorder::~FlightRecorder() { around_.mesh.serve(Service::flight_record, nullptr); }

void FlightRecorder::note_failure(std::string verdict) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::move(verdict);
}

FlightRecord FlightRecorder::blank_record(Rank rank) const {
  return {.job = around_.job,
          .rank = rank,
          .ranks = around_.mesh.ranks(),
          .host = std::string(around_.mesh.member(rank).host.text())};
}

FlightRecord FlightRecorder::record() const {
  around_.observer.look();
  LaunchObserver::Waiting waiting = around_.observer.waiting();
  FlightRecord own = blank_record(around_.mesh.rank());
  own.process = getpid();
  own.calls = around_.calls.last(std::numeric_limits<std::size_t>::max());
  own.collectives = around_.calls.collectives();
  own.taken = wall_time();
  own.awaited = std::move(waiting.awaited);
  own.stalled = waiting.stalled;
  const bool may_have_ended =
      !around_.observer.sees_ends() && (own.awaited.empty() || waiting.for_signal);
  for (CallRecord& call : own.calls) {
    CallProgress& progress = call.progress;
    if (may_have_ended && progress.way != CallProgress::Way::direct &&
        progress.state == CallProgress::State::running) {
      progress.state = CallProgress::State::launched;
    }
  }
  if (waiting.for_signal) own.calls.push_back(*waiting.for_signal);
  const std::scoped_lock lock(mutex_);
  own.failure = failure_;
  return own;
}

void FlightRecorder::dump() const {
  if (around_.dump_prefix.empty()) return;
  try {
    write_file(
        fmt::format("{}-{}-rank{}.workload", around_.dump_prefix, around_.job, around_.mesh.rank()),
        workload_text(around_.calls.as_workload()) + record_text(record()));
  } catch (const BadInput& error) {
    around_.log.announce(LogLevel::error, error.what(), "LOCKSTEP_DUMP_FILE");
  }
}

/// The question is how long to watch, or 0 for the record.
Packet FlightRecorder::answer(std::string_view question) const {
  if (const auto watch = unpack<std::chrono::milliseconds>(question); watch.count() > 0) {
    around_.observer.look_closely_for(watch);
    return {};
  }
  FlightRecord own = record();
  const std::ptrdiff_t current = own.calls.empty() ? 0 : own.current_call() - own.calls.data();
  own.calls.resize(std::min(std::ssize(own.calls), current + kCallsInStatus));
  own.calls.erase(own.calls.begin(),
                  own.calls.begin() + std::max<std::ptrdiff_t>(current - kCallsInStatus, 0));
  return own.packed();
}

Packet FlightRecorder::survey(std::chrono::milliseconds watch, const std::stop_token& stop) const {
  Mesh& mesh = around_.mesh;
  const auto ask_everyone = [&](std::chrono::milliseconds question,
                                std::chrono::milliseconds limit) {
    std::vector<Mesh::Question> questions(mesh.ranks());
    for (int rank = 0; rank < mesh.ranks(); ++rank) questions[rank] = {Rank{rank}, pack(question)};
    return mesh.ask_all(Service::flight_record, questions, {limit, stop});
  };
  if (watch.count() > 0) {
    // They go on a little longer, so that their latest calls are all timed when they are asked.
    ask_everyone(watch + kRecordTime, {});
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any().wait_for(lock, stop, watch, [] { return false; });
  }
  std::vector<Packet> records;
  for (Answer& answer : ask_everyone({}, kRecordTime)) {
    FlightRecord absent = blank_record(Rank{static_cast<int>(records.size())});
    absent.whereabouts = whereabouts_after(answer.kind);
    records.push_back(answer.given() ? std::move(answer.body) : absent.packed());
  }
  return pack(records);
}

JobRecords ask_status(const LocalJob& job, std::chrono::milliseconds watch) {
  JobRecords records;
  if (const std::optional<Packet> answer = ask_local_job(job, watch)) {
    for (const Packet& record : unpack<std::vector<Packet>>(*answer)) {
      records.push_back(FlightRecord::unpacked(record));
    }
  }
  return records;
}

}  // namespace lockstep::runtime
