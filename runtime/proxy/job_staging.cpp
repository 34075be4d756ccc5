#include "runtime/proxy/job_staging.hpp"

#include <algorithm>

#include "base/parallel.hpp"
#include "model/algorithms/planner.hpp"

namespace lockstep::runtime {
namespace {

/// Each size is in a band of its own, so beyond this many ranks only some sizes are selected for.
constexpr int kMostRanksPricedAtEachSize = 512;

/// One collective's choice at each size.
class ChoicesBySize {
 public:
  ChoicesBySize(const tuner::Job& job, Collective collective, std::span<const Bytes> sizes)
      : job_(&job), collective_(collective), sizes_(sizes), choices_(sizes.size()) {}

  /// The sizes to select for next; none once all are settled. A choice that wins at two sizes is
  /// taken to win between them, unless the job is small or the user's table could say otherwise.
  std::vector<std::size_t> open_sizes() {
    const bool each = job_->topology().ranks() <= kMostRanksPricedAtEachSize ||
                      job_->selector().settings().table != nullptr;
    std::vector<std::size_t> open;
    for (std::size_t i = 0; i < choices_.size(); ++i) {
      if (!choices_[i] &&
          (each || i + 1 == choices_.size() || is_empty(i) || i == 0 || is_empty(i - 1)))
        open.push_back(i);
    }
    if (!open.empty()) return open;
    for (std::size_t low = 0, high = 1; high < choices_.size(); ++high) {
      if (!choices_[high]) continue;
      if (choices_[low] == choices_[high]) {
        for (std::size_t i = low + 1; i < high; ++i) choices_[i] = choices_[low];
      } else if (high > low + 1) {
        open.push_back((low + high) / 2);
      }
      low = high;
    }
    return open;
  }

  /// May run for several sizes at once, so each has a selector of its own.
  void select(std::size_t size) {
    Call call = job_->call(collective_, sizes_[size]);
    choices_[size] =
        tuner::Selector(job_->topology(), job_->selector().settings()).select(call, Rank{0});
  }

  Plan plan_of(std::size_t size, Rank rank) const {
    // Each message of a point-to-point call has its own choice.
    if (is_point_to_point(collective_)) return job_->plan(collective_, sizes_[size], rank);
    return plan(job_->topology(), job_->call(collective_, sizes_[size], rank), *choices_[size],
                rank);
  }

 private:
  /// A size that rounds down to no elements says nothing of the larger ones.
  bool is_empty(std::size_t size) const {
    return nominal_bytes(job_->call(collective_, sizes_[size]), job_->topology().ranks()) == 0_B;
  }

  const tuner::Job* job_;
  Collective collective_;
  std::span<const Bytes> sizes_;
  std::vector<std::optional<Choice>> choices_;
};

/// How many rounds it takes is not known, so each counts for half of the progress that is left.
void select_all(std::span<ChoicesBySize> sweeps, const OnProgress& on_progress) {
  for (double left = 1;; left /= 2) {
    std::vector<std::pair<ChoicesBySize*, std::size_t>> open;
    for (ChoicesBySize& sweep : sweeps) {
      for (const std::size_t size : sweep.open_sizes()) open.emplace_back(&sweep, size);
    }
    if (open.empty()) return;
    in_parallel(
        open.size(), [&](std::size_t i) { open[i].first->select(open[i].second); },
        [&](double fraction) { on_progress(1 - left + (fraction * left / 2)); });
  }
}

}  // namespace

std::vector<NicDemand> staging_of(const tuner::Job& job, std::span<const Collective> collectives,
                                  std::span<const Bytes> sizes, const OnProgress& on_progress) {
  constexpr double kSelectingShare = 0.9;
  const auto show = [&](double fraction) {
    if (on_progress) on_progress(fraction);
  };
  std::vector<ChoicesBySize> sweeps;
  for (const Collective collective : collectives) sweeps.emplace_back(job, collective, sizes);
  select_all(sweeps, [&](double fraction) { show(kSelectingShare * fraction); });

  const Topology& topology = job.topology();
  std::span<const Rank> fullest;
  for (int node = 0; node < topology.nodes(); ++node) {
    if (topology.members(node).size() > fullest.size()) fullest = topology.members(node);
  }
  StagingEstimate estimate(topology, job.selector().settings().net_shared_buffers);
  const auto calls = static_cast<double>(sweeps.size() * sizes.size());
  for (double done = 0; const ChoicesBySize& sweep : sweeps) {
    for (std::size_t size = 0; size < sizes.size(); ++size) {
      for (const Rank rank : fullest) estimate.add(sweep.plan_of(size, rank));
      show(kSelectingShare + ((1 - kSelectingShare) * ++done / calls));
    }
  }
  return estimate.demands();
}

}  // namespace lockstep::runtime
