#include "model/schedule/proof.hpp"

#include "model/names.hpp"
#include "model/schedule/translation.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep {
namespace {

void prove_with_chunk(const Schedule& schedule, const Topology& topology, Bytes chunk,
                      InPlace in_place, std::string_view sizes) {
  Call call = benchmark_call(schedule.collective, chunk * schedule.chunks, DataType::uint8,
                             topology.ranks(), Rank{0});
  call.in_place = in_place;
  std::vector<Plan> plans;
  std::vector<std::vector<Schedule::StepId>> origins;
  const auto step_name = [&](Rank rank, std::size_t instruction) {
    const auto [block, step] = origins[index(rank)][instruction];
    return fmt::format("gpu {}, tb {}, step {} (line {})", rank, block, step,
                       schedule.gpus[index(rank)][block].steps[step].line);
  };
  try {
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      PlanBuilder builder(Rank{rank});
      origins.push_back(translate(schedule, topology, call, Rank{rank}, builder));
      plans.push_back(std::move(builder).finish({0}));
    }
    const std::vector<std::vector<Call>> groups(plans.size(), {call});
    verify(topology, groups, plans, Depth::shapes, {step_name, "chunk"});
  } catch (const Failure& fault) {
    throw Failure("{}: cannot be proved {} place{}: {}", schedule.origin,
                  in_place == InPlace::yes ? "in" : "out of", sizes, fault.what());
  }
}

}  // namespace

void prove(const Schedule& schedule, const Topology& topology) {
  const Bytes largest_whole =
      largest_whole_chunk(schedule, topology.capabilities()) * schedule.chunks;
  const bool has_whole = largest_whole > 0_B && schedule.min_bytes <= largest_whole;
  const bool has_sliced = schedule.max_bytes == 0_B || schedule.max_bytes > largest_whole;
  for (const InPlace in_place : {InPlace::yes, InPlace::no}) {
    if (!(in_place == InPlace::yes ? schedule.in_place : schedule.out_of_place)) continue;
    if (has_whole) prove_with_chunk(schedule, topology, kPack, in_place, "");
    if (!has_sliced) continue;
    // Two passes show all that any number can: the second starts from what the first left behind.
    prove_with_chunk(schedule, topology, largest_slice(schedule, topology.capabilities()) * 2,
                     in_place, has_whole ? " above " + readable(largest_whole) : "");
  }
}

}  // namespace lockstep
