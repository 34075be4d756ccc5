// The real kernel under the seeded scheduler, which may switch threads at any shared access. The
// FIFOs are inspected at each switch. rapidcheck prints the seed of a failing interleaving.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "kernels/host_access.hpp"
#include "model/names.hpp"
#include "tests/rig/rig.hpp"

namespace lockstep::test {
namespace {

int pick(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

template <Spelled Enum>
Enum pick_any() {
  return static_cast<Enum>(pick(0, static_cast<int>(every<Enum>().size()) - 1));
}

Topology pick_topology() {
  Machine machine = small_fifo_machine();
  machine.capabilities.ll128_line = pick(0, 1) == 0 ? 64_B : 128_B;
  std::vector<int> layout{pick(2, 4)};
  if (pick(0, 2) == 0) layout.push_back(pick(1, 2));
  return job_of(machine, layout);
}

/// Stages a call with up to 2^bits bytes in a block.
Rig::Staged pick_call(Rig& rig, Protocol protocol, int bits) {
  const int ranks = rig.topology().ranks();
  check::Case one{.collective = pick_any<Collective>(), .type = pick_any<DataType>()};
  one.count = 1 + 1_B * pick(0, 1 << pick(bits - 6, bits)) / size_of(one.type);
  if (reduces(one.collective)) one.op = pick_any<Operator>();
  if (has_root(one.collective)) one.root = Rank{pick(0, ranks - 1)};
  one.registered = !is_point_to_point(one.collective) && pick(0, 1) == 0;
  one.placement.in_place =
      in_place_overlay({.collective = one.collective}, Rank{}).has_value() && pick(0, 1) == 0;
  one.placement.misalignment = pick(0, 1);

  std::vector<Choice> choices = choices_for(one.collective);
  const int channels = pick(1, 2);
  for (Choice& choice : choices) choice.channels = channels;
  std::erase_if(choices, [&](Choice choice) {
    return choice.protocol != protocol || obstacle(rig.topology(), one.call(ranks, Rank{}), choice);
  });
  RC_PRE(!choices.empty());
  const Choice choice = choices[pick(0, static_cast<int>(choices.size()) - 1)];
  RC_LOG() << one.name() << " by " << name_of(choice.algorithm) << '\n';
  return rig.stage({one}, choice, pick(0, 1000));
}

/// A FIFO as an onlooker sees it. Its ends' counts are written when a launch has done with them.
struct Gauge {
  std::uint64_t sent;
  std::uint64_t published;  ///< one past the latest step that has a header
  std::uint64_t taken;
  std::uint64_t head;

  static Gauge of(const Rig::Fifo& fifo, const Gauge& before) {
    Gauge gauge{fifo.sender->step, before.published, fifo.receiver->step, *fifo.sender->head};
    for (std::uint64_t step = before.published; step < before.published + 4 * kFifoSlots; ++step) {
      if (kernels::read_header(fifo.sender->headers, step)) gauge.published = step + 1;
    }
    return gauge;
  }
};

struct Observation {
  std::uint64_t furthest_ahead = 0;
  bool counters_grew = true;
  bool reader_passed_sender = false;
  bool ended_level = true;
  std::string fault;
};

/// Runs calls back to back: a rank starts its next while others are still in earlier ones.
Observation run_calls(Protocol protocol, int calls, int bits, std::uint64_t first_step = 0) {
  Rig rig(pick_topology(), open_plain_cpu, first_step);
  rig.lowers = [](Rank) { return pick(0, 1) == 0; };
  std::vector<Rig::Staged> staged;
  std::vector<std::vector<kernels::Launch>> launches(rig.topology().ranks());
  for (int call = 0; call < calls; ++call) {
    staged.push_back(pick_call(rig, protocol, bits));
    for (const kernels::Launch& launch : staged.back().launches) {
      if (launch.thread_blocks > 0) launches[index(launch.context.rank)].push_back(launch);
    }
  }

  Observation seen;
  std::vector<Rig::Fifo> fifos;
  for (const auto& [id, fifo] : rig.fifos()) fifos.push_back(fifo);
  std::vector gauges(fifos.size(), Gauge{first_step, first_step, first_step, first_step});
  const auto observe = [&] {
    for (std::size_t i = 0; i < fifos.size(); ++i) {
      const Gauge now = Gauge::of(fifos[i], gauges[i]);
      const Gauge before = std::exchange(gauges[i], now);
      seen.counters_grew &= now.sent >= before.sent && now.published >= now.sent &&
                            now.taken >= before.taken && now.head >= before.head;
      seen.reader_passed_sender |= now.head > now.published || now.taken > now.published;
      seen.furthest_ahead = std::max(seen.furthest_ahead, now.published - now.head);
    }
  };
  const int wave = 1 << pick(0, 2);
  const backend::Widths widths{wave * pick(1, 2), wave};
  if (backend::run_seeded(launches, widths, pick(0, 1'000'000), observe).stalled)
    seen.fault = "stalled";
  for (const Rig::Staged& call : staged) seen.fault += rig.check(call);
  for (const Gauge& end : gauges) seen.ended_level &= end.sent == end.head && end.taken == end.head;
  return seen;
}

TEST(Fifo, NeverRunsMoreThanItsSlotsAhead) {
  std::uint64_t furthest = 0;
  EXPECT_TRUE(rc::check([&] {
    const Observation seen = run_calls(pick_any<Protocol>(), 1, 14);
    RC_ASSERT(seen.furthest_ahead <= kFifoSlots);
    RC_ASSERT(seen.fault == "");
    furthest = std::max(furthest, seen.furthest_ahead);
  }));
  EXPECT_EQ(furthest, kFifoSlots) << "no run filled a FIFO";
}

RC_GTEST_PROP(Fifo, CountersOnlyGrowAcrossBackToBackCalls, ()) {
  const Observation seen = run_calls(pick_any<Protocol>(), pick(2, 5), 9);
  RC_ASSERT(seen.counters_grew);
  RC_ASSERT(!seen.reader_passed_sender);
  RC_ASSERT(seen.ended_level);
  RC_ASSERT(seen.fault == "");
}

// LL's and the headers' flags come round after 2^32 steps, and LL stamps its slots twice as often.
RC_GTEST_PROP(Fifo, FlagsSurviveWrapAround, ()) {
  const std::uint64_t wrap = std::uint64_t{1} << pick(31, 33);
  const Observation seen = run_calls(pick_any<Protocol>(), pick(2, 4), 11, wrap - pick(1, 10));
  RC_ASSERT(seen.counters_grew);
  RC_ASSERT(seen.ended_level);
  RC_ASSERT(seen.fault == "");
}

}  // namespace
}  // namespace lockstep::test
