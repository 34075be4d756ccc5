// The task `explain`: the choice for one call, and why.
#include <nlohmann/json.hpp>

#include "base/progress.hpp"
#include "model/cost/bound.hpp"
#include "model/cost/step_timing.hpp"
#include "tasks/call_options.hpp"
#include "tasks/task.hpp"

namespace lockstep::tasks {
namespace {

/// NVLS goes by its own name, and not by that of the plan that stands for it.
std::string algorithm_name(Choice choice) {
  return std::string(choice.in_switch ? name_of(tuner::nvls_kind(choice))
                                      : name_of(choice.algorithm));
}

/// As `sim` would correct it. The candidates keep the times by which they were ranked.
Cost corrected_cost(const tuner::Explanation& told) {
  return {told.cost.time * told.outlook.correction, told.cost.limit};
}

/// The ends of the 80% range, in microseconds.
std::pair<double, double> range_of(const tuner::Explanation& told) {
  const double time = corrected_cost(told).time.count();
  return {time * told.outlook.range.low, time * told.outlook.range.high};
}

/// Cells in the order in which JSON has them.
using Facts = std::vector<std::pair<std::string_view, Cell>>;

Facts choice_facts(Choice choice, const std::optional<Cost>& cost) {
  return {
      {"algo", algorithm_name(choice)},
      {"variant", choice.variant == Variant::none ? Cell() : std::string(name_of(choice.variant))},
      {"proto", std::string(name_of(choice.protocol))},
      {"channels", cost ? Cell(std::int64_t{choice.channels}) : Cell()},
      {"predicted_us", cost ? Cell(cost->time.count()) : Cell()},
      {"limit", cost ? Cell(cost->limit) : Cell()}};
}

Facts chosen_facts(const tuner::Explanation& told, const BandwidthBound& bound) {
  const bool bounded = bound.time > Time{};
  const Cost cost = corrected_cost(told);
  Facts facts = choice_facts(told.choice, cost);
  facts.insert(facts.end(), {{"time_low_us", range_of(told).first},
                             {"time_high_us", range_of(told).second},
                             {"bound_us", bounded ? Cell(bound.time.count()) : Cell()},
                             {"bound_by", bounded ? Cell(bound.cut) : Cell()},
                             {"over_bound", bounded ? Cell(cost.time / bound.time) : Cell()},
                             {"reason", fmt::format("{}", fmt::join(told.reasons, "; "))}});
  return facts;
}

nlohmann::ordered_json facts_json(const Facts& facts) {
  nlohmann::ordered_json json;
  for (const auto& [key, cell] : facts) {
    nlohmann::ordered_json& value = json[std::string(key)];
    if (const auto* whole = std::get_if<std::int64_t>(&cell)) value = *whole;
    if (const auto* real = std::get_if<double>(&cell)) value = *real;
    if (const auto* text = std::get_if<std::string>(&cell)) value = *text;
  }
  return json;
}

std::string explanation_json(const tuner::Explanation& told, const Facts& chosen) {
  using Json = nlohmann::ordered_json;
  Json json = facts_json(chosen);
  json["sources"] = {{"algo", name_of(told.algorithm_by)},
                     {"proto", name_of(told.protocol_by)},
                     {"channels", name_of(told.channels_by)}};
  for (const tuner::Candidate& candidate : told.candidates) {
    Json entry = facts_json(choice_facts(candidate.choice, candidate.cost));
    entry["chosen"] = candidate.dropped.empty();
    entry["dropped"] = candidate.dropped.empty() ? Json() : Json(candidate.dropped);
    json["candidates"].push_back(std::move(entry));
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Exit explain(Session& session, const CallOptions& options) {
  const tuner::Job job = job_for(session, options.shape, options.choice);
  tuner::Explanation told;
  session.timed("pricing", [&] { told = job.explain(options.collective, options.bytes); });
  const Call call = job.call(options.collective, options.bytes);
  const BandwidthBound bound = bandwidth_bound(job.topology(), call);
  const Facts chosen = chosen_facts(told, bound);
  session.products.answers.emplace_back(chosen.begin(), chosen.end());
  if (options.format == Format::json) {
    session.print(explanation_json(told, chosen));
    return Exit::fine;
  }

  const std::vector<Column> columns{{"algo", "algo", 12},
                                    {"variant", "variant", 7},
                                    {"proto", "proto", 6},
                                    {"channels", "channels", 8},
                                    {"predicted_us", "predicted_us", 12},
                                    {"limit", ""},
                                    {"verdict", "verdict", 1}};
  const std::unique_ptr<Rows> rows = session.rows(options.format, columns);
  rows->remark(call_title(job.topology(), call));
  rows->remark(fmt::format("choice: {} ({}), {} ({}), channels {} ({})",
                           tuner::algorithm_list(tuner::ChoiceSet::of(told.choice).algorithms),
                           told.algorithm_by, told.choice.protocol, told.protocol_by,
                           told.choice.channels, told.channels_by));
  for (const std::string& reason : told.reasons) rows->remark("reason: " + reason);
  const Cost predicted = corrected_cost(told);
  rows->remark(
      fmt::format("predicted: {:.2f} us, limited by {}", predicted.time.count(), predicted.limit));
  if (told.outlook.correction != 1) {
    rows->remark(fmt::format("the residuals of like calls make that {:.2f} times the model's time",
                             told.outlook.correction));
  }
  rows->remark(
      fmt::format("80% range: {:.2f} to {:.2f} us", range_of(told).first, range_of(told).second));
  if (bound.time > Time{}) {
    rows->remark(
        fmt::format("bandwidth bound: {:.2f} us, set by {}; the choice takes {:.2f} times that",
                    bound.time.count(), bound.cut, predicted.time / bound.time));
  }
  rows->remark(step_cost_source(job.topology().machine()));
  for (const auto& [choice, cost, dropped] : told.candidates) {
    const Facts facts = choice_facts(choice, cost);
    NamedCells cells(facts.begin(), facts.end());
    cells["verdict"] = dropped.empty() ? "chosen" : dropped;
    print_named(*rows, columns, cells);
  }
  return Exit::fine;
}

Work declare_explain(CLI::App& app) {
  auto options = std::make_shared<CallOptions>();
  options->add_to(app);
  add_stock_flag(app, options->choice);
  return [options](Session& session) { return explain(session, *options); };
}

}  // namespace

constinit const Task kExplainTask{
    "explain", "Show which algorithm, protocol and channels a call gets, and why",
    "lockstep explain allgather --machine mi355x --bytes 64M", declare_explain};

}  // namespace lockstep::tasks
