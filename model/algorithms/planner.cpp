#include "model/algorithms/planner.hpp"

#include <algorithm>

#include "model/algorithms/algorithm.hpp"
#include "model/algorithms/messages.hpp"
#include "model/fifo.hpp"
#include "model/names.hpp"
#include "model/plan/stock_slicing.hpp"

namespace lockstep {
namespace {

const AlgorithmDefinition& definition_of(Algorithm algorithm) {
  static constexpr std::array kDefinitions{&kRing,         &kTree,        &kDirect,
                                           &kHierarchical, &kCopyEngines, &kDoubling,
                                           &kButterfly,    &kRail,        &kFromSchedule};
  static_assert(kDefinitions.size() == every<Algorithm>().size());
  return *kDefinitions[static_cast<std::size_t>(algorithm)];
}

bool has_variants(Collective collective, Algorithm algorithm) {
  return collective == Collective::allreduce && traits_of(algorithm).has_variants;
}

/// How the buffers divide into blocks.
struct Blocks {
  Bytes size;
  Layout input{};
  Layout output{};
  Bytes extent = kNoExtent;
};

Blocks blocks_of(const Task& task, const Division& division) {
  const Bytes counted = size_of(task.call.type) * task.call.count;
  const Layout blocked{.stride = counted};
  switch (task.call.collective) {
    case Collective::allgather:
    case Collective::gather: return {.size = counted, .output = blocked};
    case Collective::reducescatter:
    case Collective::scatter: return {.size = counted, .input = blocked};
    case Collective::alltoall: return {counted, blocked, blocked};
    case Collective::allreduce: {
      if (division.blocks == 1) return {counted};
      const int blocks = division.blocks > 0 ? division.blocks : task.topology.ranks();
      const Bytes share = kPack * pieces_in(counted, kPack * blocks);
      return {share, {.stride = share}, {.stride = share}, counted};
    }
    default: return {counted};
  }
}

int channels_of(const Task& task, const Division& division, Bytes block) {
  if (!division.has_channels) return 1;
  const Capabilities& capabilities = task.topology.capabilities();
  const auto in_scratch =
      static_cast<int>(kMaxScratch / kPack / std::max(division.scratch_blocks, 1));
  const int most =
      std::min({capabilities.channels, division.useful_channels, kMaxChannels, in_scratch,
                task.topology.thread_block_budget() / division.thread_blocks_per_channel});
  const Protocol protocol = task.choice.protocol;
  const Bytes spread{
      static_cast<std::uint64_t>(static_cast<double>(block.count) * division.blocks_per_grain)};
  const int wanted = task.choice.channels > 0
                         ? task.choice.channels
                         : channels_for(capabilities, protocol, spread, 0, most);
  const int channels = channels_for(capabilities, protocol, block, wanted, most);
  const bool free_to_round = task.choice.channels == 0 && channels > division.channel_multiple;
  return free_to_round ? channels - channels % division.channel_multiple : channels;
}

Slicing slicing_of(const Task& task, const Division& division, Bytes window) {
  const Capabilities& capabilities = task.topology.capabilities();
  const Protocol protocol = task.choice.protocol;
  if (division.offloaded) return {kOffloadedSlice};
  if (capabilities.stock)
    return slice_as_stock(task.topology, task.call.collective, task.choice, window);
  return division.pipeline_depth > 0
             ? slice_to_pipeline(capabilities, protocol, window, division.pipeline_depth)
             : slice_to_overlap(capabilities, protocol, window);
}

Bytes widest_slice_of(const Task& task, const Division& division, int channels) {
  return widest_slice(task.topology.capabilities(), task.choice.protocol, division.widest_move,
                      std::uint64_t{1} * division.scratch_blocks * channels);
}

Loop loop_of(const Task& task, const Division& division, const Blocks& blocks, int channel,
             int channels) {
  const Window window = window_of(blocks.size, channel, channels);
  const bool wide = division.scratch_blocks > 0;
  // Wide loops all take the slice of the first and largest window, and so equal shares of scratch.
  const auto [slice, slices] = wide ? slice_evenly(window_of(blocks.size, 0, channels).bytes(),
                                                   widest_slice_of(task, division, channels))
                                    : slicing_of(task, division, window.bytes());
  return {.input = blocks.input,
          .output = blocks.output,
          .extent = blocks.extent,
          .begin = window.begin,
          .end = window.end,
          .slice = slice,
          .slices = slices,
          .protocol = task.choice.protocol,
          .offloaded = division.offloaded,
          .wide = wide,
          .scratch = static_cast<std::uint32_t>(slice.count * division.scratch_blocks * channel)};
}

std::optional<std::string> choice_obstacle(const Topology& topology, Collective collective,
                                           Choice choice) {
  if (collective == Collective::putsignal) return "it is a pattern for `bench` and `sim` alone";
  if (!definition_of(choice.algorithm).supports(collective)) {
    return fmt::format("{} has no {}", choice.algorithm, collective);
  }
  if (choice.variant != Variant::none && !has_variants(collective, choice.algorithm)) {
    return fmt::format("only direct allreduce has the variant {}", choice.variant);
  }
  if (choice.protocol == Protocol::ll128 && topology.capabilities().ll128_line == 0_B) {
    return "ll128 needs links that deliver a line whole, and this machine's do not";
  }
  if (choice.channels < 0 || choice.channels > kMaxChannels) {
    return fmt::format("{} channels: the limits are 1 and {}", choice.channels, kMaxChannels);
  }
  return std::nullopt;
}

std::optional<std::string> rank_obstacle(const Topology& topology, const char* role, Rank rank) {
  if (index(rank) >= 0 && index(rank) < topology.ranks()) return std::nullopt;
  return fmt::format("{} {} is not among the ranks 0 to {}", role, rank, topology.ranks() - 1);
}

std::optional<std::string> message_obstacle(const Topology& topology, const Call& call,
                                            Choice choice) {
  for (const auto* messages : {&call.sends, &call.receives}) {
    for (const Message& message : *messages) {
      if (auto why = rank_obstacle(topology, "peer", message.peer)) return why;
      if (auto why = choice_obstacle(topology, call.collective, message.choice.value_or(choice))) {
        return why;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Choice> choices_for(Collective collective) {
  std::vector<Choice> choices;
  if (collective == Collective::putsignal) return {{Algorithm::ce}};
  for (const Algorithm algorithm : every<Algorithm>()) {
    if (!definition_of(algorithm).supports(collective) || traits_of(algorithm).from_file) continue;
    for (const Variant variant : every<Variant>()) {
      if ((variant != Variant::none) != has_variants(collective, algorithm)) continue;
      for (const Protocol protocol : every<Protocol>()) {
        choices.push_back({.algorithm = algorithm, .protocol = protocol, .variant = variant});
      }
    }
  }
  return choices;
}

std::optional<std::string> obstacle(const Topology& topology, const Call& call, Choice choice) {
  if (auto why = choice_obstacle(topology, call.collective, choice)) return why;
  if (is_point_to_point(call.collective)) return message_obstacle(topology, call, choice);
  if (has_root(call.collective)) {
    if (auto why = rank_obstacle(topology, "root", call.root)) return why;
  }
  if (call.count > kMaxBytes.count || nominal_bytes(call, 1) > kMaxBytes) {
    return fmt::format("{} elements are over the limit of {}", call.count, readable(kMaxBytes));
  }
  const AlgorithmDefinition& algorithm = definition_of(choice.algorithm);
  const Task task{topology, call, choice};
  if (algorithm.obstacle != nullptr) {
    if (auto why = algorithm.obstacle(task)) return fmt::format("{} {}", choice.algorithm, *why);
  }
  const int channels = std::max(choice.channels, 1);
  const Division division = algorithm.divide(task);
  if (division.scratch_blocks > 0 && widest_slice_of(task, division, channels) == 0_B) {
    return fmt::format(
        "{} moves {} blocks at once and keeps {}: too many for {} slots or for scratch",
        choice.algorithm, division.widest_move, division.scratch_blocks * channels,
        choice.protocol);
  }
  const int thread_blocks = channels * division.thread_blocks_per_channel;
  if (thread_blocks > topology.thread_block_budget()) {
    return fmt::format("{} {} channels need {} thread blocks, and a rank can keep {} resident",
                       channels, choice.algorithm, thread_blocks, topology.thread_block_budget());
  }
  return std::nullopt;
}

int channels_used(const Topology& topology, const Call& call, Choice choice) {
  if (is_point_to_point(call.collective)) {
    int channels = 1;
    for (const auto* messages : {&call.sends, &call.receives}) {
      for (const Message& message : *messages) {
        channels = std::max(channels, message_channels(topology, call.collective, message, choice));
      }
    }
    return channels;
  }
  const Task task{topology, call, choice};
  const Division division = definition_of(choice.algorithm).divide(task);
  return channels_of(task, division, blocks_of(task, division).size);
}

const Traits& traits_of(Algorithm algorithm) { return definition_of(algorithm).traits; }

void require_runnable(const Topology& topology, const Call& call, Choice choice) {
  if (const auto why = obstacle(topology, call, choice)) {
    throw BadInput("cannot run {}: {}", call.collective, *why);
  }
}

int channel_period(const Topology& topology, const Call& call, Choice choice) {
  return definition_of(choice.algorithm).divide({topology, call, choice}).channel_multiple;
}

int pipeline_depth(const Topology& topology, const Call& call, Choice choice) {
  return definition_of(choice.algorithm).divide({topology, call, choice}).pipeline_depth;
}

bool is_circulant(const Topology& topology, const Call& call, Choice choice) {
  const auto test = definition_of(choice.algorithm).is_circulant;
  return test != nullptr && test({topology, call, choice});
}

Plan plan_channels(const Topology& topology, const Call& call, Choice choice, Rank rank, int first,
                   int last) {
  const AlgorithmDefinition& algorithm = definition_of(choice.algorithm);
  const Task task{topology, call, choice};
  const Division division = algorithm.divide(task);
  const Blocks blocks = blocks_of(task, division);
  const int channels = channels_of(task, division, blocks.size);
  PlanBuilder builder(rank);
  for (int number = first; number < std::min(last, channels); ++number) {
    const Channel channel{task, rank, number, loop_of(task, division, blocks, number, channels),
                          channels};
    if (topology.ranks() > 1) {
      algorithm.emit(channel, builder);
    } else {
      channel.begin_thread_block(builder);
      builder.add({{channel.input()}, {channel.output()}}, {.finishes = reduces(call.collective)});
    }
  }
  Plan made = std::move(builder).finish({0});
  made.collective = call.collective;
  made.in_switch = choice.in_switch;
  return made;
}

Plan plan(const Topology& topology, const Call& call, Choice choice, Rank rank) {
  require_runnable(topology, call, choice);
  if (const auto why = rank_obstacle(topology, "rank", rank)) throw BadInput("{}", *why);
  if (is_point_to_point(call.collective)) {
    std::vector<Plan> plans = plan_messages(topology, {&call, 1}, {&choice, 1}, rank);
    return plans.empty() ? PlanBuilder(rank).finish({0}) : std::move(plans.front());
  }
  return plan_channels(topology, call, choice, rank, 0, call.count > 0 ? kMaxChannels : 0);
}

}  // namespace lockstep
