#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <random>

#include "model/fifo.hpp"
#include "model/names.hpp"
#include "model/plan/cursor.hpp"
#include "tests/support/machines.hpp"
#include "tests/support/planned_job.hpp"

namespace lockstep {
namespace {

int pick(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

template <typename Item>
Item& pick_from(std::vector<Item>& items) {
  return items[pick(0, static_cast<int>(items.size()) - 1)];
}

template <Spelled Enum>
Enum pick_any() {
  return static_cast<Enum>(pick(0, static_cast<int>(every<Enum>().size()) - 1));
}

/// Up to 2^bits, with every order of magnitude as likely as any other.
Bytes pick_size(int bits) { return 1_B * pick(0, 1 << pick(0, bits)); }

/// Meshes with links missing, switches, uneven and partitioned nodes, and ranks in any order. The
/// FIFOs are small, so that small messages take many passes.
Topology pick_topology() {
  Machine machine = test::mesh_machine(pick(1, 6));
  const int missing = pick(0, 4);
  std::erase_if(machine.links, [&](GpuLink link) { return (link.from + link.to) % 4 < missing; });
  machine.capabilities.ll128_line = pick(0, 1) == 0 ? 64_B : 128_B;
  machine.capabilities.max_thread_blocks = pick(24, 128);
  for (const Protocol protocol : every<Protocol>()) {
    machine.capabilities.fifo_bytes[protocol] = 1_B * pick(2048, 40000);
  }
  std::vector<int> layout(pick(1, 5), pick(1, 8));
  if (pick(0, 2) == 0) std::ranges::generate(layout, [] { return pick(1, 8); });
  std::vector<Place> places = place_in_order(machine, layout);
  std::ranges::shuffle(places, std::mt19937(pick(0, 1000)));
  return {machine, places};
}

Choice pick_choice(const Topology& topology, Collective collective) {
  std::vector<Choice> choices = choices_for(collective);
  const int channels = pick(0, 9);
  for (Choice& choice : choices) choice.channels = channels;
  std::erase_if(choices, [&](Choice c) { return obstacle(topology, {collective}, c).has_value(); });
  RC_PRE(!choices.empty());
  return pick_from(choices);
}

test::PlannedJob pick_job(Bytes least_per_rank = 0_B) {
  const Topology topology = pick_topology();
  const Collective collective = pick_any<Collective>();
  const Choice choice = pick_choice(topology, collective);
  const Bytes size = least_per_rank * topology.ranks() + pick_size(19);
  const DataType type = pick_any<DataType>();
  const Rank root{pick(0, topology.ranks() - 1)};
  return {topology, collective, size, choice, type, root, pick(0, 1) == 1};
}

bool is_proved(const test::PlannedJob& job, Depth depth) {
  try {
    job.prove(depth);
    return true;
  } catch (const Failure&) {
    return false;
  }
}

RC_GTEST_PROP(PlanProperties, EveryPlanIsProvedAndKeepsWithinItsFifos, ()) {
  const test::PlannedJob job = pick_job();
  const Proof quick = job.prove();
  const Proof full = job.prove(Depth::every_step);
  RC_ASSERT(quick.steps <= full.steps);
  RC_ASSERT(full.deepest_fifo <= static_cast<int>(kFifoSlots));
}

RC_GTEST_PROP(PlanProperties, ADroppedStepAShiftedOffsetOrAChangedSizeIsCaught, ()) {
  test::PlannedJob job = pick_job(1_KiB);
  Plan& plan = pick_from(job.plans);
  Loop& loop = pick_from(plan.loops);
  RC_PRE(loop.end > loop.begin);
  switch (pick(0, 3)) {
    case 0: --loop.instructions; break;
    case 1: --plan.instructions[loop.first_instruction].repeat; break;
    case 2: loop.input.base += kPack, loop.output.base += kPack; break;
    default: loop.end = loop.begin + (loop.end - loop.begin) / 2;
  }
  RC_ASSERT_FALSE(is_proved(job, Depth::shapes));
  RC_ASSERT_FALSE(is_proved(job, Depth::every_step));
}

RC_GTEST_PROP(PlanProperties, SkippingPassesAndTwinsNeverChangesTheVerdict, ()) {
  test::PlannedJob job = pick_job(1_KiB);
  // The same change on every rank, or on one: some such changes are harmless.
  const int change = pick(0, 4);
  const int amount = pick(1, 9);
  const int victim = pick(-job.topology.ranks(), job.topology.ranks() - 1);
  for (Plan& plan : job.plans) {
    if (victim >= 0 && plan.rank != Rank{victim}) continue;
    for (Loop& loop : plan.loops) {
      if (change == 0) loop.slices = amount;
      if (change == 1) loop.slice = kPack * amount * 4;
      if (change == 2) loop.extent = least(loop.extent, 1_KiB * amount * amount);
    }
    if (change == 3) std::ranges::reverse(plan.thread_blocks);
    if (change == 4) plan.thread_blocks = {{0, static_cast<std::uint32_t>(plan.loops.size())}};
  }
  RC_ASSERT(is_proved(job, Depth::shapes) == is_proved(job, Depth::every_step));
}

void prove_group(const Topology& topology, const std::vector<std::vector<Call>>& groups,
                 const std::vector<Choice>& choices) {
  std::vector<Plan> plans;
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    const auto own = std::span(choices).first(groups[rank].size());
    std::vector<Plan> launches = plan_group(topology, groups[rank], own, Rank{rank});
    RC_PRE(launches.size() <= 1U);
    plans.push_back(launches.empty() ? Plan{.rank = Rank{rank}} : launches[0]);
  }
  verify(topology, groups, plans);
}

RC_GTEST_PROP(PlanProperties, GroupedMessagesCannotDeadlockInAnyOrderOnFewThreadBlocks, ()) {
  Machine machine = test::mesh_machine(6);
  machine.capabilities.max_thread_blocks = pick(2, 9);
  const Topology topology(machine, 1, pick(1, 6));
  std::vector<std::vector<Call>> groups(topology.ranks());
  const int messages = pick(1, kMaxCallsPerPlan / 2);
  for (int i = 0; i < messages; ++i) {
    const int from = pick(0, topology.ranks() - 1);
    const int to = pick(0, topology.ranks() - 1);
    const Choice choice = pick_choice(topology, Collective::sendrecv);
    const Bytes bytes = pick_size(24);
    groups[from].push_back(
        {.collective = Collective::sendrecv, .sends = {{Rank{to}, 0_B, bytes, choice}}});
    groups[to].push_back(
        {.collective = Collective::sendrecv, .receives = {{Rank{from}, 0_B, bytes, choice}}});
  }
  prove_group(topology, groups, std::vector<Choice>(kMaxCallsPerPlan, {Algorithm::direct}));
}

RC_GTEST_PROP(PlanProperties, FusedCollectivesAreProved, ()) {
  const Topology topology = pick_topology();
  std::vector<Call> calls;
  std::vector<Choice> choices;
  for (int i = pick(2, 4); i > 0; --i) {
    const auto collective = static_cast<Collective>(pick(0, 4));
    calls.push_back(
        benchmark_call(collective, pick_size(18), DataType::int8, topology.ranks(), {}));
    choices.push_back(pick_choice(topology, collective));
  }
  prove_group(topology, std::vector(topology.ranks(), calls), choices);
}

RC_GTEST_PROP(PlanProperties, SkippingPassesLandsWhereSteppingDoes, ()) {
  const test::PlannedJob job = pick_job(1_KiB);
  const Program program = job.plans[0].program(job.topology);
  Cursor stepped(program, 0);
  Cursor skipped = stepped;
  const auto passes =
      static_cast<std::uint64_t>(pick(0, static_cast<int>(stepped.loop().passes()) - 1));
  skipped.skip_passes(passes);
  while (stepped.pass() < passes) stepped.advance();
  RC_ASSERT(&skipped.instruction() == &stepped.instruction());
  RC_ASSERT(skipped.piece(0).output == stepped.piece(0).output);
}

}  // namespace
}  // namespace lockstep
