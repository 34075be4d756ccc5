// The fast simulator on plans that no shipped algorithm makes, and the replay's links.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <deque>

#include "backend/sim/shared_link.hpp"
#include "backend/sim/simulator.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"
#include "tests/support/rewrites.hpp"

namespace lockstep::sim {
namespace {

int draw(int least, int most) {
  return *rc::gen::noShrink(rc::gen::resize(100, rc::gen::inRange(least, most + 1)));
}

/// A ring of one channel that is long in ranks or in passes, and large enough to be cut short.
test::PlannedJob draw_ring(bool many_ranks) {
  Machine machine = test::mesh_machine(2);
  for (const Protocol protocol : every<Protocol>())
    machine.capabilities.fifo_bytes[protocol] = 64_KiB;
  const int nodes = many_ranks ? draw(60, 64) : draw(2, 3);
  const Bytes block = many_ranks ? 1_KiB * draw(1, 8) : 32_KiB * draw(300, 400);
  const std::array collectives{Collective::allreduce, Collective::allgather,
                               Collective::reducescatter};
  return {{machine, nodes, 2}, collectives[draw(0, 2)], block * 2 * nodes, {.channels = 1}};
}

RC_GTEST_PROP(SimProperties, FastIsWithinTwoPercentOfExactOnRewrittenPlans, ()) {
  // Each case plays tens of thousands of steps exactly.
  if (draw(0, 5) != 0) RC_SUCCEED("passed over");
  const bool many_ranks = draw(0, 1) == 0;
  test::PlannedJob job = draw_ring(many_ranks);
  const int stride = draw(1, 3);
  const int percent = draw(1, 99);
  const bool reorder = draw(0, 2) == 0;
  for (std::size_t rank = stride - 1; rank < job.plans.size(); rank += stride) {
    Plan& plan = job.plans[rank];
    many_ranks ? test::split_repeats(plan, percent, reorder) : test::split_loop(plan, percent);
  }
  // The verifier takes only loops that are the same on every rank.
  if (many_ranks) job.prove();

  const auto run = [&](Method method) {
    return simulate(job.topology, [&](Rank rank) { return job.plans[index(rank)]; },
                    {.method = method});
  };
  const RunResult fast = run(Method::folded);
  const RunResult exact = run(Method::exact);
  RC_CLASSIFY(
      fast.steps_played * fast.thread_blocks < exact.steps_played * fast.thread_blocks_played,
      "shortened");
  RC_ASSERT(std::abs(fast.time / exact.time - 1) <= 0.02);
}

RC_GTEST_PROP(SimProperties, ASharedLinkEndsFlowsWhenSimGridDoes, ()) {
  struct Flow {
    Time start;
    double bytes;
    Time at_least;
  };
  std::vector<Flow> flows(draw(1, 40));
  for (Flow& flow : flows) flow = {Time{draw(0, 20)}, 1e4 * draw(1, 4), Time{draw(1, 3)}};
  const std::array capacity{Rate::gb_per_s(draw(5, 100))};

  const auto ends = [&](bool by_simgrid) {
    std::vector<double> times(flows.size());
    FlowNetwork network(capacity);
    SharedLink link(network, capacity[0]);
    for (std::size_t i = 0; i < flows.size(); ++i) {
      network.at(flows[i].start, [&, i] {
        const auto note = [&, i] { times[i] = network.now().count(); };
        const Use use{0};
        by_simgrid ? network.send({&use, 1}, flows[i].bytes, flows[i].at_least, note)
                   : link.send(flows[i].bytes, flows[i].at_least, note);
      });
    }
    network.run();
    return times;
  };
  const std::vector<double> expected = ends(true);
  const std::vector<double> found = ends(false);
  for (std::size_t i = 0; i < flows.size(); ++i) RC_ASSERT(std::abs(found[i] - expected[i]) < 1e-3);
}

}  // namespace
}  // namespace lockstep::sim
