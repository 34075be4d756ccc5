#include "tasks/simulating/sim_options.hpp"

#include "backend/sim/adaptation.hpp"
#include "base/files.hpp"
#include "base/plural.hpp"
#include "base/progress.hpp"
#include "base/text.hpp"
#include "report/timeline.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

constexpr std::size_t kMaxShapes = 1000;

std::vector<sim::Fault> parsed_faults(std::span<const std::string> texts) {
  std::vector<sim::Fault> faults;
  for (const std::string& text : texts) faults.push_back(sim::parse_fault(text));
  return faults;
}

/// Replaces one of the shape's flags by one that takes a list.
template <typename Value>
CLI::Option* take_list(CLI::App& app, const std::string& flag, std::vector<Value>& values) {
  CLI::Option* single = app.get_option(flag);
  const std::string help = single->get_description() + ". A list makes a sweep";
  app.remove_option(single);
  return app.add_option(flag, values, help)->delimiter(',')->allow_extra_args(false);
}

}  // namespace

void SimOptions::add_to(CLI::App& app) {
  shape.add_to(app);
  take_list(app, "--machine", machines);
  take_list(app, "--nodes", node_counts)->check(CLI::Range(1, kMaxRanks))->excludes("--layout");
  add_choice_options(app, choice);
  add_stock_flag(app, choice);
  add_format_option(app, format);
  app.add_flag("--exact", exact,
               "Play every step of every thread block: slow, and the oracle for the rest");
  app.add_option("--fault", faults, fmt::format("May be repeated. One of {}", sim::kFaultForms))
      ->allow_extra_args(false)
      ->type_name("FAULT");
  app.add_flag("--adapt", adapt,
               "Plan as a job would that knew of its slow and dead NICs and links")
      ->needs("--fault");
  app.add_option_function<std::string>(
      "--placement", [this](const std::string& name) { placement = parse<Placement>(name); },
      "block (default): ranks fill each node in turn; cyclic: they are dealt to the nodes; random: "
      "they are shuffled; scattered: the nodes lie anywhere in the fabric");
  app.add_option_function<std::uint64_t>(
      "--seed", [this](std::uint64_t value) { seed = value; },
      "Of ECMP paths and random placement, in place of the machine file's");
  app.add_option("--trace", trace, "Write a timeline for Perfetto to this file")->type_name("FILE");
  app.add_option("--report", report, "Write an HTML page to this file")->type_name("FILE");
}

std::vector<ShapeOptions> SimOptions::shapes() const {
  if (machines.size() * std::max<std::size_t>(node_counts.size(), 1) > kMaxShapes)
    throw BadInput("a sweep takes at most {} pairs of a machine and a node count", kMaxShapes);
  std::vector<ShapeOptions> all;
  for (const std::string& machine : machines.empty() ? std::vector<std::string>(1) : machines) {
    for (const int nodes : node_counts.empty() ? std::vector{1} : node_counts) {
      all.push_back(shape);
      all.back().machine = machine;
      all.back().nodes = nodes;
    }
  }
  return all;
}

Topology SimOptions::topology(Session& session, const ShapeOptions& where) const {
  return topology(where.topology(session));
}

Topology SimOptions::topology(Topology in_order) const {
  Topology healthy = placed(std::move(in_order), placement, seed);
  return adapt ? sim::adapted_to(healthy, known_faults()) : std::move(healthy);
}

std::vector<sim::Fault> SimOptions::known_faults() const {
  return adapt ? parsed_faults(faults) : std::vector<sim::Fault>{};
}

sim::RunOptions SimOptions::simulation() const {
  sim::RunOptions options{.method = exact ? sim::Method::exact : sim::Method::folded};
  options.faults = parsed_faults(faults);
  if (adapt) std::erase_if(options.faults, sim::can_be_planned_for);
  options.progress = [](std::string_view, double) { stop_if_interrupted(); };
  return options;
}

std::string traffic_summary(std::span<const sim::LinkUse> links) {
  std::vector<std::string> kinds;
  for (const sim::LinkUse& use : links) {
    if (use.kind == ResourceKind::duplex) continue;
    kinds.push_back(fmt::format("{} {} (at most {:.0f}% busy: {})", use.kind,
                                approximate_size(use.bytes), 100 * use.peak_utilisation,
                                use.busiest));
  }
  return kinds.empty() ? "no traffic" : fmt::format("{}", fmt::join(kinds, "; "));
}

void add_utilisation(report::Report& report, std::string_view title,
                     std::span<const sim::LinkUse> links) {
  std::vector<report::Share> shares;
  for (const sim::LinkUse& use : links) {
    shares.push_back({fmt::format("{}, busiest", use.kind), use.peak_utilisation, use.busiest});
    shares.push_back(
        {fmt::format("{}, mean", use.kind), use.mean_utilisation,
         fmt::format("{} over {}", approximate_size(use.bytes), counted(use.links, "link"))});
  }
  if (!shares.empty()) report.shares(title, shares);
}

void save_trace(Session& session, const std::string& path, const Trace& trace) {
  write_file(path, report::perfetto_json(trace));
  if (trace.full())
    session.warn(fmt::format("the trace stops at its limit of {} spans", Trace::kMaxSpans));
}

}  // namespace lockstep::tasks
