#include "sweep/simulated_call.hpp"

#include <memory>

#include "backend/sim/adaptation.hpp"
#include "backend/sim/engines.hpp"
#include "model/cost/overlap.hpp"
#include "runtime/bootstrap/packet.hpp"

namespace lockstep::sweep {

std::string SimulatedCall::packed() const {
  std::string packet = runtime::pack(bytes, choice, time, method, settled, in_place, without_waves,
                                     range, unfitted, overlapped, links.size());
  for (const auto& [kind, traffic, count, mean, peak, busiest] : links) {
    packet += runtime::pack(kind, traffic, count, mean, peak, busiest);
  }
  return packet;
}

SimulatedCall SimulatedCall::unpacked(std::string_view packet) {
  runtime::Unpacker in(packet);
  SimulatedCall call{in.take<Bytes>(), in.take<Choice>(), in.take<Time>(), in.take<sim::Method>()};
  call.settled = in.take<bool>();
  call.in_place = in.take<bool>();
  call.without_waves = in.take<Time>();
  call.range = in.take<Range>();
  call.unfitted = in.take<bool>();
  call.overlapped = in.take<bool>();
  for (auto left = in.take<std::size_t>(); left > 0; --left) {
    call.links.push_back({in.take<ResourceKind>(), in.take<Bytes>(), in.take<int>(),
                          in.take<double>(), in.take<double>(), in.take<std::string>()});
  }
  return call;
}

SimulatedCall simulate_call(const tuner::Job& job, Collective collective, Bytes size,
                            const sim::RunOptions& options) {
  sim::require_simulable(job.topology(), collective, options);
  const Call first = job.call(collective, size);
  const Choice choice = job.choice(collective, size);
  const auto plan_of = [&](Rank rank) { return job.plan(collective, size, rank); };
  const sim::RunResult result =
      sim::simulate(job.topology(), plan_of, options, sim::PlannedFrom{first, choice});
  const Bytes nominal =
      is_point_to_point(collective) ? size : nominal_bytes(first, job.topology().ranks());
  SimulatedCall call{nominal, choice, result.time, result.method, result.links, result.settled};
  const Outlook outlook = job.outlook(collective, size);
  call.overlapped =
      job.selector().settings().stock && overlaps_in_a_row(job.topology(), first, choice);
  if (call.overlapped) {
    // What the correction adds to the chain's latency is hidden with the rest of it.
    call.time = outlook.correction *
                time_in_a_row(job.topology(), first, choice, call.time / outlook.correction);
  }
  call.range = outlook.range;
  call.unfitted = outlook.unfitted;
  call.in_place = job.options().runs_in_place(job.selector().settings());
  return call;
}

SimulatedCall simulate_puts(const tuner::Job& job, Bytes size, bool uneven,
                            const sim::RunOptions& options) {
  const Topology& topology = job.topology();
  const tuner::Settings& settings = job.selector().settings();
  const sim::FailedOver site = sim::after_failover(topology, options);
  const auto simulate_with = [&](Bytes chunk, const sim::RunOptions& how) {
    const auto rounds_of = [&](Rank rank) {
      const Call call = one_sided::exchange_call(size, job.options().type, topology.ranks(), rank,
                                                 uneven, topology.machine().fabric.seed);
      return one_sided::plan_rounds(topology, one_sided::exchange_operations(topology, call, rank),
                                    rank, chunk);
    };
    return sim::simulate_rounds({site.cluster, topology, rounds_of, {}, settings.ce_batch}, how);
  };
  const sim::RunResult result = simulate_with(settings.ce_chunk, site.options);
  sim::RunOptions untraced = site.options;
  untraced.trace = nullptr;
  return {.bytes = size,
          .choice = {Algorithm::ce},
          .time = result.time,
          .method = result.method,
          .links = result.links,
          .without_waves = uneven ? simulate_with(0_B, untraced).time : result.time,
          .range = job.outlook(Collective::putsignal, size).range};
}

}  // namespace lockstep::sweep
