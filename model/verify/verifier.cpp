#include "model/verify/verifier.hpp"

#include <algorithm>

#include "model/names.hpp"
#include "model/verify/component_runner.hpp"
#include "model/verify/structure.hpp"

#include "base/progress.hpp"

namespace lockstep {
namespace {

void require_few_steps(std::span<const Plan> plans) {
  constexpr double kMaxBillionSteps = 1;
  double steps = 0;
  for (const Plan& plan : plans) {
    for (const Loop& loop : plan.loops) {
      for (const Instruction& instruction : plan.instructions_of(loop)) {
        steps += static_cast<double>(loop.passes()) * loop.slices * instruction.repeat;
      }
    }
  }
  if (steps <= kMaxBillionSteps * 1e9) return;
  throw BadInput(
      "the plans have {:.1f} billion steps, and a proof of every step takes at most {}: leave out "
      "--exact, or make the job smaller",
      steps / 1e9, kMaxBillionSteps);
}

[[noreturn]] void report_unreceived(FifoId fifo, const verification::SymbolicStep& step,
                                    const Wording& wording) {
  const std::string sender = wording.instruction && step.parcel
                                 ? wording.instruction(fifo.sender, step.parcel->sent_by)
                                 : fmt::format("rank {}", fifo.sender);
  throw Failure("rank {} never receives a step that {} sends on channel {}", fifo.receiver, sender,
                fifo.channel);
}

}  // namespace

void require_provable(const Topology& topology, const Plan& sample) {
  constexpr std::size_t kMaxProvedPorts = 40'000'000;
  const bool wide = std::ranges::any_of(sample.loops, &Loop::wide);
  if (const int most = wide ? kMaxProvedRanks / 2 : kMaxProvedRanks; topology.ranks() > most) {
    throw BadInput("the verifier takes at most {} ranks{}, not {}", most,
                   wide ? " whose plans use scratch" : "", topology.ranks());
  }
  if (const std::size_t ports = sample.ports.size() * topology.ranks(); ports > kMaxProvedPorts) {
    throw BadInput("the plans have {} ports and the verifier takes at most {}: use fewer channels",
                   ports, kMaxProvedPorts);
  }
}

Proof verify(const Topology& topology, std::span<const std::vector<Call>> groups,
             std::span<const Plan> plans, Depth depth, const Wording& wording) {
  if (std::ssize(groups) != topology.ranks() || std::ssize(plans) != topology.ranks()) {
    throw BadInput("{} ranks need as many groups and plans, not {} and {}", topology.ranks(),
                   groups.size(), plans.size());
  }
  std::vector<Program> programs;
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    stop_if_interrupted();
    if (plans[rank].rank != Rank{rank}) {
      throw Failure("rank {} has the plan of rank {}", rank, plans[rank].rank);
    }
    verification::check_structure(topology, groups[rank], plans[rank]);
    programs.push_back(plans[rank].program(topology));
  }
  if (depth == Depth::every_step) require_few_steps(plans);
  Wiring wiring = wire(plans);
  const std::size_t fifos = wiring.fifos.size();
  verification::SharedState shared{groups,
                                   plans,
                                   std::move(programs),
                                   std::move(wiring),
                                   verification::Outputs(groups),
                                   verification::SymbolicFifos(fifos),
                                   verification::Accesses(topology.ranks()),
                                   wording};

  const std::vector<Component>& components = shared.wiring.components;
  std::vector<std::vector<Bytes>> shifts(components.size());
  for (int number = 0; const Component& component : components) {
    const bool stands_in = depth == Depth::shapes;
    shifts[stands_in ? component.original : number].push_back(stands_in ? component.shift : 0_B);
    ++number;
  }

  Proof proof{.components = static_cast<int>(components.size()), .fifos = fifos};
  verification::ComponentRunner runner(shared, depth);
  for (std::size_t number = 0; number < components.size(); ++number) {
    if (shifts[number].empty()) continue;
    runner.run(components[number]);
    shared.accesses.check_in_place(groups);
    for (const Bytes shift : shifts[number]) shared.accesses.record_writes(shift);
    shared.accesses.clear();
    ++proof.components_run;
  }

  for (int fifo = 0; const WiredFifo& wired : shared.wiring.fifos) {
    if (!shared.fifos.empty(fifo)) report_unreceived(wired.id, shared.fifos.pop(fifo), wording);
    ++fifo;
  }
  shared.outputs.check_tiled(wording);
  proof.steps = shared.steps;
  proof.deepest_fifo = shared.fifos.deepest();
  return proof;
}

}  // namespace lockstep
