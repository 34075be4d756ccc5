#include "model/schedule/proof.hpp"

#include "model/names.hpp"
#include "model/schedule/translation.hpp"
#include "model/verify/verifier.hpp"

namespace lockstep {
namespace {

std::string steps_name(const Schedule& schedule, Rank rank, StepRange range) {
  const auto line = [&](int step) {
    return schedule.gpus[index(rank)][range.thread_block].steps[step].line;
  };
  const auto [block, first, last] = range;
  if (first == last)
    return fmt::format("gpu {}, tb {}, step {} (line {})", rank, block, first, line(first));
  return fmt::format("gpu {}, tb {}, steps {} to {} (lines {} to {})", rank, block, first, last,
                     line(first), line(last));
}

std::string chunks_name(Rank rank, std::uint64_t first, std::uint64_t end) {
  if (first + 1 == end) return fmt::format("gpu {}: output chunk {} is", rank, first);
  return fmt::format("gpu {}: output chunks {} to {} are", rank, first, end - 1);
}

/// `proved_up_to` is the size up to which another form of the plan is known to be right, if any.
void prove_with_chunk(const Schedule& schedule, const Topology& topology, Bytes chunk,
                      InPlace in_place, std::optional<Bytes> proved_up_to = std::nullopt) {
  Call call = benchmark_call(schedule.collective, chunk * schedule.chunks, DataType::uint8,
                             topology.ranks(), Rank{0});
  call.in_place = in_place;
  std::vector<Plan> plans;
  std::vector<std::vector<StepRange>> origins;
  const Wording wording{
      .instruction =
          [&](Rank rank, std::size_t instruction) {
            return steps_name(schedule, rank, origins[index(rank)][instruction]);
          },
      .output = [&](Rank rank, Bytes begin,
                    Bytes end) { return chunks_name(rank, begin / chunk, end / chunk); },
      .block = "chunk"};
  try {
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      PlanBuilder builder(Rank{rank});
      origins.push_back(translate(schedule, topology, call, Rank{rank}, builder));
      plans.push_back(std::move(builder).finish({0}));
    }
    const std::vector<std::vector<Call>> groups(plans.size(), {call});
    verify(topology, groups, plans, Depth::shapes, wording);
  } catch (const Failure& fault) {
    const char* place = in_place == InPlace::yes ? "in" : "out of";
    if (!proved_up_to)
      throw Failure("{}: cannot be proved {} place: {}", schedule.origin, place, fault.what());
    throw Failure(
        "{}: cannot be proved {} place above {}: {}\nmaxBytes=\"{}\" would keep it below that",
        schedule.origin, place, readable(*proved_up_to), fault.what(), proved_up_to->count);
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
    if (has_whole) prove_with_chunk(schedule, topology, kPack, in_place);
    if (!has_sliced) continue;
    // Two passes show all that any number can: the second starts from what the first left behind.
    prove_with_chunk(schedule, topology, largest_slice(schedule, topology.capabilities()) * 2,
                     in_place, has_whole ? std::optional(largest_whole) : std::nullopt);
  }
}

}  // namespace lockstep
