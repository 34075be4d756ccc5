#include "runtime/recorder/flight_record.hpp"

#include <algorithm>

namespace lockstep::runtime {

const CallRecord* FlightRecord::current_call() const {
  using State = CallProgress::State;
  for (const State state : {State::running, State::queued}) {
    const auto found =
        std::ranges::find(calls, state, [](const CallRecord& call) { return call.progress.state; });
    if (found != calls.end()) return &*found;
  }
  const auto latest = std::ranges::max_element(calls, {}, [](const CallRecord& call) {
    return std::tuple(call.progress.started, call.progress.launch, call.number);
  });
  return latest != calls.end() ? &*latest : nullptr;
}

Packet FlightRecord::packed() const {
  return pack(job, rank, ranks, whereabouts, host, process, taken, collectives, awaited, stalled,
              failure, calls);
}

FlightRecord FlightRecord::unpacked(std::string_view packet) {
  Unpacker fields(packet);
  return {fields.take<std::uint64_t>(),
          fields.take<Rank>(),
          fields.take<int>(),
          fields.take<Whereabouts>(),
          fields.take<std::string>(),
          fields.take<int>(),
          fields.take<Instant>(),
          fields.take<std::uint64_t>(),
          fields.take<std::vector<Rank>>(),
          fields.take<std::chrono::microseconds>(),
          fields.take<std::string>(),
          fields.take<std::vector<CallRecord>>()};
}

}  // namespace lockstep::runtime
