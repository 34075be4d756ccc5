// Layouts are played in the order of the least time that their computation allows, and the search
// ends when that is more than the slowest one kept. So it finds what playing them all would.
#include "training/search.hpp"

#include <algorithm>

namespace lockstep::training {
namespace {

constexpr int kLargestMicroBatch = 16;
constexpr int kMostChunksInStage = 10;
/// Context parallelism leaves each GPU at least this many tokens of a sequence.
constexpr int kShortestContext = 2048;

std::vector<int> divisors_of(int number, int most) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= std::min(number, std::max(most, 1)); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

/// Replaces each layout by one for each value that `values_for` gives it.
template <typename Value, typename Values>
void vary(std::vector<Layout>& layouts, bool is_free, Value Layout::* field,
          const Values& values_for) {
  if (!is_free) return;
  std::vector<Layout> varied;
  for (Layout layout : layouts) {
    for (const Value value : values_for(layout)) {
      layout.*field = value;
      varied.push_back(layout);
    }
  }
  layouts = std::move(varied);
}

/// Interleaving needs whole rounds of micro-batches, and chunks that are even, if need be with the
/// embedding and the head counted as layers.
bool interleaves_evenly(const Transformer& model, const Layout& layout) {
  return layout.micro_batches() % layout.pp == 0 &&
         (model.layers % layout.chunks() == 0 || (model.layers + 2) % layout.chunks() == 0);
}

std::vector<Layout> candidates(const Transformer& model, const Layout& start,
                               const SearchSpace& space, int ranks_per_node) {
  std::vector<Layout> all{start};
  vary(all, space.tp, &Layout::tp,
       [&](const Layout& l) { return divisors_of(l.gpus, ranks_per_node); });
  vary(all, space.pp, &Layout::pp,
       [&](const Layout& l) { return divisors_of(l.gpus / l.tp, model.layers); });
  vary(all, space.cp, &Layout::cp,
       [](const Layout& l) { return divisors_of(l.gpus / l.tp / l.pp, l.seq / kShortestContext); });
  vary(all, space.ep, &Layout::ep,
       [&](const Layout& l) { return divisors_of(l.gpus, model.experts); });
  vary(all, space.micro_batch, &Layout::micro_batch,
       [](const Layout& l) { return divisors_of(l.global_batch, kLargestMicroBatch); });
  std::erase_if(all, [&](const Layout& l) { return !flaw_in(l, model).empty(); });
  vary(all, space.vpp, &Layout::vpp, [&](Layout l) {
    std::vector<int> chunks{1};
    for (l.vpp = 2; l.pp > 1 && l.vpp <= kMostChunksInStage; ++l.vpp) {
      if (interleaves_evenly(model, l)) chunks.push_back(l.vpp);
    }
    return chunks;
  });
  // ZeRO 1 sends no more than plain data parallelism. Under a pipeline, FSDP would gather the same
  // weights for every micro-batch.
  vary(all, space.sharding, &Layout::sharding, [](const Layout& l) {
    return l.pp > 1 || l.replicas() == 1 ? std::vector{Sharding::optimizer}
                                         : std::vector{Sharding::optimizer, Sharding::full};
  });
  return all;
}

}  // namespace

SearchResult search_layouts(StepPredictor& predictor, const Transformer& model, const Layout& start,
                            const SearchSpace& space, int count, const OnProgress& on_progress) {
  if (start.global_batch == 0 || start.seq == 0)
    throw BadInput("a search needs the global batch and the sequence length");
  const Transformer whole = model.completed();
  const Machine& machine = predictor.machine();
  SearchResult result;
  std::vector<std::pair<Time, Layout>> queue;
  for (Layout layout : candidates(whole, start, space, predictor.ranks_per_node())) {
    ++result.layouts;
    const auto fits = [&] { return fits_in(memory_of(whole, layout), machine.compute.memory_gib); };
    // Recomputation only ever adds time, so it is for layouts that do not fit without it.
    if (space.recompute && !fits()) layout.recompute = Recompute::full;
    if (fits()) queue.emplace_back(least_step(whole, layout, machine), layout);
  }
  if (result.layouts == 0) {
    throw BadInput(
        "no layout divides the model and a batch of {} among {} GPUs, as the flags allow",
        start.global_batch, start.gpus);
  }
  result.fitting = static_cast<int>(queue.size());
  std::ranges::sort(queue, {}, &std::pair<Time, Layout>::first);

  std::vector<StepPrediction>& best = result.best;
  for (const auto& [least, layout] : queue) {
    const Time to_beat = std::ssize(best) < count ? Time::max() : best.back().time();
    if (least > to_beat) break;
    if (on_progress) {
      const auto end =
          std::ranges::upper_bound(queue, to_beat, {}, &std::pair<Time, Layout>::first);
      on_progress(result.played / static_cast<double>(end - queue.begin()));
    }
    StepPrediction prediction = predictor.predict(whole, layout);
    ++result.played;
    const auto place = std::ranges::upper_bound(best, prediction.time(), {}, &StepPrediction::time);
    best.insert(place, std::move(prediction));
    if (std::ssize(best) > count) best.pop_back();
  }
  return result;
}

}  // namespace lockstep::training
