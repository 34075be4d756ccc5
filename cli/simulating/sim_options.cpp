#include "cli/simulating/sim_options.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "backend/sim/network.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/plural.hpp"
#include "cli/command.hpp"
#include "model/algorithms/planner.hpp"

namespace lockstep::cli {
namespace {

/// "1.75 GiB"
std::string approximate_size(Bytes bytes) {
  auto size = static_cast<double>(bytes.count);
  for (const char* unit : {"B", "KiB", "MiB", "GiB"}) {
    if (size < 1024) return fmt::format("{:.4g} {}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.2f} TiB", size);
}

}  // namespace

void SimOptions::add_to(CLI::App& app) {
  shape.add_to(app);
  choice.add_to(app);
  add_format_option(app, format);
  app.add_flag("--exact", exact,
               "Play every step of every thread block: slow, and the oracle for the rest");
  app.add_option("--fault", faults, fmt::format("May be repeated. One of {}", sim::kFaultForms))
      ->allow_extra_args(false)
      ->type_name("FAULT");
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

Topology SimOptions::topology(const ShapeOptions& where, const tuner::Settings& settings) const {
  const Topology in_order = where.topology();
  Machine machine = settings.applied_to(in_order.machine());
  machine.fabric.seed = seed.value_or(machine.fabric.seed);
  machine.fabric.scattered |= placement == Placement::scattered;

  std::multimap<std::uint64_t, Place> sorted;
  for (int rank = 0; rank < in_order.ranks(); ++rank) {
    const std::uint64_t key = placement == Placement::random   ? hash_of(machine.fabric.seed, rank)
                              : placement == Placement::cyclic ? in_order.local_index(Rank{rank})
                                                               : 0;
    sorted.emplace(key, in_order.place(Rank{rank}));
  }
  std::vector<Place> places;
  places.reserve(sorted.size());
  for (const auto& [key, place] : sorted) places.push_back(place);
  return {std::move(machine), std::move(places)};
}

sim::Options SimOptions::simulation() const {
  sim::Options options{.method = exact ? sim::Method::exact : sim::Method::folded};
  for (const std::string& fault : faults) options.faults.push_back(sim::parse_fault(fault));
  return options;
}

sim::Planned plan_selected(const tuner::Selector& selector,
                           const std::function<Call(Rank)>& call_of) {
  Call first = call_of(Rank{0});
  Choice choice = selector.select(first, Rank{0});
  choice.channels = channels_used(selector.topology(), first, choice);
  return {choice, [&selector, call_of](Rank rank) {
            Call call = call_of(rank);
            const Choice own = selector.select(call, rank);
            return plan(selector.topology(), call, own, rank);
          }};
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

void save_trace(const std::string& path, const sim::Trace& trace) {
  using Json = nlohmann::json;
  std::string text = R"({"displayTimeUnit": "ns", "traceEvents": [)";
  std::map<std::string_view, std::size_t> groups;
  std::map<std::pair<std::size_t, std::string_view>, std::size_t> tracks;
  const auto quoted = [](const std::string& name) {
    return Json(name).dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  const auto add = [&](std::size_t group, std::size_t track, const std::string& fields) {
    text += fmt::format(R"({}{{"pid": {}, "tid": {}, {}}})", text.ends_with('[') ? "\n" : ",\n",
                        group, track, fields);
  };
  const auto naming = [&](std::string_view what, const std::string& name) {
    return fmt::format(R"("ph": "M", "name": "{}_name", "args": {{"name": {}}})", what,
                       quoted(name));
  };
  for (const sim::Trace::Span& span : trace.spans) {
    const auto [group, new_group] = groups.try_emplace(span.group, groups.size() + 1);
    const auto [track, new_track] =
        tracks.try_emplace({group->second, span.track}, tracks.size() + 1);
    if (new_group) add(group->second, track->second, naming("process", span.group));
    if (new_track) add(group->second, track->second, naming("thread", span.track));
    // Both ends are rounded, so that steps which touch do not seem to overlap.
    const Time begin = sim::to_nanosecond(span.begin);
    add(group->second, track->second,
        fmt::format(R"("ph": "X", "name": {}, "ts": {:.3f}, "dur": {:.3f})", quoted(span.name),
                    begin.count(), (sim::to_nanosecond(span.end) - begin).count()));
  }
  write_file(path, text + "\n]}\n");
  if (trace.full())
    fmt::print(stderr, "warning: the trace stops at its limit of {} spans\n",
               sim::Trace::kMaxSpans);
}

}  // namespace lockstep::cli
