#include "tasks/simulating/step_output.hpp"

#include "base/plural.hpp"
#include "base/time_text.hpp"

namespace lockstep::tasks {
namespace {

std::vector<Column> step_columns(bool with_model, bool with_measured) {
  const auto of_model = [&](const char* heading) { return with_model ? heading : ""; };
  return {{"machine", "machine", 8},
          {"series", ""},
          {"model", with_measured ? "model" : "", 13},
          {"seq", with_measured ? "seq" : "", 6},
          {"gpus", "gpus", 6},
          {"tp", "tp", 3},
          {"cp", of_model("cp"), 3},
          {"pp", "pp", 3},
          {"vpp", "vpp", 3},
          {"ep", of_model("ep"), 3},
          {"dp", "dp", 5},
          {"micro_batch", of_model("micro"), 5},
          {"global_batch", "batch", 6},
          {"sharding", of_model("sharding"), 9},
          {"recompute", of_model("recompute"), 9},
          {"precision", ""},
          {"predicted_s", "step", 10},
          {"measured_s", with_measured ? "measured" : "", 10},
          {"error_percent", with_measured ? "error(%)" : "", 8, 1},
          {"tokens_s", of_model("tokens/s"), 9, 0},
          {"tokens_s_gpu", of_model("per GPU"), 8, 0},
          {"mfu_percent", of_model("MFU(%)"), 6, 1},
          {"memory_gib", of_model("GiB"), 6, 1},
          {"fits", of_model("fits"), 4},
          {"computation_s", ""},
          {"bubble_s", ""},
          {"straggling_s", ""},
          {"straggler", ""},
          {"communication_s", ""},
          {"link", ""},
          {"least_s", ""},
          {"most_s", ""},
          {"bottleneck", ""},
          {"origin", ""},
          {"predicted_low_s", "low", 10},
          {"predicted_high_s", "high", 10}};
}

double in_gib(Bytes bytes) { return static_cast<double>(bytes.count) / 0x1p30; }

std::string memory_summary(const Machine& machine, const training::StepPrediction& prediction) {
  const training::MemoryUse peak = prediction.peak_memory();
  return fmt::format(
      "the fullest GPU holds {:.1f} of {} GiB{}: weights {:.1f}, gradients {:.1f}, optimizer "
      "{:.1f}, "
      "activations {:.1f}",
      in_gib(peak.total()), machine.compute.memory_gib,
      prediction.fits ? "" : ", which DOES NOT FIT", in_gib(peak.weights), in_gib(peak.gradients),
      in_gib(peak.optimizer), in_gib(peak.activations));
}

}  // namespace

StepPrinter::StepPrinter(Session& session, Format format, bool with_model, bool with_measured)
    : format_(format),
      columns_(step_columns(with_model, with_measured)),
      rows_(session.rows(format, columns_)) {}

NamedCells StepPrinter::print(const Machine& machine, const training::TrainingRun& run,
                              const training::StepPrediction& prediction) {
  const training::Layout& layout = prediction.layout;
  const sim::Breakdown& parts = prediction.job().breakdown;
  const auto seconds = [&](Time time) { return time_cell(format_, time, std::chrono::seconds(1)); };
  const auto text = [](std::string_view words) {
    return words.empty() ? Cell{} : std::string(words);
  };
  NamedCells cells{
      {"machine", machine.name},
      {"series", text(run.series)},
      {"model", text(run.model.name)},
      {"predicted_s", seconds(prediction.time())},
      {"predicted_low_s", seconds(prediction.time() * prediction.replayed.ranges[0].low)},
      {"predicted_high_s", seconds(prediction.time() * prediction.replayed.ranges[0].high)},
      {"computation_s", seconds(parts.computation)},
      {"bubble_s", seconds(parts.bubble)},
      {"straggling_s", seconds(parts.straggling)},
      {"communication_s", seconds(parts.communication)},
      {"link", text(parts.link)},
      {"least_s", seconds(prediction.replayed.spreads[0].least)},
      {"most_s", seconds(prediction.replayed.spreads[0].most)},
      {"bottleneck", prediction.job().bottleneck},
      {"origin", text(name_of(tuner::Origin::simulated))}};
  for (const auto& [key, count] : {std::pair{"gpus", layout.gpus},
                                   {"tp", layout.tp},
                                   {"cp", layout.cp},
                                   {"pp", layout.pp},
                                   {"vpp", layout.vpp},
                                   {"ep", layout.ep},
                                   {"dp", layout.dp()},
                                   {"micro_batch", layout.micro_batch},
                                   {"global_batch", layout.global_batch}}) {
    cells[key] = std::int64_t{count};
  }
  if (parts.straggler) cells["straggler"] = std::int64_t{index(*parts.straggler)};
  if (!prediction.memory.empty()) {
    cells.insert(
        {{"seq", std::int64_t{layout.seq}},
         {"sharding", text(name_of(layout.sharding))},
         {"recompute", text(name_of(layout.recompute))},
         {"precision", text(name_of(layout.precision))},
         {"tokens_s", prediction.tokens_per_s},
         {"tokens_s_gpu", prediction.tokens_per_s / layout.gpus},
         {"mfu_percent", 100 * prediction.utilisation},
         {"memory_gib", in_gib(prediction.peak_memory().total())},
         {"fits", format_ == Format::table ? text(prediction.fits ? "yes" : "NO")
                                           : Cell{std::int64_t{prediction.fits ? 1 : 0}}}});
  }
  if (run.measured) {
    cells.insert({{"measured_s", seconds(*run.measured)},
                  {"error_percent", 100 * (prediction.time() / *run.measured - 1)}});
  }
  print_named(*rows_, columns_, cells);
  return cells;
}

void StepPrinter::explain(const Machine& machine,
                          const training::StepPrediction& prediction) const {
  for (const std::string& line : step_summary(prediction.replayed, 0)) rows_->remark(line);
  if (!prediction.memory.empty()) rows_->remark(memory_summary(machine, prediction));
  remark_on_cluster(*rows_, prediction.replayed, machine);
}

void StepPrinter::remark_on_fit(const Machine& machine, const training::ComputeFit& fit) const {
  std::vector<std::string> changes;
  for (const ComputeKey& key : compute_keys()) {
    const double before = fit.before.*key.figure;
    const double after = fit.after.*key.figure;
    if (key.figure != &ComputeFigures::fitted_runs && std::abs(after - before) > 0.005 * before)
      changes.push_back(fmt::format("{} {:.3g} (was {:.3g})", key.name, after, before));
  }
  rows_->remark(fmt::format("fitted {} to {}: their mean error is {:.1f}%, and was {:.1f}%",
                            machine.name, counted(fit.runs, "run"), 100 * fit.error_after,
                            100 * fit.error_before));
  if (!changes.empty()) rows_->remark(fmt::format("{}", fmt::join(changes, ", ")));
}

report::Report step_report(const Machine& machine, const std::string& model,
                           const training::StepPrediction& prediction, const Trace& timeline) {
  report::Report page("Simulated step of " + (model.empty() ? "a pipeline" : model),
                      fmt::format("{} of {}: {}", counted(prediction.layout.gpus, "GPU"),
                                  machine.name, prediction.layout.text()));
  if (!prediction.memory.empty()) {
    page.figures({{"Step", readable(prediction.time())},
                  {"Tokens a second", fmt::format("{:.0f}", prediction.tokens_per_s)},
                  {"Model FLOPs utilisation", fmt::format("{:.1f}%", 100 * prediction.utilisation)},
                  {prediction.fits ? "Memory" : "Memory: it does not fit",
                   approximate_size(prediction.peak_memory().total())}});
  }
  add_step(page, prediction.step->workload, prediction.replayed, timeline);
  std::vector<report::Share> stages;
  stages.reserve(prediction.memory.size());
  for (const training::MemoryUse& use : prediction.memory) {
    stages.push_back({fmt::format("stage {}", stages.size()),
                      in_gib(use.total()) / machine.compute.memory_gib,
                      fmt::format("{}, of which activations {}", approximate_size(use.total()),
                                  approximate_size(use.activations))});
  }
  page.shares("Memory of each GPU", stages);
  return page;
}

}  // namespace lockstep::tasks
