// What the kernels are given in place of a plan must have the steps that the plan's cursor has.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "kernels/plan_image.hpp"
#include "model/names.hpp"
#include "model/plan/lowering.hpp"
#include "tests/rig/rig.hpp"

namespace lockstep::test {
namespace {

int any_from(int least, int most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

struct Planned {
  Topology topology;
  Plan plan;

  /// Ends that are only told apart, and never followed.
  static kernels::Endpoint* table() {
    static std::vector<kernels::Endpoint> ends(kernels::kEndpointTableSize);
    return ends.data();
  }
  std::optional<ShortPlan> lowered() const {
    return lower(plan, topology.order_table(), topology.ranks());
  }
};

Planned any_plan(const std::vector<Collective>& collectives, bool direct, int scale, int largest) {
  const Topology topology = job_of(small_fifo_machine(scale), {any_from(2, 8)});
  const Collective collective = *rc::gen::elementOf(collectives);
  const Rank rank{any_from(0, topology.ranks() - 1)};
  const Call call = check::Case{.collective = collective,
                                .count = 1UL * any_from(1, largest),
                                .type = DataType::float16,
                                .registered = !is_point_to_point(collective) && any_from(0, 1) == 0}
                        .call(topology.ranks(), rank);
  std::vector<Choice> choices = choices_for(collective);
  std::erase_if(choices, [&](Choice choice) {
    return choice.algorithm == Algorithm::ce || (direct && choice.algorithm != Algorithm::direct) ||
           obstacle(topology, call, choice);
  });
  Choice choice = choices[any_from(0, static_cast<int>(choices.size()) - 1)];
  choice.channels = any_from(1, collective == Collective::sendrecv ? 1 : 3);
  RC_LOG() << name_of(collective) << " of " << call.count << " by " << name_of(choice.algorithm)
           << '\n';
  return {topology, plan(topology, call, choice, rank)};
}

Planned any_short_plan() {
  return any_plan({Collective::allreduce, Collective::allgather, Collective::reducescatter,
                   Collective::alltoall, Collective::sendrecv},
                  true, 64, 4000);
}

RC_GTEST_PROP(Lowering, GivesEachThreadBlockTheCursorsPiecesAndFifos, ()) {
  const Planned job = any_short_plan();
  const std::optional<ShortPlan> lowered = job.lowered();
  RC_ASSERT(lowered.has_value());
  const Program program = job.plan.program(job.topology);
  for (int block = 0; block < std::ssize(job.plan.thread_blocks); ++block) {
    const ShortShape& shape = lowered->shapes[std::min(block, 1)];
    const std::uint32_t row = block - shape.first_thread_block;
    for (Cursor at(program, block); !at.done(); at.advance()) {
      for (int index = 0; index < at.instruction().ports(); ++index) {
        const Port& port = at.port(index);
        const bool sends = !at.instruction().is_source(index);
        const Piece piece = at.piece(at.instruction().move_of(index));
        const auto ours = shape.piece_of(shape.window_of(row), piece.block);
        if (port.kind == PortKind::fifo) {
          RC_ASSERT(lowered->first_channels[std::min(block, 1)] + row == port.channel);
          RC_ASSERT(lowered->protocol == at.loop().protocol);
          RC_ASSERT(((sends ? shape.sends_to : shape.receives_from) >> lockstep::index(port.peer) &
                     1U) == 1U);
          continue;
        }
        RC_ASSERT(ours.bytes == piece.bytes.count);
        if (port.kind == PortKind::input) {
          RC_ASSERT(shape.input_base + ours.input == piece.input.count);
        } else {
          RC_ASSERT(shape.output_base + ours.output == piece.output.count);
        }
      }
    }
  }
}

RC_GTEST_PROP(Lowering, RefusesAPlanThatDiffersInOnePort, ()) {
  Planned job = any_short_plan();
  RC_PRE(job.plan.thread_blocks.size() > 2 ||
         job.plan.ports.size() > 2 * job.plan.thread_blocks.size());
  Port& port = job.plan.ports[any_from(0, static_cast<int>(job.plan.ports.size()) - 1)];
  if (port.kind == PortKind::fifo) {
    port.channel += 7;
  } else {
    port.kind = port.kind == PortKind::input ? PortKind::output : PortKind::input;
  }
  RC_ASSERT(!job.lowered().has_value());
}

TEST(Lowering, KeepsTheOrderOfAFold) {
  const Topology topology = job_of(small_fifo_machine(), {4});
  Planned job{topology, plan(topology, {.count = 8},
                             {Algorithm::direct, Protocol::ll, 1, Variant::oneshot}, Rank{0})};
  EXPECT_TRUE(job.lowered().has_value());
  const std::uint32_t fold = job.plan.instructions.back().first_port;
  std::swap(job.plan.ports[fold + 1], job.plan.ports[fold + 2]);
  EXPECT_FALSE(job.lowered().has_value());
}

RC_GTEST_PROP(PortRecords, CountTheStepsThatTheCursorTakesOnEachFifo, ()) {
  const auto all = every<Collective>();
  const Planned job = any_plan({all.begin(), all.end()}, false, 1, 1 << any_from(4, 15));
  std::vector<kernels::Endpoint*> ends(job.plan.ports.size());
  for (const FifoUse& use : fifo_uses(job.plan)) {
    ends[use.port] =
        Planned::table() + kernels::place_in_table(use.fifo.protocol, use.fifo.channel, use.sends,
                                                   use.sends ? use.fifo.receiver : use.fifo.sender);
  }
  const Program program = job.plan.program(job.topology);
  for (int block = 0; block < std::ssize(job.plan.thread_blocks); ++block) {
    const auto records = kernels::port_records(job.plan, job.plan.thread_blocks[block],
                                               job.topology.order_table(), ends);
    std::map<kernels::Endpoint*, std::uint64_t> taken;
    std::map<kernels::Endpoint*, std::uint64_t> written_back;
    Cursor at(program, block);
    for (const std::uint32_t first_port = at.instruction().first_port; !at.done(); at.advance()) {
      for (int index = 0; index < at.instruction().ports(); ++index) {
        const kernels::PortRecord& record =
            records[at.instruction().first_port - first_port + index];
        if (record.home == nullptr) continue;
        if (at.slice() == 0 && at.repetition() == 0) {
          RC_ASSERT(record.step_at(at) == taken[record.home]);
          RC_ASSERT(!written_back.contains(record.home));
        }
        ++taken[record.home];
        if (at.in_last_pass() && (record.roles & record.kLastUse) != 0)
          written_back[record.home] = taken[record.home];
      }
    }
    RC_ASSERT(written_back == taken);
  }
}

}  // namespace
}  // namespace lockstep::test
