#include "training/layout.hpp"

#include <algorithm>

#include "model/machine/topology.hpp"

namespace lockstep::training {

std::string Layout::text() const {
  std::string words;
  for (const auto& [name, size] :
       {std::pair{"tp", tp}, {"cp", cp}, {"pp", pp}, {"vpp", vpp}, {"ep", ep}}) {
    if (size > 1) words += fmt::format("{} {}, ", name, size);
  }
  return words + fmt::format("dp {}, {} x micro-batch {}", dp(), micro_batches(), micro_batch);
}

std::string flaw_in(const Layout& layout) {
  const auto& [least, most] = std::minmax(
      {layout.gpus, layout.tp, layout.pp, layout.vpp, layout.cp, layout.ep, layout.micro_batch});
  if (least < 1 || most > kMaxRanks || layout.global_batch < 0)
    return fmt::format("GPUs, parallel sizes and the micro-batch must be from 1 to {}", kMaxRanks);
  if (const std::int64_t replica = std::int64_t{layout.tp} * layout.pp * layout.cp;
      layout.gpus % replica != 0) {
    return fmt::format("tp x pp x cp is {}, which does not divide {} GPUs", replica, layout.gpus);
  }
  if (layout.vpp > 1 && layout.pp == 1) return "vpp needs a pipeline: pp is 1";
  if (std::int64_t{layout.pp} * layout.vpp > kMaxLayers)
    return fmt::format("pp x vpp is over the limit of {}", kMaxLayers);
  if (layout.global_batch % (std::int64_t{layout.dp()} * layout.micro_batch) != 0) {
    return fmt::format("the global batch of {} is no multiple of dp {} x micro-batch {}",
                       layout.global_batch, layout.dp(), layout.micro_batch);
  }
  if (layout.micro_batches() > kMaxMicroBatches) {
    return fmt::format("{} micro-batches are over the limit of {}", layout.micro_batches(),
                       kMaxMicroBatches);
  }
  return "";
}

std::string flaw_in(const Layout& layout, const Transformer& model) {
  if (std::string flaw = flaw_in(layout); !flaw.empty()) return flaw;
  if (layout.seq < 1) return "the sequence length is not given";
  if (layout.seq % layout.cp != 0)
    return fmt::format("cp {} does not divide the sequence of {}", layout.cp, layout.seq);
  if (model.heads % layout.tp != 0)
    return fmt::format("tp {} does not divide the {} heads", layout.tp, model.heads);
  // The embedding and the head may each have a chunk to themselves.
  if (layout.chunks() > model.layers + 2)
    return fmt::format("pp x vpp is {}, and there are {} layers", layout.chunks(), model.layers);
  if (std::max(model.experts, 1) % layout.ep != 0)
    return fmt::format("ep {} does not divide the {} experts", layout.ep, model.experts);
  if (layout.replicas() % layout.ep != 0)
    return fmt::format("ep {} does not divide dp x cp, which is {}", layout.ep, layout.replicas());
  if (!(layout.expert_skew >= 1) || (layout.ep > 1 && layout.expert_skew > layout.ep))
    return fmt::format("the experts' skew must be from 1 to ep, which is {}", layout.ep);
  return "";
}

std::vector<Chunk> chunks_of(int layers, int chunks) {
  std::vector<Chunk> all;
  for (int chunk = 0, first = 0; chunk < chunks; first += all[chunk++].layers) {
    // Spare layers go to the middle chunks, and then to the first.
    const int turn = chunk == chunks - 1 ? chunk : chunk == 0 ? chunks - 2 : chunk - 1;
    all.push_back({first, layers / chunks + (turn < layers % chunks ? 1 : 0)});
  }
  return all;
}

std::vector<Pass> passes_of(const Layout& layout, int stage) {
  // Micro-batches go through the chunks in rounds of at least pp, so that the first of a round is
  // back from the last stage by the time that the first stage needs it.
  const int micro_batches = layout.micro_batches();
  const int rounds = std::max(micro_batches / layout.pp, 1);
  const int longest_round = (micro_batches + rounds - 1) / rounds;
  std::vector<Pass> forwards;
  std::vector<Pass> backwards;
  for (int round = 0, first = 0; round < rounds; ++round) {
    const int end = first + micro_batches / rounds + (round < micro_batches % rounds ? 1 : 0);
    for (int own = 0; own < layout.vpp; ++own) {
      for (int micro_batch = first; micro_batch < end; ++micro_batch) {
        forwards.push_back({true, own * layout.pp + stage, micro_batch});
        backwards.push_back({false, (layout.vpp - 1 - own) * layout.pp + stage, micro_batch});
      }
    }
    first = end;
  }
  const int later_stages = layout.pp - stage - 1;
  const int total = static_cast<int>(forwards.size());
  const int warm_up = std::min(
      total, layout.vpp == 1 ? later_stages : 2 * later_stages + (layout.vpp - 1) * longest_round);
  std::vector<Pass> passes;
  for (int i = 0; i < total + warm_up; ++i) {
    if (i < total) passes.push_back(forwards[i]);
    if (i >= warm_up) passes.push_back(backwards[i - warm_up]);
  }
  return passes;
}

}  // namespace lockstep::training
