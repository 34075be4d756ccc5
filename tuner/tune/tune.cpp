#include "tuner/tune/tune.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "model/algorithms/planner.hpp"
#include "model/plan/program.hpp"
#include "tuner/tune/estimate.hpp"

namespace lockstep::tuner {
namespace {

constexpr std::size_t kSizeFolds = 8;

using MeasuredJobs = std::map<JobShape, MeasuredJob>;

class LogRatios {
 public:
  /// The sizes of a job err together, so their margins do not cancel.
  void add(Bytes bytes, double log_ratio, double log_margin = 0) {
    sum_ += log_ratio;
    margins_ += log_margin;
    if (++count_ == 1 || std::abs(log_ratio) > std::abs(worst_))
      std::tie(worst_, worst_at_) = std::tie(log_ratio, bytes);
  }
  std::optional<RatioSummary> summary() const {
    if (count_ == 0) return std::nullopt;
    return RatioSummary{std::exp(sum_ / count_), std::exp(worst_), worst_at_,
                        std::exp(margins_ / count_)};
  }

 private:
  double sum_ = 0;
  double margins_ = 0;
  int count_ = 0;
  double worst_ = 0;
  Bytes worst_at_;
};

/// Why the table cannot hold the arm.
std::optional<std::string> arm_obstacle(Collective collective, const Arm& arm, bool stock_only) {
  if (arm == Arm{}) return std::nullopt;
  if (collective == Collective::putsignal) return "it has no choice to make";
  if (collective == Collective::alltoallv)
    return "its rows give totals, and it is selected by message";
  if (arm.channels > kMaxChannels) return fmt::format("the limit is {} channels", kMaxChannels);
  if (stock_only) {
    if (is_stock_pair(collective, arm.choices)) return std::nullopt;
    return "the tuner format takes only pairs of an algorithm and a protocol that stock RCCL has";
  }
  const auto allowed = [&](Choice choice) { return arm.choices.contains(choice); };
  if (std::ranges::any_of(choices_for(collective), allowed)) return std::nullopt;
  return "Lockstep has no such choice";
}

/// A rule's conditions are the collective and the job's shape, so rows that differ in anything else
/// count as repeats.
void check_pooling(std::span<const Measurement> rows, std::vector<std::string>& notes) {
  std::set<std::string_view> gpus;
  std::set<DataType> types;
  std::set<Origin> origins;
  for (const Measurement& row : rows) {
    if (!row.gpu.empty()) gpus.insert(row.gpu);
    if (row.type) types.insert(*row.type);
    origins.insert(row.origin);
  }
  const auto is_another = [&](std::string_view gpu) {
    return canonical(gpu) != canonical(*gpus.begin());
  };
  if (std::ranges::any_of(gpus, is_another)) {
    throw BadInput(
        "the rows come from {}: tune one kind of GPU at a time, or rename them with `lockstep "
        "import --gpu`",
        fmt::join(gpus, " and "));
  }
  if (types.size() > 1)
    notes.push_back(fmt::format("rows of {} are pooled", fmt::join(types, " and ")));
  if (origins.size() > 1) notes.emplace_back("measured and simulated rows are pooled");
}

MeasuredJobs usable_jobs(std::span<const Measurement> rows, const TuneOptions& options,
                         std::vector<std::string>& notes) {
  MeasuredJobs jobs;
  for (auto& [job, times] : gather_times(rows, options.noise)) {
    std::map<std::string, std::set<std::string>> left_out;  // names, by reason
    std::set<Bytes> sizes;
    for (auto arm = times.begin(); arm != times.end();) {
      const auto why = arm_obstacle(job.collective, arm->first, options.stock_only);
      const ChoiceSet choices = arm->first.choices;
      const std::string name =
          choices.algorithms == 0 ? "another library's algorithm" : describe(choices);
      if (why) left_out[*why].insert(name);
      for (const auto& [bytes, time] : arm->second) sizes.insert(bytes);
      arm = why ? times.erase(arm) : std::next(arm);
    }
    if (sizes.size() * times.size() > kMaxTunedPoints) {
      throw BadInput("{}: {} sizes of {} choices are over the limit of {} points", job_name(job),
                     sizes.size(), times.size(), kMaxTunedPoints);
    }
    for (const auto& [why, names] : left_out) {
      notes.push_back(
          fmt::format("{}: left out {}: {}", job_name(job), fmt::join(names, ", "), why));
    }
    if (times.size() == times.count(Arm{})) {
      if (left_out.empty())
        notes.push_back(job_name(job) + ": no rule, as no row names its algorithm or protocol");
      continue;
    }
    if (times.size() == 1)
      notes.push_back(job_name(job) + ": one choice was measured, with no rival");
    jobs.emplace(job, MeasuredJob{std::move(times), JobModel(options.machine, job)});
  }
  return jobs;
}

/// The grid's time for the rule's arm, if it has one.
std::optional<double> time_under(const Rule& rule, const SizeGrid& grid, const GridPoint& point) {
  const auto arm = std::ranges::find(grid.arms, arm_for(rule, point.bytes));
  if (arm == grid.arms.end() || !point.times[arm - grid.arms.begin()]) return std::nullopt;
  return point.times[arm - grid.arms.begin()]->value;
}

void add_loss(const Rule& rule, const JobTimes& times, const SizeGrid& grid, const GridPoint& point,
              LogRatios& losses) {
  std::optional<double> best;
  for (const auto& [arm, arm_times] : times) {
    const auto time = arm_times.find(point.bytes);
    if (arm != Arm{} && time != arm_times.end())
      best = std::min(best.value_or(time->second.value), time->second.value);
  }
  const std::optional<double> chosen = time_under(rule, grid, point);
  if (best && chosen) losses.add(point.bytes, std::max(*chosen - *best, 0.0));
}

std::optional<RatioSummary> loss_of(const Rule& rule, const JobTimes& times, const SizeGrid& grid) {
  LogRatios losses;
  for (const GridPoint& point : grid.points) add_loss(rule, times, grid, point, losses);
  return losses.summary();
}

/// Each fold hides every eighth size from the fit, other than the first and the last.
std::optional<RatioSummary> cross_validated_loss(const MeasuredJob& measured,
                                                 const SizeGrid& grid) {
  std::vector<const GridPoint*> points;
  for (const GridPoint& point : grid.points) {
    if (!point.predicted) points.push_back(&point);
  }
  LogRatios losses;
  for (std::size_t fold = 1; fold <= kSizeFolds; ++fold) {
    std::vector<const GridPoint*> hidden;
    for (std::size_t i = fold; i + 1 < points.size(); i += kSizeFolds) hidden.push_back(points[i]);
    JobTimes seen = measured.times;
    for (auto& [arm, times] : seen) {
      for (const GridPoint* point : hidden) times.erase(point->bytes);
    }
    std::erase_if(seen, [](const auto& arm) { return arm.second.empty(); });
    const Rule rule = fit_rule(measured.model.job(), measured_grid(seen, measured.model));
    for (const GridPoint* point : hidden) add_loss(rule, measured.times, grid, *point, losses);
  }
  return losses.summary();
}

std::optional<RatioSummary> gain_over_default(const Rule& rule, const JobTimes& times,
                                              const SizeGrid& grid) {
  const auto usual = times.find(Arm{});
  LogRatios gains;
  for (const GridPoint& point : grid.points) {
    if (point.predicted || usual == times.end() || !usual->second.contains(point.bytes)) continue;
    if (const std::optional<double> chosen = time_under(rule, grid, point)) {
      gains.add(point.bytes, usual->second.at(point.bytes).value - *chosen);
    }
  }
  return gains.summary();
}

/// The default takes the grid's time for its pair if there is one, since that has been measured or
/// corrected as the rule's has. `measured` has the sizes to pass over.
std::optional<RatioSummary> predicted_gain(const Rule& rule, const SizeGrid& grid,
                                           const JobModel& model, const ArmTimes& measured = {}) {
  LogRatios gains;
  for (const GridPoint& point : grid.points) {
    const std::optional<double> chosen = time_under(rule, grid, point);
    if (!chosen || measured.contains(point.bytes)) continue;
    const auto usual = model.stock_default(point.bytes);
    if (!usual) break;
    std::optional<double> on_grid;
    for (std::size_t i = 0; i < grid.arms.size(); ++i) {
      if (grid.arms[i].choices == usual->choices && point.times[i])
        on_grid = std::min(on_grid.value_or(point.times[i]->value), point.times[i]->value);
    }
    const Arm arm = arm_for(rule, point.bytes);
    if (arm == Arm{}) {
      gains.add(point.bytes, 0);
      continue;
    }
    // Two modelled times err apart, each by half of a range. The errors of one pair cancel.
    const bool certain = (on_grid && !point.predicted) || arm.choices == usual->choices;
    gains.add(point.bytes, on_grid.value_or(usual->log_time) - *chosen,
              certain ? 0 : std::log(usual->range.high / usual->range.low) / std::numbers::sqrt2);
  }
  return gains.summary();
}

std::vector<ModelResidual> model_residuals(const MeasuredJob& measured) {
  std::map<ChoiceSet, LogRatios> ratios;
  for (const auto& [arm, times] : measured.times) {
    for (const auto& [bytes, time] : times) {
      if (const auto modelled = measured.model.log_time(arm, bytes))
        ratios[arm.choices].add(bytes, time.value - *modelled);
    }
  }
  std::vector<ModelResidual> residuals;
  residuals.reserve(ratios.size());
  for (const auto& [choices, ratio] : ratios) residuals.push_back({choices, *ratio.summary()});
  return residuals;
}

/// Those that differ from `job` in their node count alone, and like it use the network or do not.
std::vector<const MeasuredJob*> jobs_like(JobShape job, const MeasuredJobs& jobs) {
  std::vector<const MeasuredJob*> like;
  for (const auto& [other, measured] : jobs) {
    if (other.collective == job.collective && other.nodes != job.nodes &&
        (other.nodes > 1) == (job.nodes > 1) &&
        std::int64_t{other.ranks} * job.nodes == std::int64_t{job.ranks} * other.nodes) {
      like.push_back(&measured);
    }
  }
  return like;
}

/// Predictions keep to the choices that were measured. Where those are no filter, these join them.
std::vector<Arm> untried_arms(JobShape job, const std::set<Arm>& tried, bool stock_only) {
  std::set<ChoiceSet> rivals;
  for (const Arm& arm : tried) rivals.insert(arm.choices);
  rivals.erase(ChoiceSet{});
  if (rivals.size() > 1) return {};
  std::vector<Arm> arms;
  for (const Choice choice : choices_for(job.collective)) {
    const Arm arm{ChoiceSet::of(choice)};
    // Direct to every peer across nodes is for the shipped tables to allow, not for a prediction.
    const bool direct_across =
        choice.algorithm == Algorithm::direct && job.nodes > 1 && is_stock(job.collective);
    if (direct_across || rivals.contains(arm.choices)) continue;
    if (!arm_obstacle(job.collective, arm, stock_only)) arms.push_back(arm);
  }
  return arms;
}

std::set<Arm> arms_of(const std::vector<const MeasuredJob*>& jobs) {
  std::set<Arm> arms;
  for (const MeasuredJob* job : jobs) {
    for (const auto& [arm, times] : job->times) arms.insert(arm);
  }
  return arms;
}

SizeGrid grid_from_like_jobs(const JobModel& model, const MeasuredJobs& jobs, bool stock_only) {
  const std::vector<const MeasuredJob*> like = jobs_like(model.job(), jobs);
  const std::set<Arm> tried = arms_of(like);
  std::vector<Arm> arms = untried_arms(model.job(), tried, stock_only);
  arms.insert(arms.begin(), tried.begin(), tried.end());
  return predicted_grid(model, arms, like);
}

TunedJob tune_measured(const MeasuredJob& measured, const MeasuredJobs& jobs, bool stock_only) {
  const JobShape job = measured.model.job();
  const SizeGrid grid = measured_grid(measured.times, measured.model,
                                      untried_arms(job, arms_of({&measured}), stock_only));
  TunedJob tuned{job, fit_rule(job, grid)};
  tuned.loss = loss_of(tuned.rule, measured.times, grid);
  tuned.loss_at_unseen_sizes = cross_validated_loss(measured, grid);
  if (!jobs_like(job, jobs).empty()) {
    const Rule unseen = fit_rule(job, grid_from_like_jobs(measured.model, jobs, stock_only));
    if (!unseen.bands.empty()) tuned.loss_at_unseen_nodes = loss_of(unseen, measured.times, grid);
  }
  tuned.gain = gain_over_default(tuned.rule, measured.times, grid);
  const auto usual = measured.times.find(Arm{});
  tuned.predicted_gain = predicted_gain(tuned.rule, grid, measured.model,
                                        usual != measured.times.end() ? usual->second : ArmTimes{});
  tuned.residuals = model_residuals(measured);
  return tuned;
}

/// Each measured collective and number of ranks per node, on each of `nodes`.
std::set<JobShape> unmeasured_jobs(const MeasuredJobs& jobs, const std::vector<int>& nodes) {
  std::set<JobShape> wanted;
  for (const auto& [job, measured] : jobs) {
    if (job.ranks % job.nodes != 0) continue;
    for (const int count : nodes) {
      const std::int64_t ranks = std::int64_t{job.ranks / job.nodes} * count;
      if (ranks > kMaxRanks) throw BadInput("--nodes {} makes over {} ranks", count, kMaxRanks);
      const JobShape other{job.collective, count, static_cast<int>(ranks)};
      if (!jobs.contains(other)) wanted.insert(other);
    }
  }
  return wanted;
}

}  // namespace

Table Tuning::table() const {
  Table table;
  for (const TunedJob& job : jobs) table.rules.push_back(job.rule);
  return table;
}

Tuning tune(std::span<const Measurement> rows, const TuneOptions& options) {
  Tuning tuning;
  check_pooling(rows, tuning.notes);
  const MeasuredJobs jobs = usable_jobs(rows, options, tuning.notes);
  if (jobs.empty()) {
    tuning.notes.emplace_back(
        "say what each run forced: with --names '{algo}-{proto}', a manifest, or `lockstep import "
        "--algo A --proto P`");
    throw BadInput("there is nothing to tune\n{}", fmt::join(tuning.notes, "\n"));
  }
  const std::set<JobShape> unmeasured = unmeasured_jobs(jobs, options.nodes);
  auto count_job = [&, started = 0.0]() mutable {
    if (options.on_progress)
      options.on_progress(started++ / static_cast<double>(jobs.size() + unmeasured.size()));
  };
  for (const auto& [job, measured] : jobs) {
    count_job();
    tuning.jobs.push_back(tune_measured(measured, jobs, options.stock_only));
  }
  for (const JobShape job : unmeasured) {
    count_job();
    const JobModel model(options.machine, job);
    const SizeGrid grid = grid_from_like_jobs(model, jobs, options.stock_only);
    const Rule rule = fit_rule(job, grid);
    if (!rule.bands.empty()) {
      tuning.jobs.push_back({.job = job,
                             .rule = rule,
                             .measured = false,
                             .predicted_gain = predicted_gain(rule, grid, model)});
    } else if (options.machine != nullptr) {
      tuning.notes.push_back(job_name(job) + ": no rule, as no measured choice can run there");
    } else {
      throw BadInput(
          "{} lies outside the measured jobs on several nodes: predicting it needs --machine",
          job_name(job));
    }
  }
  if (tuning.jobs.size() > kMaxRules) throw BadInput("a table holds at most {} jobs", kMaxRules);
  std::ranges::sort(tuning.jobs, {}, &TunedJob::job);
  return tuning;
}

}  // namespace lockstep::tuner
