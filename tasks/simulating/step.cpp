#include <memory>

#include "base/files.hpp"
#include "base/plural.hpp"
#include "model/machine/machine_file.hpp"
#include "tasks/simulating/step_options.hpp"
#include "tasks/simulating/step_output.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

using training::StepPrediction;
using training::StepPredictor;
using training::TrainingRun;

std::vector<TrainingRun> runs_in(Session& session, const std::string& path,
                                 const std::string& series) {
  if (path.empty()) return {};
  training::TrainingRuns file = training::load_runs(path, series);
  session.warn(file.notes);
  return std::move(file.runs);
}

class StepRun {
 public:
  StepRun(Session& session, const StepOptions& flags)
      : session_(session),
        flags_(flags),
        has_job_(flags.has_model() || !flags.passes.forward.empty()),
        settings_(settings_for(session, flags.choice)),
        measured_(runs_in(session, flags.fit, flags.series)),
        runs_(flags.runs.empty() ? measured_ : runs_in(session, flags.runs, flags.series)),
        printer_(session, flags.format, flags.passes.forward.empty(), !has_job_) {
    if (!has_job_ && (runs_.empty() || flags.search))
      throw BadInput("give --model, a model's dimensions from --layers on, --forward or --runs");
    if (!flags.save.empty() && flags.machines.size() > 1)
      throw BadInput("--save takes one machine");
    const std::size_t sizes =
        std::max<std::size_t>(flags.gpu_counts.size() + flags.node_counts.size(), 1);
    flags.check_outputs_of(session, has_job_ ? flags.machines.size() * sizes : 0,
                           {flags.model_name, flags.runs, flags.fit}, flags.save);
    if (flags.has_model()) job_.model = flags.model();
  }

  Exit run() {
    for (const std::string& machine : flags_.machines) {
      const bool plays_few = has_job_ && !flags_.search && measured_.empty();
      StepPredictor predictor(flags_.platform(session_, machine, settings_, plays_few));
      if (!measured_.empty()) fit(predictor);
      if (!has_job_) {
        predict_runs(predictor);
        continue;
      }
      for (const training::Layout& layout :
           flags_.layouts(predictor.ranks_per_node(), job_.model.seq))
        flags_.search ? search(predictor, layout) : predict(predictor, layout, true);
    }
    return status_;
  }

 private:
  void fit(StepPredictor& predictor) {
    const training::ComputeFit result =
        training::fit_figures(predictor, measured_, session_.showing("fitting"));
    printer_.remark_on_fit(predictor.machine(), result);
    Machine machine = predictor.machine();
    machine.source += fmt::format(" Compute figures: fitted to {} in {}.",
                                  counted(result.runs, "training run"), flags_.fit);
    if (!flags_.save.empty()) write_file(flags_.save, machine_toml(machine));
    session_.products.machine = std::make_shared<const Machine>(std::move(machine));
  }

  void predict_runs(StepPredictor& predictor) {
    double errors = 0;
    int compared = 0;
    for (double done = 0; const TrainingRun& run : runs_) {
      session_.progress("predicting", done++ / static_cast<double>(runs_.size()));
      const StepPrediction prediction = training::predict_run(predictor, run);
      printer_.print(predictor.machine(), run, prediction);
      if (!run.measured) continue;
      errors += std::abs(prediction.time() / *run.measured - 1);
      ++compared;
    }
    if (compared == 0) return;
    printer_.rows().remark(fmt::format("simulated; the mean error on {} is {:.1f}%",
                                       counted(compared, "measured run"), 100 * errors / compared));
  }

  void predict(StepPredictor& predictor, const training::Layout& layout, bool with_row) {
    Trace timeline;
    Trace* trace = flags_.needs_timeline(session_) ? &timeline : nullptr;
    const StepPrediction prediction =
        flags_.has_model() ? predictor.predict(job_.model, layout, flags_.seeds_to_try(), trace)
                           : predictor.predict(flags_.passes, layout, flags_.seeds_to_try(), trace);
    const Machine& machine = predictor.machine();
    flags_.check_schedule_ran(session_, prediction.replayed);
    if (with_row) printer_.print(machine, job_, prediction);
    printer_.rows().remark(fmt::format(
        "{}{}, simulated",
        flags_.has_model() ? fmt::format("{} ({:.1f} billion parameters), ", job_.model.name,
                                         training::parameters(job_.model) / 1e9)
                           : "",
        layout.text()));
    printer_.explain(machine, prediction);
    flags_.hand_over(session_, {prediction.step, &prediction.step->workload}, timeline);
    if (session_.wants_report(flags_.report))
      session_.publish(step_report(machine, job_.model.name, prediction, timeline), flags_.report);
  }

  void search(StepPredictor& predictor, const training::Layout& start) {
    const training::SearchResult result = training::search_layouts(
        predictor, job_.model, start, flags_.space, flags_.top, session_.showing("searching"));
    for (const StepPrediction& prediction : result.best) {
      NamedCells row = printer_.print(predictor.machine(), job_, prediction);
      if (&prediction == &result.best.front()) session_.products.answers.push_back(std::move(row));
    }
    printer_.rows().remark(fmt::format("of {}, {} fit in {} GiB, and {} had to be played",
                                       counted(result.layouts, "layout"), result.fitting,
                                       predictor.machine().compute.memory_gib, result.played));
    if (result.best.empty()) {
      status_ = Exit::finding;
    } else {
      predict(predictor, result.best.front().layout, false);
    }
  }

  Session& session_;
  const StepOptions& flags_;
  bool has_job_;  ///< the flags give one, in place of a file of runs
  tuner::Settings settings_;
  std::vector<TrainingRun> measured_;
  std::vector<TrainingRun> runs_;
  TrainingRun job_;
  StepPrinter printer_;
  Exit status_ = Exit::fine;
};

Work declare_step(CLI::App& app) {
  const auto flags = std::make_shared<StepOptions>();
  flags->add_step_flags(app);
  app.get_option("--machine")->required();
  return [flags](Session& session) { return StepRun(session, *flags).run(); };
}

}  // namespace

constinit const Task kStepTask{
    "step", "Predict a model's training step, or search for its best layout",
    "lockstep step --model llama3-70b --machine mi300x --gpus 64 --global-batch 128 --search",
    declare_step, OnCtrlC::winds_down};

}  // namespace lockstep::tasks
