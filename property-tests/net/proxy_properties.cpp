#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include "tests/support/proxied_job.hpp"

namespace lockstep::test {
namespace {

template <typename T>
T any_below(T end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<T>(0, end));
}

/// Half are the calls that offload applies to.
ProxiedRank::Run any_run(const Topology& topology) {
  const bool suits_offload = any_below(2) == 0;
  const Collective collective =
      suits_offload ? *rc::gen::element(Collective::allgather, Collective::broadcast)
                    : *rc::gen::elementOf(every<Collective>());
  // Ranks that share a host would map each other's windows, which takes a communicator.
  const bool may_register = topology.nodes() == topology.ranks() && !is_point_to_point(collective);
  ProxiedRank::Run run{{.collective = collective,
                        .count = any_below<std::uint64_t>(1U << any_below(15U)),
                        .root = Rank{has_root(collective) ? any_below(topology.ranks()) : 0},
                        .registered = may_register && any_below(3) > 0,
                        .placement = {.misalignment = any_below(3)}}};
  const Call call = run.which.call(topology.ranks(), Rank{0});
  run.which.placement.in_place = in_place_overlay(call, Rank{0}) && any_below(2) == 0;
  run.choice = *rc::gen::suchThat(rc::gen::elementOf(choices_for(collective)),
                                  [&](Choice choice) { return !obstacle(topology, call, choice); });
  if (suits_offload && any_below(4) > 0) run.choice = {Algorithm::ring, Protocol::simple};
  return run;
}

RC_GTEST_PROP(Proxy, ConsumesExactlyTheStepsThatTheKernelPublishes, ()) {
  const std::vector<std::vector<int>> layouts{{1, 1}, {1, 1, 1}, {2, 1}};
  ProxiedJob job{.layout = *rc::gen::elementOf(layouts)};
  job.machine.capabilities.net_offload = any_below(2) == 0;
  job.variables["RCCL_NET_SHARED_HOST_HUGEPAGES"] = "0";  // they take longer to clear
  const Topology topology(job.machine, place_in_order(job.machine, job.layout));
  const std::array runs{any_run(topology), any_run(topology), any_run(topology)};
  std::vector<std::uint8_t> nic_registered_by_rank(topology.ranks());
  for (std::uint8_t& nic_registered : nic_registered_by_rank)
    nic_registered = any_below<std::uint8_t>(4);

  const auto errors = run_ranks(job, [&](ProxiedRank& self) {
    for (ProxiedRank::Run run : runs) {
      run.nic_registered = nic_registered_by_rank[index(self.mesh.rank())];
      if (run.which.registered) run.nic_registered |= kernels::kOutputOnNic;
      const std::string wrong = self.run(run);
      if (!wrong.empty()) throw Failure("{}: {}", run.which.name(), wrong);
    }
    self.proxy.drain();
    std::map<FifoId, std::uint64_t> consumed;
    for (const auto& [fifo, traffic] : self.proxy.traffic()) consumed[fifo] = traffic.steps;
    if (consumed != self.published) throw Failure("kernel and proxy counted different steps");
  });
  RC_ASSERT(errors == std::vector<std::string>(topology.ranks()));
}

}  // namespace
}  // namespace lockstep::test
