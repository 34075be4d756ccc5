// lockstep explain: the choice for one call, and why.
#include <nlohmann/json.hpp>

#include "base/progress.hpp"
#include "cli/call_options.hpp"
#include "cli/command.hpp"
#include "model/cost/bound.hpp"
#include "model/cost/step_timing.hpp"

namespace lockstep::cli {
namespace {

/// NVLS goes by its own name, and not by that of the plan that stands for it.
std::string algorithm_name(Choice choice) {
  return std::string(choice.in_switch ? name_of(tuner::nvls_kind(choice))
                                      : name_of(choice.algorithm));
}

/// The ends of the 80% range, in microseconds.
std::pair<double, double> range_of(const tuner::Explanation& told) {
  const double time = told.cost.time.count() * told.outlook.correction;
  return {time * told.outlook.range.low, time * told.outlook.range.high};
}

nlohmann::ordered_json choice_json(Choice choice, const std::optional<Cost>& cost) {
  using Json = nlohmann::ordered_json;
  return {{"algo", algorithm_name(choice)},
          {"variant", choice.variant == Variant::none ? Json() : Json(name_of(choice.variant))},
          {"proto", name_of(choice.protocol)},
          {"channels", cost ? Json(choice.channels) : Json()},
          {"predicted_us", cost ? Json(cost->time.count()) : Json()},
          {"limit", cost ? Json(cost->limit) : Json()}};
}

void print_explanation_json(const tuner::Explanation& told, const BandwidthBound& bound) {
  using Json = nlohmann::ordered_json;
  Json json = choice_json(told.choice, told.cost);
  json["time_low_us"] = range_of(told).first;
  json["time_high_us"] = range_of(told).second;
  const bool bounded = bound.time > Time{};
  json["bound_us"] = bounded ? Json(bound.time.count()) : Json();
  json["bound_by"] = bounded ? Json(bound.cut) : Json();
  json["over_bound"] = bounded ? Json(told.cost.time / bound.time) : Json();
  json["reason"] = fmt::format("{}", fmt::join(told.reasons, "; "));
  json["sources"] = {{"algo", name_of(told.algorithm_by)},
                     {"proto", name_of(told.protocol_by)},
                     {"channels", name_of(told.channels_by)}};
  for (const tuner::Candidate& candidate : told.candidates) {
    Json entry = choice_json(candidate.choice, candidate.cost);
    entry["chosen"] = candidate.dropped.empty();
    entry["dropped"] = candidate.dropped.empty() ? Json() : Json(candidate.dropped);
    json["candidates"].push_back(std::move(entry));
  }
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

Exit explain(const CallOptions& options) {
  const tuner::Job job = job_for(options.shape, options.choice);
  tuner::Explanation told;
  with_stopwatch("pricing", [&] { told = job.explain(options.collective, options.bytes); });
  const Call call = job.call(options.collective, options.bytes);
  const BandwidthBound bound = bandwidth_bound(job.topology(), call);
  if (options.format == Format::json) {
    print_explanation_json(told, bound);
    return Exit::fine;
  }

  RowPrinter printer(options.format, {{"algo", "algo", 12},
                                      {"variant", "variant", 7},
                                      {"proto", "proto", 6},
                                      {"channels", "channels", 8},
                                      {"predicted_us", "predicted_us", 12},
                                      {"limit", ""},
                                      {"verdict", "verdict", 1}});
  printer.remark(call_title(job.topology(), call));
  printer.remark(fmt::format("choice: {} ({}), {} ({}), channels {} ({})",
                             tuner::algorithm_list(tuner::ChoiceSet::of(told.choice).algorithms),
                             told.algorithm_by, told.choice.protocol, told.protocol_by,
                             told.choice.channels, told.channels_by));
  for (const std::string& reason : told.reasons) printer.remark("reason: " + reason);
  printer.remark(
      fmt::format("predicted: {:.2f} us, limited by {}", told.cost.time.count(), told.cost.limit));
  printer.remark(
      fmt::format("80% range: {:.2f} to {:.2f} us", range_of(told).first, range_of(told).second));
  if (bound.time > Time{}) {
    printer.remark(
        fmt::format("bandwidth bound: {:.2f} us, set by {}; the choice takes {:.2f} times that",
                    bound.time.count(), bound.cut, told.cost.time / bound.time));
  }
  printer.remark(step_cost_source(job.topology().machine()));
  for (const auto& [choice, cost, dropped] : told.candidates) {
    printer.print({algorithm_name(choice), std::string(name_of(choice.variant)),
                   std::string(name_of(choice.protocol)),
                   cost ? Cell(std::int64_t{choice.channels}) : Cell(),
                   cost ? Cell(cost->time.count()) : Cell(), cost ? cost->limit : "",
                   dropped.empty() ? "chosen" : dropped});
  }
  return Exit::fine;
}

const Command kExplain("explain",
                       "Show which algorithm, protocol and channels a call gets, and why",
                       "lockstep explain allgather --machine mi355x --bytes 64M",
                       [](CLI::App& app) -> Action {
                         auto options = std::make_shared<CallOptions>();
                         options->add_to(app);
                         add_stock_flag(app, options->choice);
                         return [options] { return explain(*options); };
                       });

}  // namespace
}  // namespace lockstep::cli
